"""Takes the fingerprint of an environment's keys, and finds the environment that fits one."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from orchestrator.config.expand import LITERAL, LITERAL_PREFIX, PLACEHOLDER, variable_of
from orchestrator.config.services import BUILT_IN, CLOUD_VARIABLES
from orchestrator.model.fingerprint import HOLDER, SERVICE, Fingerprint
from orchestrator.model.team import ModelConfig, Team

Env = Mapping[str, str]

ORDINARY = {"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}
"""These say nothing of whose keys they are, and any process needs them."""
_OF_A_SHELL = ORDINARY | {"OLDPWD", "PWD", "PYTHONPATH", "SSH_AUTH_SOCK", "VIRTUAL_ENV"}
_OF_A_TERMINAL = re.compile(
    rf"{LITERAL_PREFIX}|_|(SEGUE|RAY|OTEL|PYTEST|LC|XDG|SSH|DBUS|GPG|TERM|TMUX|ITERM|KITTY|VSCODE|GNOME|KONSOLE|WT|XPC|"
    r"WEZTERM|ALACRITTY|GHOSTTY|VTE|WAYLAND|WSL|ZELLIJ|SYSTEMD|JOURNAL|INVOCATION|COMMAND|DESKTOP|LS|STARSHIP)(_|$)|"
    r"(SHLVL|DISPLAY|XAUTHORITY|WINDOWID|COLORTERM|COLUMNS|LINES|STY|MAIL|PS1|SECURITYSESSIONID|MANAGERPID)$"
)
"""These differ between one user's terminals, and are the same to a session whatever their values."""
_OF_EXTERNAL_AGENTS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_OAUTH_TOKEN"),
    *("CLAUDE_CONFIG_DIR", "CODEX_API_KEY", "CODEX_HOME", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    *("GEMINI_API_KEY", "GOOGLE_API_KEY"),
)
_OF_THE_COLLECTOR = tuple(
    f"OTEL_EXPORTER_OTLP_{signal}{name}" for signal in ("", "TRACES_") for name in ("ENDPOINT", "HEADERS")
)
_SALT = secrets.token_hex(16)
"""One for the process, which then pays for the slow hash only once."""


def variables_of(team: Team) -> tuple[str, ...]:
    """Returns the variables that decide who pays for the team's models and as whom its tools act."""
    names = set(LITERAL.findall(team.model_dump_json()))
    for agent in team.agents.values():
        for choice in agent.choices:
            names.update(_of_model(choice.model), _of_model(choice.summariser))
        texts = [text for hook in agent.hooks for text in hook.env.values()]
        for toolset in agent.toolsets:
            texts += [*toolset.env.values(), *toolset.headers.values(), *toolset.command, toolset.url or ""]
            texts += [text for script in toolset.scripts for text in script.env.values()]
            texts += [toolset.path or "", (toolset.oauth and toolset.oauth.client_secret) or ""]
            texts += [toolset.options_json] if toolset.type != "program" else []
        names.update(_placeholders(texts))
    return tuple(sorted(names - _OF_A_SHELL))


def _of_model(model: ModelConfig) -> Iterator[str]:
    yield from model.key_names
    yield from _placeholders([model.base_url or "", *(value for _, value in model.headers)])
    if not model.base_url and (service := BUILT_IN.get(model.provider)) and service.url_variable:
        yield service.url_variable
    if model.cloud:
        yield from _placeholders(value for _, value in model.cloud.settings)
        yield from (name for names in CLOUD_VARIABLES[model.cloud.kind].values() for name in names)
    if model.external:
        yield from _OF_EXTERNAL_AGENTS


def _placeholders(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from map(variable_of, PLACEHOLDER.finditer(text))


def values_in(env: Env, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(env.get(name, "").strip() for name in names)


@lru_cache(maxsize=4096)
def _hash(salt: str, values: tuple[str, ...]) -> str:
    """Uses scrypt, as for a password, because a self-hosted model's key may be as weak as one."""
    if not any(values):
        return ""
    return hashlib.scrypt(json.dumps(values).encode(), salt=salt.encode(), n=2**13, r=8, p=1, dklen=8).hex()


def take(env: Env, variables: Sequence[str], key: str | None) -> Fingerprint:
    """`key` is the variable with the key of the session's model, if that needs one."""
    return Fingerprint(
        holder=env.get(HOLDER, ""),
        variables=tuple(variables),
        salt=_SALT,
        keys=_hash(_SALT, values_in(env, variables)),
        collector=_hash(_SALT, values_in(env, _OF_THE_COLLECTOR)),
        keyless=bool(key and not env.get(key, "").strip()),
        others=_others(env, variables, _SALT),
    )


def _others(env: Env, variables: Sequence[str], salt: str) -> dict[str, int]:
    return {
        name: int.from_bytes(
            hashlib.sha256(f"{salt}{name}{env[name]!r}".encode(errors="replace")).digest()[:2]
        )
        for name in env.keys() - _OF_A_SHELL - set(variables)
        if name.isascii() and not _OF_A_TERMINAL.match(name)
    }


def differing(fingerprint: Fingerprint | None, env: Env) -> set[str]:
    """Returns the other variables that someone else's environment has added, lacks or has changed."""
    if fingerprint is None or fingerprint.others is None or _held_by(fingerprint, env):
        return set()
    now = _others(env, fingerprint.variables, fingerprint.salt)
    return {name for name, _ in now.items() ^ fingerprint.others.items()}


def _held_by(fingerprint: Fingerprint, env: Env) -> bool:
    return env.get(HOLDER) == fingerprint.holder


def own_among(fingerprint: Fingerprint | None, envs: Sequence[Env]) -> Env | None:
    """Returns the environment that a session may use. One from an earlier release has no fingerprint."""
    if fingerprint is None:
        return next(iter(envs), None)
    if held := next((env for env in envs if _held_by(fingerprint, env)), None):
        return held
    names, salt = fingerprint.variables, fingerprint.salt
    fitting = (env for env in envs if _hash(salt, values_in(env, names)) == fingerprint.keys)
    return min(
        fitting,
        key=lambda env: (env.get(HOLDER) != SERVICE) * 0.5 + len(differing(fingerprint, env)),
        default=None,
    )


def may_trace(fingerprint: Fingerprint, env: Env) -> bool:
    """Whether the environment's collector is the session's own."""
    return _held_by(fingerprint, env) or (
        _hash(fingerprint.salt, values_in(env, _OF_THE_COLLECTOR)) == fingerprint.collector
    )
