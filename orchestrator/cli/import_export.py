"""These commands import other tools' transcripts and export sessions to files."""

import os
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, report, say, say_json, table, warn
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line


def import_(
    path: Annotated[
        Path | None, typer.Argument(metavar="[PATH]", help="A transcript or a bundle.", readable=False)
    ] = None,
    agent_file: Annotated[Path | None, o.agent_option("The agent file to continue it with.")] = None,
    agent: o.AgentName = None,
    model: o.ModelsOption = None,
    cwd: o.Directory = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Import another tool's transcript, or a bundle. With no path, list this directory's transcripts.

    Importing a file again adds only what is new in it.
    """
    if (agent or model) and not agent_file:
        raise BadInput("--agent and --model choose from an agent file. Name it with --agent-file.")
    if path is None:
        if agent_file:
            raise BadInput("Name the transcript to import. `segue import` alone lists them.")
        _list(cwd, as_json)
        return
    from orchestrator.client.files import import_file

    team = o.read_team(agent_file, model) if agent_file else None
    done = import_file(o.transport(), path, team=team, agent=agent, cwd=cwd)
    warn(done.warnings)
    if as_json:
        say_json(done)
        return
    unit = "event" if done.format == "bundle" else "item"
    related, count = "related session" if done.format == "bundle" else "sub-agent", len(done.children)
    others = f", with {count} {related}{'s' * (count > 1)}" if count else ""
    news = f"{done.added:,} new {unit}{'s' * (done.added != 1)}" if done.added else "nothing new"
    note(f"Imported {news} ({done.format}){others}.")
    if not cwd and done.source_cwd not in (None, done.cwd):
        note(f"It began in {done.source_cwd}, and continues in {done.cwd}. --cwd chooses another directory.")
    say(done.session)
    needs = "" if done.agent else "--agent-file FILE "
    note(f"Next: `segue send {done.session} {needs}TEXT` or `segue transfer {done.session} --to TARGET`.")


def _list(cwd: Path | None, as_json: bool) -> None:
    from orchestrator.transcripts.find import find_transcripts

    place = (cwd or Path()).expanduser().resolve()
    found = find_transcripts(place, os.environ)
    if as_json:
        say_json(
            [
                {"path": str(f.path), "format": f.format, "title": f.title, "modified": f.modified}
                for f in found
            ]
        )
    elif found:
        rows = [
            [
                f"{datetime.fromtimestamp(f.modified):%Y-%m-%d %H:%M}",
                f.format,
                one_line(f.title, 40),
                str(f.path),
            ]
            for f in found
        ]
        table(["CHANGED", "FROM", "TITLE", "PATH"], rows)
        note("Import one with `segue import PATH`.")
    else:
        note(f"No agent that Segue knows has a transcript of {place}. Name a file: `segue import PATH`.")


def export(
    sessions: Annotated[
        list[str],
        typer.Argument(
            metavar="SESSION...", help="An id, a unique id prefix or a title. atif and openai take several."
        ),
    ],
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            "-f",
            metavar="FORMAT",
            help="html, markdown, json, otlp, atif, openai, claude-code, codex or bundle. "
            "Default: PATH's suffix.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PATH", help="The file to write; `-` prints.", readable=False),
    ] = None,
    clipboard: Annotated[bool, typer.Option("--clipboard", help="Copy it to the clipboard.")] = False,
    gist: Annotated[bool, typer.Option("--gist", help="Publish it as a secret gist, through `gh`.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Make the gist public.")] = False,
    send: Annotated[
        bool, typer.Option("--send", help="Send `otlp` to the collector set in OTEL_* variables.")
    ] = False,
    no_redact: Annotated[bool, typer.Option("--no-redact", help="Do not remove secrets.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace PATH if it exists.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Export a session as HTML, Markdown, JSON, traces, a trajectory, another tool's session or a bundle."""
    from orchestrator.client import files

    chosen = files.format_named(format, output)
    if public and not gist:
        raise BadInput("--public is for a gist. Add --gist.")
    session, *others = sessions
    if others:
        if chosen not in verbs.exports.TRAJECTORIES:
            raise BadInput(f"{chosen} takes one session.", "For several, use --format atif or openai.")
        if clipboard or gist or send:
            raise BadInput("--clipboard, --gist and --send take one session.")
        _note_redaction(_export_several(sessions, chosen, output, not no_redact, force, as_json), no_redact)
        return
    if send:
        _send_traces(session, chosen, as_json)
        return
    dash, elsewhere = output == Path("-"), clipboard or gist
    if dash and (elsewhere or chosen not in verbs.exports.TEXTS):
        raise BadInput(f"`-o -` prints {', '.join(verbs.exports.TEXTS)}, and takes no other destination.")
    piped = not (output or elsewhere or sys.stdout.isatty()) and chosen in verbs.exports.TEXTS
    if dash or piped:
        made = o.call(verbs.exports.Render(session=session, format=chosen, redact=not no_redact))
        redacted = made.redacted
        if as_json:
            say_json(_with_text(made, chosen))
        else:
            _print(made.text)
    else:
        done = files.export(
            o.transport(),
            session,
            chosen,
            path=output,
            clipboard=clipboard,
            gist=gist,
            public=public,
            redact=not no_redact,
            overwrite=force,
        )
        redacted = done.redacted
        if as_json:
            say_json(done)
        else:
            for line in filter(None, (done.path, done.url, done.copied and "Copied to the clipboard.")):
                say(str(line))
            if done.losses:
                say("\n  ".join(["Changed or left out:", *done.losses]))
            if done.resume:
                say(f"Continue with:\n  {done.resume}")
    if chosen == "otlp":
        return
    if chosen == "bundle" and not no_redact:
        note("No secret was found. A bundle holds everything: prompts, tool output and the agent file.")
    else:
        _note_redaction(redacted, no_redact)


def _note_redaction(count: int, no_redact: bool) -> None:
    if no_redact:
        note("Nothing was redacted.", "yellow")
    else:
        note(f"Redacted {count} secret{'s' * (count != 1)}.")


def _print(text: str) -> None:
    if sys.stdout.isatty():
        say(text)
    else:
        sys.stdout.buffer.write(text.encode())


def _export_several(
    sessions: list[str], format: str, output: Path | None, redact: bool, force: bool, as_json: bool
) -> int:
    """Returns how many secrets were removed."""
    from orchestrator.client import files

    if format == "atif" and output in (None, Path("-")):
        raise BadInput("atif writes a file for each session.", "Name their directory with -o.")
    if output != Path("-") and (output or sys.stdout.isatty()):
        done = files.export_several(o.transport(), sessions, format, output, redact, force)
        report(as_json, done, "\n".join(dict.fromkeys(str(each.path) for each in done)))
        return sum(each.redacted for each in done)
    made = files.render_each(o.transport(), sessions, format, redact)
    if as_json:
        say_json([_with_text(each, format) for each in made])
    else:
        _print("".join(each.text for each in made))
    return sum(each.redacted for each in made)


def _with_text(made: "verbs.exports.Rendered", format: str) -> dict[str, object]:
    done = verbs.exports.Exported(session=made.session, format=format, redacted=made.redacted)
    return done.model_dump() | {"text": made.text}


def _send_traces(session: str, format: str, as_json: bool) -> None:
    if format != "otlp":
        raise BadInput("--send is for traces. Add --format otlp.")
    count = o.call(verbs.otlp.SendTraces(session=session))
    report(as_json, {"spans": count}, f"Sent {count:,} spans.")
