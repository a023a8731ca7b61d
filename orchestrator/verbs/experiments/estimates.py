"""Estimates what trials will cost, before any starts."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.context.tokens import estimate_tokens
from orchestrator.model.costs import total
from orchestrator.model.items import Usage
from orchestrator.model.team import AgentConfig
from orchestrator.model.text import usd
from orchestrator.providers.facts import catalogued

_STEPS, _TOOL_TOKENS, _STEP_TOKENS, _REPLY_TOKENS = 10, 3000, 1500, 300
"""What is assumed of an agent with tools, if nothing is on record."""


class Estimate(NamedTuple):
    tokens: int = 0
    cost: float | None = 0

    def __str__(self) -> str:
        return f"{self.tokens:,} tokens" + (
            ", at no known price" if self.cost is None else f" and {usd(self.cost)}"
        )


def assumed(agent: AgentConfig, prompt: str) -> list[Usage]:
    first = estimate_tokens(agent.instruction + prompt)
    if not (agent.toolsets or agent.sub_agents):
        return [Usage(input=first, output=_REPLY_TOKENS)]
    sizes = (first + _TOOL_TOKENS + step * _STEP_TOKENS for step in range(_STEPS))
    return [Usage(input=size, output=_REPLY_TOKENS) for size in sizes]


def of(agent: AgentConfig, requests: Sequence[Usage]) -> Estimate:
    """A trial's first request is taken to miss the provider's cache."""
    model = agent.choices[0].model
    price = model.price or (catalogued(model)[1] if model.hosted else None)
    read, written = sum(it.context for it in requests), sum(it.output for it in requests)
    if price is None:
        return Estimate(read + written, None)
    cached = sum(it.cache_read for it in requests[1:])
    for_cached = cached * (price.input if price.cache_read is None else price.cache_read)
    return Estimate(
        read + written, ((read - cached) * price.input + for_cached + written * price.output) / 1e6
    )


def summed(estimates: Sequence[Estimate], times: float = 1) -> Estimate:
    cost = total(it.cost for it in estimates)
    return Estimate(round(sum(it.tokens for it in estimates) * times), cost and cost * times)
