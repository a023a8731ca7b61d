"""What calls cost, in USD. An unknown price gives None, never zero."""

from orchestrator.model.items import Usage
from orchestrator.model.team import Model, Price

_MILLION = 1_000_000
# Tokenizers differ by less than a factor of two, and in short prompts by whatever the template adds.
_SUSPECT_RATIO = 0.5
_SUSPECT_GAP = 500


def cost(usage: Usage | None, price: Price | None) -> float | None:
    if usage is None or price is None:
        return None
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    inputs = usage.input * price.input + usage.cache_read * read + usage.cache_write * write
    return (inputs + usage.output * price.output) / _MILLION


def worst_case(input_tokens: int, max_tokens: int, price: Price | None) -> float | None:
    """The cost if all input is billed at its dearest rate and the reply runs to its limit."""
    if price is None:
        return None
    dearest = max(price.input, price.cache_write or 0, price.cache_read or 0)
    return (input_tokens * dearest + max_tokens * price.output) / _MILLION


def undercounted(model: Model, estimated: int, usage: Usage | None) -> str:
    """A warning when a server read far less than was sent, as Ollama does in place of refusing."""
    if usage is None or model.api != "chat" or not usage.context:
        return ""
    if usage.context >= estimated * _SUSPECT_RATIO or estimated - usage.context < _SUSPECT_GAP:
        return ""
    return (
        f"{model.name} read {usage.context:,} tokens of about {estimated:,}, so the server may have cut the "
        "prompt. Raise its context length, or lower `provider_opts.context_size` to match it."
    )
