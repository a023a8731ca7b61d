"""Computes the cost of a model call in USD. An unknown price gives None, never zero."""

from orchestrator.model.items import Usage
from orchestrator.model.team import ModelConfig, Price

_MILLION = 1_000_000
# Tokenizers differ by less than a factor of two, and in short prompts by whatever the template adds.
_SUSPECT_RATIO = 0.5
_SUSPECT_GAP = 500


def cost(usage: Usage | None, price: Price | None) -> float | None:
    if usage is None or price is None:
        return None
    price = _tier(price, usage.context)
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    hour = write if price.cache_write_1h is None else price.cache_write_1h
    writes = (usage.cache_write - usage.cache_write_1h) * write + usage.cache_write_1h * hour
    return (
        usage.input * price.input + usage.cache_read * read + writes + usage.output * price.output
    ) / _MILLION


def worst_case(input_tokens: int, max_tokens: int, price: Price | None) -> float | None:
    """Returns the cost if all input is billed at its highest rate and the reply reaches its limit."""
    if price is None:
        return None
    price = _tier(price, input_tokens)
    dearest = max(price.input, price.cache_write or 0, price.cache_read or 0)
    return (input_tokens * dearest + max_tokens * price.output) / _MILLION


def with_hourly_cache(price: Price) -> Price:
    """Returns the price with every cache write billed at the one-hour rate."""
    tiers = tuple((start, with_hourly_cache(tier)) for start, tier in price.tiers)
    write = price.cache_write if price.cache_write_1h is None else price.cache_write_1h
    return price.model_copy(update={"cache_write": write, "tiers": tiers})


def _tier(price: Price, input_tokens: int) -> Price:
    return next((tier for start, tier in reversed(price.tiers) if input_tokens > start), price)


def undercounted(model: ModelConfig, estimated: int, usage: Usage | None) -> str:
    """Returns a warning if the server read far less than was sent. Ollama truncates without an error."""
    if usage is None or model.api != "chat" or not usage.context:
        return ""
    if usage.context >= estimated * _SUSPECT_RATIO or estimated - usage.context < _SUSPECT_GAP:
        return ""
    return (
        f"{model.name} read {usage.context:,} tokens of about {estimated:,}, so the server may have cut the "
        "prompt. Raise its context length, or lower `provider_opts.context_size` to match it."
    )
