"""Resolves an agent file's model references, using its `providers` and `models` sections."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from orchestrator.agent_file.model_build import build_model
from orchestrator.agent_file.model_settings import Layer, read_layer
from orchestrator.config.endpoints import available, through_gateway
from orchestrator.config.expand import PLACEHOLDER, expand, variable_of
from orchestrator.config.problems import quoted
from orchestrator.config.services import BUILT_IN, KEY_NAMES, SPELLINGS, UNSUPPORTED, Service, installed
from orchestrator.config.values import Section, Value
from orchestrator.model.errors import BadInput
from orchestrator.model.team import DEFAULT_THRESHOLD, Choice, ModelConfig

_REFERENCE = "a name from `models`, `provider/model` or `auto`"
_DEEPEST = 20
_ALWAYS_BUILT_IN = (
    *("anthropic", "openai", "google", "gemini", "mistral", "openrouter", "xai", "nebius"),
    *("dmr", "llama.cpp", "ollama", "vllm", "claude-code", "codex"),
)
"""Under any other name a file may define its own server, which gets only a key that the file names."""


@dataclass(frozen=True)
class _Resolved:
    model: ModelConfig
    layer: Layer
    fallbacks: tuple[ModelConfig, ...] = ()

    @property
    def size(self) -> int:
        return sum(len(each.model_dump_json(exclude_defaults=True)) for each in (self.model, *self.fallbacks))


@dataclass(frozen=True)
class _Unavailable:
    """A model that this environment cannot supply. It is an error only if an agent uses it."""

    cause: str


_Found = _Resolved | _Unavailable | None
"""None stands for a mistake in the file, which has been reported by then."""


class Models:
    def __init__(self, providers: Value, models: Value, env: Mapping[str, str] | None) -> None:
        """With no `env` the file is only being checked, and no variable need be set."""
        self._env = env
        self._providers = {name: _read_provider(name, value) for name, value in providers.entries().items()}
        self._entries = models.entries()
        self._named: dict[str, _Found] = {}
        self._reading: list[str] = []
        found = [self._find(name, value) for name, value in self._entries.items()]
        layers = [provider[1] for provider in self._providers.values() if provider]
        for layer in layers + [each.layer for each in found if isinstance(each, _Resolved)]:
            if layer.compaction_model and "$" not in layer.compaction_model.name():
                self.summariser(layer.compaction_model)

    def choices(
        self, reference: Value, summariser: ModelConfig | None, threshold: float | None
    ) -> list[Choice]:
        """`summariser` and `threshold` are the agent's own settings."""
        text = reference.required(_REFERENCE)
        whole = text in self._entries or "$" in text
        names = [text] if whole else [name.strip() for name in text.split(",") if name.strip()]
        if text and not names:
            reference.expected(_REFERENCE)
        if len(names) > 1:
            reference.warn(
                "Segue does not alternate between models. It uses the first; the rest are fallbacks."
            )
        choices = []
        for name in names:
            if resolved := self._resolve(name, reference):
                layer = resolved.layer
                inherited = self.summariser(layer.compaction_model) if layer.compaction_model else None
                share = layer.threshold or threshold or layer.default_threshold or DEFAULT_THRESHOLD
                choices += [
                    Choice(model=model, summariser=summariser or inherited or model, threshold=share)
                    for model in (resolved.model, *resolved.fallbacks)
                ]
        return choices

    def summariser(self, reference: Value) -> ModelConfig | None:
        name = reference.name()
        resolved = self._resolve(name, reference) if name else None
        if resolved and resolved.model.external:
            reference.warn("an external agent writes no summaries, so no model will. Name another model.")
        return resolved.model if resolved else None

    def _resolve(self, name: str, at: Value) -> _Resolved | None:
        match self._find(name, at):
            case _Resolved() as resolved:
                at.copies(resolved.size)
                return resolved
            case _Unavailable(cause):
                at.error(cause)
        return None

    def _find(self, name: str, at: Value) -> _Found:
        if name not in self._entries and "$" in name:
            filled = self._filled(at)
            if isinstance(filled, _Unavailable):
                return filled
            provider, slash, _ = filled.partition("/")
            name = "auto" if self._env is None and "$" in (provider if slash else filled) else filled
        if name in self._entries:
            return self._entry(name, at)
        if name.lower() == "auto":
            return self._auto(at)
        provider, _, model = (part.strip() for part in name.partition("/"))
        external = [known for known, service in BUILT_IN.items() if service.command]
        if model or ((added := installed(provider)) and added.command) or provider.lower() in external:
            return self._build(provider, model, Layer(), at, at)
        remedy = "Define it under `models`, or write `provider/model`."
        at.unknown("model", name, [*self._entries, "auto", *external], remedy)
        return None

    def _filled(self, value: Value) -> str | _Unavailable:
        """Expands a name at load time, because it is not secret and decides which API is used."""
        text = value.template().strip()
        for match in PLACEHOLDER.finditer(text):
            if (variable := variable_of(match)) in KEY_NAMES:
                value.error(f"would put the API key in {variable} into the log. Remove the placeholder.")
                return text
        try:
            filled = expand(text, self._env or {}).strip()
        except BadInput as error:
            return text if self._env is None else _Unavailable(str(error))
        if self._env is not None and text and (not filled or "$" in filled):
            return _Unavailable(f"{quoted(text)} expands to nothing here. Set the variable.")
        return filled

    def _entry(self, name: str, at: Value) -> _Found:
        if name in self._reading or len(self._reading) > _DEEPEST:
            at.error(f"`first_available` forms a cycle, or nests over {_DEEPEST} deep, at {quoted(name)}.")
            return None
        if name not in self._named:
            self._reading.append(name)
            self._named[name] = self._read_model(self._entries[name])
            self._reading.pop()
        return self._named[name]

    def _auto(self, at: Value) -> _Found:
        keys = []
        for provider, service in BUILT_IN.items():
            if service.auto_model:
                defined = self._providers.get(provider)
                key = (defined[1].fields if defined else {}).get("token_key", service.token_key)
                if self._env is None or key is None or self._env.get(str(key), "").strip():
                    return self._build(provider, service.auto_model, Layer(), at, at)
                keys.append(str(key))
        return _Unavailable(
            f"`auto` found no key. Set one of {', '.join(keys)}, or name a model with --model."
        )

    def _read_model(self, value: Value) -> _Found:
        with value.section() as keys:
            if keys["first_available"].given:
                return self._first_available(keys)
            keys["provider"].required("a provider, such as anthropic or openai")
            provider, model = self._filled(keys["provider"]), self._filled(keys["model"])
            keys["routing"].lacking("routing by example", "Use `handoffs` to agents with other models.")
            layer = read_layer(keys)
        if isinstance(provider, _Unavailable):
            return provider
        if isinstance(model, _Unavailable):
            return model
        if "$" in provider:
            return self._auto(value) if self._env is None else None
        return self._build(provider, model, layer, value, keys["provider"]) if provider else None

    def _first_available(self, keys: Section) -> _Found:
        for other in keys.rest().values():
            other.error("cannot go with `first_available`. Put it on the models that are listed.")
        items = keys["first_available"].items()
        if keys["first_available"].is_list and not items:
            keys["first_available"].error("is empty. List the models to choose from.")
        found = [self._find(name, item) if (name := item.required(_REFERENCE)) else None for item in items]
        if not found or None in found:
            return None
        candidates = [each for each in found if isinstance(each, _Resolved)]
        for each in candidates:
            if self._env is None or available(each.model, self._env):
                return each
        needs = dict.fromkeys(each.model.token_key or f"those of {each.model.name}" for each in candidates)
        remedy = f"Set one of {', '.join(needs)}." if needs else "Set the variables that they use."
        return _Unavailable(f"none of the models in `first_available` has its credentials. {remedy}")

    def _build(self, provider: str, name: str, layer: Layer, at: Value, named_at: Value) -> _Resolved | None:
        if provider in self._providers:
            if not (defined := self._providers[provider]):
                return None
            provider, layer = defined[0], layer.over(defined[1])
        elif known := _built_in_name(provider, named_at, tuple(self._providers)):
            provider = known
        else:
            return None
        switch = (self._env or {}).get("GOOGLE_GENAI_USE_VERTEXAI", "").lower() not in ("", "0", "false")
        if provider in ("google", "gemini") and (layer.cloud or switch):
            provider = "vertex"
        service = (None if layer.own else BUILT_IN.get(provider) or installed(provider)) or Service("chat")
        # A price and a window belong to one model, so its fallbacks do not inherit them.
        shared = {key: value for key, value in layer.fields.items() if key not in ("price", "context_size")}
        wanted = [(name, layer), *((each, replace(layer, fields=shared)) for each in layer.fallbacks)]
        model, *others = (
            through_gateway(build_model(provider, service, *each, at), self._env or {}) for each in wanted
        )
        resolved = _Resolved(model, layer, tuple(others))
        at.copies(resolved.size)
        return resolved


def _built_in_name(name: str, at: Value, defined: tuple[str, ...] = ()) -> str | None:
    known = SPELLINGS.get(name.lower(), name.lower())
    if known in BUILT_IN or installed(known):
        return known
    if known in UNSUPPORTED:
        at.error(UNSUPPORTED[known])
    else:
        at.unknown(
            "provider", name, [*defined, *BUILT_IN], "Define it under `providers`, with its `base_url`."
        )
    return None


def _read_provider(name: str, value: Value) -> tuple[str, Layer] | None:
    """Returns the provider's name (the built-in one's, if it extends one) and its settings."""
    with value.section() as keys:
        extends = keys["provider"].name()
        layer = read_layer(keys)
    # A full definition in the file wins over a built-in provider of that name.
    own = name not in _ALWAYS_BUILT_IN and "base_url" in layer.fields
    if extends or (not own and (name in BUILT_IN or installed(name))):
        known = _built_in_name(extends or name, keys["provider"])
        return (known, layer) if known else None
    keys["base_url"].required("the server's URL, or `provider` to extend a built-in one")
    return name, replace(layer, own=True)
