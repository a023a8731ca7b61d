"""Keeping API keys and the database's password out of tools' environments and out of the log."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from eventstore.errors import StoreError
from eventstore.location import Server
from orchestrator.config.services import KEY_NAMES
from orchestrator.model.team import Team
from orchestrator.system.home import DATABASE_URL, database

_OTHER_NAMES = {
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "RAY_AUTH_TOKEN",
    "SEGUE_TOKEN",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
}
# Local servers take placeholders such as "x" or "none", which are also ordinary text.
_SHORTEST = 8


class Keys:
    def __init__(self, team: Team | None, env: Mapping[str, str], also: str | None = None) -> None:
        names = KEY_NAMES | _OTHER_NAMES | {also} | (team.key_names() if team else set())
        values = [env.get(name or "", "").strip() for name in names]
        names |= {DATABASE_URL}
        with suppress(StoreError):
            if isinstance(server := database(Path(), env), Server):
                names |= {"PGPASSWORD"}
                values += [*server.passwords, server.url] if server.passwords else []
        found = {value for value in values if len(value) >= _SHORTEST}
        self.values = sorted(found, key=len, reverse=True)
        self.env_without = {k: v for k, v in env.items() if k not in names and v.strip() not in found}

    def scrub(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, "[API key removed]")
        return text
