"""Sessions to move, made through the client so that commands are spent only on what is tested."""

import secrets

from orchestrator.agent_file.load import load_agent_file
from orchestrator.client.files import import_file
from orchestrator.queries.verify import verify
from orchestrator.verbs.run import sessions
from tests.transcripts.samples import ClaudeLog, outline, save

FILES = [{"type": "filesystem"}]


def claude_log(*prompts):
    """With an id of its own, since tests share an engine."""
    log = ClaudeLog(sessionId=secrets.token_hex(8))
    for prompt in prompts:
        log.user(prompt)
        log.say(f"Done: {prompt}")
    return log


def busy_log(rounds, size=2000):
    """Each round reads another long output."""
    log = claude_log("Never touch migrations/.")
    for n in range(rounds):
        log.call(f"round{n}", f"c{n}", "shell")
        log.result(f"c{n}", " ".join(f"w{n}x{k}" for k in range(size // 7)))
    log.say("All read.")
    return log


def imported(segue, log, file=None):
    path = save(segue.cwd / f"{log.common['sessionId']}.jsonl", log.records)
    return import_file(
        segue.transport(), path, team=team(segue, file) if file else None, cwd=segue.cwd
    ).session


def team(segue, file):
    return load_agent_file(file, env=segue.env).team


def run(segue, file, prompt, **options):
    return segue.call(sessions.Start(team=team(segue, file), prompt=prompt, cwd=segue.cwd, **options)).session


def send(segue, session, text):
    result = segue.call(sessions.Send(session=session, text=text))
    assert result.status == "idle", result.reason
    return result


def state(segue, session):
    """It verifies the log too."""
    archive = segue.connection().archive
    verify(archive.reader, session)
    return archive.state(session)


def view(segue, session):
    return outline(entry.item for entry in state(segue, session).view)


def tabs(segue):
    return list(segue.connection().archive.workspace().tabs)
