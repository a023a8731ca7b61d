"""Reads the settings of one entry under `providers` or `models` in an agent file."""

import re
import shlex
from dataclasses import dataclass, field

from orchestrator.config.expand import PLACEHOLDER, variable_of
from orchestrator.config.problems import nearest, quoted
from orchestrator.config.secrets import looks_like_key
from orchestrator.config.services import API_TYPES, CLOUD_OPTIONS
from orchestrator.config.values import Section, Value, json_text, read_url, without_none
from orchestrator.model.team import Api, Price

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_BUDGETS = ("none", "minimal", *EFFORTS, "adaptive", *(f"adaptive/{effort}" for effort in EFFORTS))
_OWN_KEYS = (
    *("base_url", "token_key", "cost", "compaction_model", "compaction_threshold", "max_tokens"),
    *("headers", "thinking_budget", "task_budget"),
)
_CLOUD_OPTIONS = tuple(key for keys in CLOUD_OPTIONS.values() for key in keys)
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#%&'*+.^_`|~-]+")
_OUR_HEADERS = ("content-length", "content-type", "transfer-encoding", "content-encoding")

_NO_EFFECT = "has no effect: Segue lacks this feature of Docker Agent's."
_WITHOUT_EFFECT = {
    # These set up the server when Docker Agent starts it. Segue only talks to one that is running.
    **dict.fromkeys(
        ("runtime_flags", "speculative_draft_model", "speculative_num_tokens", "speculative_acceptance_rate"),
        "has no effect, because Segue does not start the server. Set it on the server.",
    ),
    **dict.fromkeys(
        ("google_search", "google_maps", "code_execution"),
        f"{_NO_EFFECT} Gemini's own tools are not offered: give the agent a toolset.",
    ),
    "unload_api": f"{_NO_EFFECT} The server decides when to unload a model.",
    "supports_pdf": f"{_NO_EFFECT} Segue attaches no PDF files.",
}


@dataclass(frozen=True)
class Layer:
    """The settings of a provider or a model. A model's override its provider's."""

    fields: dict[str, object] = field(default_factory=dict)
    options: dict[str, object] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    cloud: dict[str, str] = field(default_factory=dict)
    federation: dict[str, str] = field(default_factory=dict)
    fallbacks: tuple[str, ...] = ()
    """Other models of the same provider."""
    api: Api | None = None
    compaction_model: Value | None = None
    threshold: float | None = None
    default_threshold: float | None = None
    """The provider's threshold, used if neither the model nor the agent has one."""
    own: bool = False
    """True if the file defines the provider without extending a built-in one."""

    def over(self, base: "Layer") -> "Layer":
        return Layer(
            base.fields | self.fields,
            base.options | self.options,
            base.headers | self.headers,
            base.cloud | self.cloud,
            self.federation or base.federation,
            self.fallbacks or base.fallbacks,
            self.api or base.api,
            self.compaction_model or base.compaction_model,
            self.threshold,
            base.threshold,
            base.own,
        )


def read_layer(keys: Section) -> Layer:
    fields: dict[str, object] = {
        "base_url": read_url(keys["base_url"]),
        "max_tokens": keys["max_tokens"].integer(1),
        "temperature": keys["temperature"].number(0, 2),
        "top_p": keys["top_p"].number(0, 1),
        "frequency_penalty": keys["frequency_penalty"].number(-2, 2),
        "presence_penalty": keys["presence_penalty"].number(-2, 2),
        "requests_per_minute": keys["requests_per_minute"].number(0, above=True),
        "thinking_budget": _read_thinking(keys["thinking_budget"]),
        "task_budget": _read_task_budget(keys["task_budget"]),
        "price": _read_price(keys["cost"]),
    }
    for key in ("parallel_tool_calls", "track_usage"):
        fields[key] = keys[key].flag() if keys[key].given else None
    # Segue has no gateway of its own, so every model is reached directly, whatever this says.
    keys["bypass_models_gateway"].flag()
    if keys["unload_api"].name():
        keys["unload_api"].warn(_WITHOUT_EFFECT["unload_api"])
    if keys["title_model"].name():
        keys["title_model"].warn(f"{_NO_EFFECT} A title is taken from the first prompt, with no model call.")
    with keys["capabilities"].section() as capabilities, keys["provider_opts"].section() as opts:
        images = next((each for each in (capabilities["image"], opts["supports_images"]) if each.given), None)
        fields["images"] = images and images.flag()
        if capabilities["pdf"].flag():
            capabilities["pdf"].warn(_WITHOUT_EFFECT["supports_pdf"])
        fields["context_size"] = opts["context_size"].integer(1)
        fields["stall_timeout"] = opts["stall_timeout"].timeout()
        fields["command"] = _read_command(opts["command"])
        fields["base_url"] = read_url(opts["endpoint_url"]) or fields["base_url"]
        api_types = [section["api_type"].one_of(API_TYPES, "API type") for section in (keys, opts)]
        headers = _read_headers(opts["http_headers"]) | _read_headers(keys["headers"])
        cloud = {key: opts[key].template().strip() for key in _CLOUD_OPTIONS if opts[key].given}
        fallbacks = opts["fallbacks"].names()
        options = _read_options(opts)
    fields = without_none(fields)
    if keys["token_key"].given:
        fields["token_key"] = _read_key_name(keys["token_key"])
    return Layer(
        fields,
        options,
        headers,
        cloud,
        _read_auth(keys["auth"]),
        fallbacks,
        next((API_TYPES[api_type] for api_type in api_types if api_type), None),
        keys["compaction_model"] if keys["compaction_model"].given else None,
        read_threshold(keys),
    )


