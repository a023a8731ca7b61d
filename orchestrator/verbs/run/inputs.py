"""These helpers check what a verb is given: a user's text, a directory, an agent and a sandbox setting."""

from pathlib import Path

from orchestrator.config.keys import Keys
from orchestrator.model.credentials import redacted
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.team import AgentConfig, Team
from orchestrator.verbs.connection import Connection

TRIES, MAX_TRIES = 3, 100
MAX_TEXT = 8_000_000


def user_text(text: str, keys: Keys, redact: bool = False) -> str:
    """Validates a user's text, and returns it with API keys removed."""
    if not text.strip():
        raise BadInput("The text is blank.", "Give some.")
    if len(text) > MAX_TEXT:
        raise BadInput(
            f"The text is over {MAX_TEXT:,} characters.", "Put it in a file for the agent to read."
        )
    return redacted(keys.scrub(text), thorough=True) if redact else keys.scrub(text)


def storable_text(connection: Connection, session: str, text: str) -> str:
    """Applies `user_text` with an existing session's keys and redaction setting."""
    info = connection.archive.info(session)
    keys = Keys(None, connection.env, info.key, [info.cwd])
    return user_text(text, keys, info.redacts)


def directory(cwd: Path | None) -> str:
    """Resolves a directory on the machine that executes the verb, where the tools will run."""
    path = (cwd or Path()).expanduser()
    if not path.is_dir():
        raise BadInput(f"{path} is not a directory.")
    return str(path.resolve())


def choose_agent(team: Team, name: str | None) -> AgentConfig:
    if name is not None and name not in team.agents:
        raise BadInput(f"{team.path} has no agent `{name}`. It has: {', '.join(team.agents)}.")
    return team.agents[name or team.default_agent]


def sandbox_setting(team: Team, wanted: bool | None) -> bool | None:
    """Returns the `sandbox` value to store. True is permanent, whatever agent file the session gets later."""
    if not (team.sandbox if wanted is None else wanted):
        return wanted
    from orchestrator.files.sandbox.confinement import require_confinable, require_sandbox

    require_confinable(choice.model for agent in team.agents.values() for choice in agent.choices)
    require_sandbox()
    return True


def require_count(number: int, most: int, option: str) -> None:
    if not 1 <= number <= most:
        raise BadInput(f"{number:,} is not from 1 to {most:,}.", Remedy("check_option", option))


def tries_for(until: str | None, tries: int | None, has_checks: bool) -> int:
    """Returns how often a check that fails goes back to the agent."""
    if until is not None and not until.strip():
        raise BadInput("The check is blank.", Remedy("check_option", "until"))
    if tries is not None and not (until or has_checks):
        raise BadInput("There is no check to try again.", Remedy("check_option", "tries"))
    if tries is not None and not 0 <= tries <= MAX_TRIES:
        raise BadInput(f"{tries:,} is not from 0 to {MAX_TRIES}.", Remedy("check_option", "tries"))
    return TRIES * bool(until) if tries is None else tries
