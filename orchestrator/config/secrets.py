"""Warns where an agent file would put a secret in the log, without repeating the secret."""

import re
from collections.abc import Collection, Iterator

from orchestrator.config.expand import ENV_PLACEHOLDER, PLACEHOLDER, variable_of
from orchestrator.config.services import KEY_NAMES
from orchestrator.config.values import Value

_WORD = r"(?:authorization|cookie|(?:api|access|secret|private)[-_.]?key|token|secret|passw(?:or)?d)"
_NAME = re.compile(rf"(?i)(?:{_WORD}|(?<![a-z])(?:key|pat|pass|auth))$")
_FLAG = re.compile(rf"(?i)--?[\w-]{{0,40}}{_WORD}")
_INLINE = re.compile(rf"(?i)(?:{_WORD}|[?&]key)=[^\s&$\"']|\bBearer [\w.~+/-]{{8}}|://[^\s/:@]*:[^\s/@$]+@")
_KNOWN_SHAPE = re.compile(
    r"\b(?:sk[-_]|gh[pousr]_|github_pat_|glpat-|xox[abp]-|xai-|gsk_|hf_|AIza|AKIA)(?=[\w-]{0,60}\d)[\w-]{16}"
)
_PROMPTS = {"instruction", "description", "welcome_message", "commands"}
_SETTINGS = {"env", "headers", "provider_opts"}
_LINES = {"args", "url", "base_url", "command", "cmd"}


def looks_like_key(word: str) -> bool:
    """Tells a pasted key from the name of a variable."""
    random = len(word) >= 24 and "_" not in word and word != word.upper() and not word.isalpha()
    return random or bool(_KNOWN_SHAPE.match(word))


def looks_secret(name: str, text: str) -> bool:
    """Detects a literal secret. `name` is the setting's key, or the flag before it."""
    literal = PLACEHOLDER.sub(lambda match: match["default"] or "$", text)
    named = _NAME.search(name[-40:]) and _is_literal(text, literal)
    return bool(named or _KNOWN_SHAPE.search(literal) or _INLINE.search(literal))


def check_secrets(section: Value, key_names: Collection[str], on_disk: bool) -> None:
    """`key_names` are the variables that hold the team's API keys. `on_disk`: it can be read again."""
    for entry in section.entries().values() if section.is_mapping else ():
        previous = ""
        for value in _texts(entry):
            # The first two parts of a path are the section and a name of the user's choosing.
            keys, text = value.path[2:], value.text()
            if _is_prompt(value):
                check_prompt(value, key_names)
            literal = PLACEHOLDER.sub(lambda match: match["default"] or "$", text)
            named = _SETTINGS.intersection(keys) and _NAME.search(str(keys[-1])[-40:])
            flagged = "args" in keys and _FLAG.fullmatch(previous) and not text.startswith("-")
            if keys[-1:] != ("token_key",) and (
                _KNOWN_SHAPE.search(literal)
                or ((named or flagged) and _is_literal(text, literal))
                or ((_SETTINGS | _LINES).intersection(keys) and _INLINE.search(literal))
            ):
                value.warn(f"looks like a secret, {_consequence(value, on_disk)}. {_remedy(value)}")
            previous = text


def _is_literal(text: str, without_variables: str) -> bool:
    """True unless a variable supplies the value. A stray `$` shows that `$b` is part of a password."""
    return bool(without_variables.strip()) and (
        "$" not in without_variables or "$" in PLACEHOLDER.sub("", text)
    )


def _is_prompt(value: Value) -> bool:
    keys = value.path[2:]
    return bool(keys) and (
        value.path[0] == "commands" or keys[0] in _PROMPTS or keys[::2] == ("toolsets", "instruction")
    )


def _consequence(value: Value, on_disk: bool) -> str:
    in_toolset = {"toolsets", "mcps"}.intersection(value.path)
    held = {"env", "headers", "url"}.intersection(value.path[2:]) or value.path[-2] == "args"
    if on_disk and in_toolset and held:
        return "so it is kept out of the log, and a session will need this file to go on"
    return "and would be stored in the log"


def _remedy(value: Value) -> str:
    if "provider_opts" in value.path[2:]:
        return "Name its variable in `token_key`."
    if value.path[-1] == "cmd" or "hooks" in value.path[2:]:
        return "Let the shell read it from a variable, as `$NAME`."
    if _is_prompt(value):
        return "Give it to a tool in `env`, as `${env.NAME}`."
    return "Write it as `${env.NAME}`."


def check_prompt(value: Value, key_names: Collection[str]) -> None:
    """Checks a prompt's placeholders, whose values would be sent to the model and recorded."""
    forms = PLACEHOLDER if "commands" in value.path[:3:2] else ENV_PLACEHOLDER
    for match in forms.finditer(value.text()):
        name = variable_of(match)
        if match.groupdict().get("bare") in KEY_NAMES:
            continue  # Slash commands leave these as text.
        if name in key_names or name in KEY_NAMES:
            value.error(f"would put the API key in {name} into a prompt and the log. Remove the placeholder.")
        elif _NAME.search(name[-40:]):
            value.warn(f"{name} looks like a secret, so the model will get a redaction marker instead.")


def _texts(value: Value) -> Iterator[Value]:
    if value.is_mapping or value.is_list:
        for child in value.entries().values() if value.is_mapping else value.items():
            yield from _texts(child)
    elif value.given:
        yield value
