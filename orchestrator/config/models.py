"""The `providers` and `models` sections, and the references that point into them."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.config.problems import nearest, quoted, suggest
from orchestrator.config.secrets import looks_like_key
from orchestrator.config.services import API_TYPES, BUILT_IN, SPELLINGS, UNSUPPORTED, Service, installed
from orchestrator.config.tuning import SAMPLING, adjustments
from orchestrator.config.values import Section, Value, json_text, read_url
from orchestrator.model.team import DEFAULT_THRESHOLD, Api, Choice, Model, Price

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "adaptive")
_LOCAL = re.compile(r"(?i)https?://(localhost|127(\.\d+){3}|\[::1\])([:/]|$)")
# These set up the server when Docker Agent starts it. Segue only talks to one that is running.
_SERVER_OPTIONS = (
    "runtime_flags",
    "speculative_draft_model",
    "speculative_num_tokens",
    "speculative_acceptance_rate",
)
_OWN_KEYS = ("base_url", "token_key", "cost", "compaction_model", "compaction_threshold", "max_tokens")
_NOT_TAKEN: dict[Api, tuple[str, ...]] = {
    "anthropic": ("frequency_penalty", "presence_penalty"),
    "responses": ("frequency_penalty", "presence_penalty"),
    "chat": (),
    "plugin": (),
    "acp": (*SAMPLING, "max_tokens", "thinking_budget", "parallel_tool_calls", "base_url"),
}


@dataclass(frozen=True)
class _Layer:
    """What a provider or a model says. A model's layer goes over its provider's."""

    fields: dict[str, object] = field(default_factory=dict)
    options: dict[str, object] = field(default_factory=dict)
    api: Api | None = None
    compaction_model: Value | None = None
    threshold: float | None = None
    default_threshold: float | None = None
    """The provider's, which holds only if neither the model nor the agent has one."""

    def over(self, base: "_Layer") -> "_Layer":
        return _Layer(
            base.fields | self.fields,
            base.options | self.options,
            self.api or base.api,
            self.compaction_model or base.compaction_model,
            self.threshold,
            base.threshold,
        )


@dataclass(frozen=True)
class _Resolved:
    model: Model
    layer: _Layer
    size: int


