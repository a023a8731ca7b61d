"""What the runner asks of a provider. `docs/providers.md` shows how a package adds one."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from orchestrator.model.answers import Answer, Encoder, Failure, OnDelta
from orchestrator.model.items import ModelFacts, Prompt
from orchestrator.model.team import Model


class Provider(Protocol):
    async def describe(self, model: Model, key: str | None) -> ModelFacts:
        """The model's window, reply limit and price, as far as they can be learned."""


@runtime_checkable
class ModelProvider(Provider, Protocol):
    """A provider that answers one request at a time, and leaves tools and context to Segue."""

    def encoder(self, prompt: Prompt, image: Callable[[str], bytes]) -> Encoder:
        """`image` gives the bytes of a blob by its name."""

    async def call(self, model: Model, body: bytes, key: str | None, on_delta: OnDelta) -> Answer | Failure:
        """Sends exactly `body`, once. Only cancellation raises."""