def read_threshold(keys: Section) -> float | None:
    return keys["compaction_threshold"].number(0, 1, above=True)


def _read_options(opts: Section) -> dict[str, object]:
    options: dict[str, object] = {}
    if display := opts["thinking_display"].one_of(("summarized", "display", "omitted"), "display"):
        options["thinking_display"] = "omitted" if display == "omitted" else "summarized"
    for key in ("interleaved_thinking", "disable_prompt_caching"):
        if opts[key].given:
            options[key] = opts[key].flag()
    if opts["transport"].one_of(("sse", "websocket"), "transport") == "websocket":
        opts["transport"].warn(f"{_NO_EFFECT} The same reply comes over HTTP, on a connection that is kept.")
    for key in ("role_arn", "role_session_name", "external_id"):
        opts[key].lacking("assuming a role", "Put it in an AWS `profile`.")
    ours = tuple(opts.asked)
    for key, value in opts.rest().items():
        if key in _WITHOUT_EFFECT:
            if value.data():
                value.warn(_WITHOUT_EFFECT[key])
        elif key in _OWN_KEYS:
            value.error(f"belongs beside `provider_opts`, not inside it. Move {quoted(key)} out.")
        elif key == "api_key":
            value.error("would be stored in the log. Put the key in a variable, and name it in `token_key`.")
        else:
            options[key] = value.data()
            if not value.problems.enough_warnings and (close := nearest(key, ours, 0.85)):
                value.warn(
                    f"not an option of Segue's, so it goes to the provider. Did you mean {quoted(close)}?"
                )
    return options


def _read_headers(value: Value) -> dict[str, str]:
    """Lowercases the names, so that a model's headers replace its provider's in any spelling."""
    headers = {}
    for name, entry in value.entries().items():
        entry.required("the header's value, or `${env.NAME}`")
        text = headers[name.lower()] = entry.template().strip()
        if not _HEADER_NAME.fullmatch(name):
            entry.error("not the name of a header. Use letters, digits and hyphens.")
        elif name.lower() in _OUR_HEADERS:
            entry.error("describes the request's body, which Segue makes. Remove it.")
        elif not (text.isascii() and text.isprintable()):
            entry.error("holds a line break or a character outside ASCII, which a header cannot carry.")
    return headers


def _read_auth(value: Value) -> dict[str, str]:
    if not value.given:
        return {}
    kind = "workload_identity_federation"
    with value.section() as auth, auth[kind].section() as keys, keys["identity_token"].section() as token:
        auth["type"].required(f"`{kind}`")
        auth["type"].one_of((kind,), "type")
        settings = {key: keys[key].required("its id") for key in ("federation_rule_id", "organization_id")}
        settings["service_account_id"] = keys["service_account_id"].name()
        if sum(token[source].given for source in ("file", "env", "command", "url")) != 1:
            token.value.error("needs exactly one of `file`, `env`, `command` and `url`.")
        variable, command = _read_key_name(token["env"]), _read_command(token["command"])
        settings |= {
            "token_file": token["file"].template().strip(),
            "token": f"${{env.{variable}}}" if variable else "",
            "token_command": json_text({"words": command}) if command else "",
            "token_url": read_url(token["url"]) or "",
            "token_field": token["response_field"].name(),
        }
        settings |= {f"token_header:{name}": text for name, text in _read_headers(token["headers"]).items()}
    return {name: text for name, text in settings.items() if text}


def secret_variables(templates: dict[str, str]) -> list[str]:
    """Returns the variables that hold secrets, judged by their own name or by the setting's."""
    secret = re.compile(r"(?i)auth|cookie|key|token|secret|passw").search
    return [
        variable
        for name, text in templates.items()
        for match in PLACEHOLDER.finditer(text)
        if secret(variable := variable_of(match)) or (secret(name) and name != "token_file")
    ]


def _read_key_name(value: Value) -> str | None:
    name = value.name()
    if name and (looks_like_key(name) or not (name.isascii() and name.isidentifier())):
        # It may be the key itself, so it is not repeated.
        value.error("not the name of a variable. Give the bare name, such as MY_KEY, and never the key.")
    return name or None


def _read_thinking(value: Value) -> int | str | None:
    if re.match(r"[-+\d]", value.name()):
        return value.integer(-1)
    if value.name().lower() in ("off", "false", "no"):
        return "none"
    # Every level is adaptive on a model that supports it.
    level = value.one_of(_BUDGETS, "level")
    return level and level.removeprefix("adaptive/")


def _read_task_budget(value: Value) -> int | None:
    if not value.is_mapping:
        return value.integer(0)
    with value.section() as keys:
        keys["type"].one_of(("tokens",), "type")
        keys["total"].required("the number of tokens")
        return keys["total"].integer(0)


def _read_price(value: Value) -> Price | None:
    if not value.given:
        return None
    with value.section() as keys:
        for key in ("input", "output"):
            keys[key].required("its price in USD per million tokens")
        return Price(
            input=keys["input"].number(0) or 0,
            output=keys["output"].number(0) or 0,
            cache_read=keys["cache_read"].number(0),
            cache_write=keys["cache_write"].number(0),
            cache_write_1h=keys["cache_write_1h"].number(0),
        )


def _read_command(value: Value) -> tuple[str, ...] | None:
    if value.is_list:
        return tuple(item.template().strip() for item in value.items()) or None
    if len(value.template()) > 8192:
        value.error("longer than 8,192 characters. Give the command as a list.")
        return None
    try:
        return tuple(shlex.split(value.text())) or None
    except ValueError:
        value.error("has a quote that is never closed. Close it, or give the command as a list.")
        return None