class Models:
    """Resolves references. None stands for one that failed, which has been reported by then."""

    def __init__(self, providers: Value, models: Value, env: Mapping[str, str] | None) -> None:
        """With no `env` the file is only being checked, and `auto` needs no key."""
        self.env = env
        self.providers = {name: _read_provider(name, value) for name, value in providers.entries().items()}
        self.named: dict[str, _Resolved | None] = {}
        self.named = {name: self._read_model(value) for name, value in models.entries().items()}
        layers = [provider[1] for provider in self.providers.values() if provider]
        for layer in layers + [resolved.layer for resolved in self.named.values() if resolved]:
            if layer.compaction_model:
                self.summariser(layer.compaction_model)

    def choices(self, reference: Value, summariser: Model | None, threshold: float | None) -> list[Choice]:
        """The models that `reference` names, given the agent's own compaction settings."""
        text = reference.required("a name from `models`, `provider/model` or `auto`")
        names = [text] if text in self.named else [name.strip() for name in text.split(",") if name.strip()]
        if text and not names:
            reference.expected("a name from `models`, `provider/model` or `auto`")
        if len(names) > 1:
            reference.warn(
                "Segue does not alternate between models. It uses the first; the rest are fallbacks."
            )
        choices = []
        for name in names:
            if resolved := self._resolve(name, reference):
                layer = resolved.layer
                inherited = self.summariser(layer.compaction_model) if layer.compaction_model else None
                choices.append(
                    Choice(
                        model=resolved.model,
                        summariser=summariser or inherited or resolved.model,
                        threshold=layer.threshold
                        or threshold
                        or layer.default_threshold
                        or DEFAULT_THRESHOLD,
                    )
                )
        return choices

    def summariser(self, reference: Value) -> Model | None:
        name = reference.name()
        resolved = self._resolve(name, reference) if name else None
        if resolved and resolved.model.external:
            reference.warn("an external agent writes no summaries, so no model will. Name another model.")
        return resolved.model if resolved else None

    def _resolve(self, name: str, at: Value) -> _Resolved | None:
        if resolved := self._find(name, at):
            at.copies(resolved.size)
        return resolved

    def _find(self, name: str, at: Value) -> _Resolved | None:
        if name in self.named:
            return self.named[name]
        if "${" in name:
            at.error("placeholders are not filled in here. Choose the model with --model instead.")
            return None
        if name.lower() == "auto":
            return self._auto(at)
        provider, _, model = (part.strip() for part in name.partition("/"))
        external = [known for known, built_in in BUILT_IN.items() if built_in.command]
        if model or ((added := installed(provider)) and added.command) or provider.lower() in external:
            return self._build(provider, model, _Layer(), at, at)
        remedy = "Define it under `models`, or write `provider/model`."
        at.error(f"unknown model {quoted(name)}. {suggest(name, [*self.named, 'auto', *external], remedy)}")
        return None

    def _auto(self, at: Value) -> _Resolved | None:
        keys = []
        for provider, built_in in BUILT_IN.items():
            if built_in.auto_model:
                defined = self.providers.get(provider)
                key = (defined[1].fields if defined else {}).get("token_key", built_in.token_key)
                if self.env is None or key is None or self.env.get(str(key)):
                    return self._build(provider, built_in.auto_model, _Layer(), at, at)
                keys.append(str(key))
        at.error(f"`auto` found no key. Set one of {', '.join(keys)}, or name a model with --model.")
        return None

    def _read_model(self, value: Value) -> _Resolved | None:
        with value.section() as keys:
            provider = keys["provider"].required("a provider, such as anthropic or openai")
            model = keys["model"].literal()
            keys["routing"].unsupported("routing")
            layer = _read_layer(keys)
        return self._build(provider, model, layer, value, keys["provider"]) if provider else None

    def _build(
        self, provider: str, model: str, layer: _Layer, at: Value, named_at: Value
    ) -> _Resolved | None:
        if provider in self.providers:
            if not (defined := self.providers[provider]):
                return None
            provider, layer = defined[0], layer.over(defined[1])
        elif known := _built_in_name(provider, named_at, tuple(self.providers)):
            provider = known
        else:
            return None
        built_in = BUILT_IN.get(provider) or installed(provider) or Service("chat")
        api, token_key = built_in.api, built_in.token_key
        base_url = layer.fields.get("base_url")
        if provider == "openai" and base_url and not str(base_url).startswith("https://api.openai.com/"):
            # Here `openai` names only the protocol, and another server has no business with OpenAI's key.
            api, token_key = "chat", None
            if "token_key" not in layer.fields and not _LOCAL.match(str(base_url)):
                at.warn('no key is sent to this server. Name one with `token_key`, or write `token_key: ""`.')
        if layer.api and api in ("anthropic", "acp"):
            at.error(f"`api_type` does not apply to {provider}. Remove it, or use `provider: openai`.")
        api = layer.api or api
        if not model and api != "acp":
            at.error("has no `model`. Give the name by which the provider knows it.")
        fields = dict(layer.fields)
        for key in _NOT_TAKEN[api]:
            if fields.pop(key, None) is not None:
                at.warn(f"`{key}` has no effect, because {provider} does not take it. Remove it.")
        if api == "acp" and layer.options:
            at.warn(
                f"of `provider_opts`, {provider} takes only `command` and `context_size`. Remove the rest."
            )
        if "command" in fields and api != "acp":
            at.error("`provider_opts.command` starts an external agent. Use provider claude-code or codex.")
        if provider == "ollama" and "context_size" not in fields:
            at.warn(
                "Ollama cuts long prompts silently, so this model will not run without its window. "
                "Set `provider_opts.context_size` under `models`."
            )
        defaults = {"base_url": built_in.base_url, "token_key": token_key, "command": built_in.command}
        identity = {"api": api, "provider": provider, "model": model or "default"}
        fields = {**defaults, **fields, **identity, "options_json": json_text(layer.options)}
        size = sum(len(str(each)) for each in fields.values() if each)
        at.copies(size)
        built = Model.model_validate(fields)
        for note in adjustments(built):
            at.warn(note)
        return _Resolved(built, layer, size)


def _built_in_name(name: str, at: Value, defined: tuple[str, ...] = ()) -> str | None:
    known = SPELLINGS.get(name.lower(), name.lower())
    if known in BUILT_IN or installed(known):
        return known
    if known in UNSUPPORTED:
        at.error(f"the provider {known} is not supported. Reach it through an OpenAI-compatible `base_url`.")
    else:
        remedy = suggest(name, [*defined, *BUILT_IN], "Define it under `providers`, with its `base_url`.")
        at.error(f"unknown provider {quoted(name)}. {remedy}")
    return None


def _read_provider(name: str, value: Value) -> tuple[str, _Layer] | None:
    """The name that its models carry (the built-in provider's, if it extends one) and its settings."""
    with value.section() as keys:
        extends = keys["provider"].name()
        layer = _read_layer(keys)
    if extends or name in BUILT_IN or installed(name):
        known = _built_in_name(extends or name, keys["provider"])
        return (known, layer) if known else None
    keys["base_url"].required("the server's URL, or `provider` to extend a built-in one")
    return name, layer


def _read_layer(keys: Section) -> _Layer:
    fields: dict[str, object] = {
        "base_url": read_url(keys["base_url"]),
        "max_tokens": keys["max_tokens"].integer(1),
        "temperature": keys["temperature"].number(0, 2),
        "top_p": keys["top_p"].number(0, 1),
        "frequency_penalty": keys["frequency_penalty"].number(-2, 2),
        "presence_penalty": keys["presence_penalty"].number(-2, 2),
        "requests_per_minute": keys["requests_per_minute"].number(0, above=True),
        "thinking_budget": _read_thinking(keys["thinking_budget"]),
        "price": _read_price(keys["cost"]),
    }
    for key in ("parallel_tool_calls", "track_usage"):
        fields[key] = keys[key].flag() if keys[key].given else None
    with keys["provider_opts"].section() as opts:
        fields["context_size"] = opts["context_size"].integer(1)
        fields["command"] = _read_command(opts["command"])
        api_types = [section["api_type"].one_of(API_TYPES, "API type") for section in (keys, opts)]
        options = _read_options(opts)
    fields = {key: value for key, value in fields.items() if value is not None}
    if keys["token_key"].given:
        fields["token_key"] = _read_key_name(keys["token_key"])
    return _Layer(
        fields,
        options,
        next((API_TYPES[api_type] for api_type in api_types if api_type), None),
        keys["compaction_model"] if keys["compaction_model"].given else None,
        read_threshold(keys),
    )


def read_threshold(keys: Section) -> float | None:
    return keys["compaction_threshold"].number(0, 1, above=True)


def _read_options(opts: Section) -> dict[str, object]:
    ours = tuple(opts.asked)
    options = {}
    for key, value in opts.rest().items():
        if key in _SERVER_OPTIONS:
            value.warn("has no effect, because Segue does not start the server. Set it on the server.")
        elif key in _OWN_KEYS:
            value.error(f"belongs beside `provider_opts`, not inside it. Move {quoted(key)} out.")
        elif key == "api_key":
            value.error("would be stored in the log. Put the key in a variable, and name it in `token_key`.")
        elif not value.problems.enough_warnings and (close := nearest(key, ours)):
            value.warn(f"not an option of Segue's, so it goes to the provider. Did you mean {quoted(close)}?")
            options[key] = value.data()
        else:
            options[key] = value.data()
    return options


def _read_key_name(value: Value) -> str | None:
    name = value.name()
    if name and (looks_like_key(name) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)):
        # It may be the key itself, so it is not repeated.
        value.error("not the name of a variable. Give the bare name, such as MY_KEY, and never the key.")
    return name or None


def _read_thinking(value: Value) -> int | str | None:
    if re.match(r"[-+\d]", value.name()):
        return value.integer(-1)
    return value.one_of(_EFFORTS, "level")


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
        )


def _read_command(value: Value) -> tuple[str, ...] | None:
    if value.is_list:
        return tuple(item.literal() for item in value.items()) or None
    if len(value.literal()) > 8192:
        value.error("longer than 8,192 characters. Give the command as a list.")
        return None
    try:
        return tuple(shlex.split(value.text())) or None
    except ValueError:
        value.error("has a quote that is never closed. Close it, or give the command as a list.")
        return None
