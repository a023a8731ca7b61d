"""Defines the interface of a model provider. `docs/providers.md` shows how a package adds one."""

from typing import Protocol

from orchestrator.model.answers import Encoder, Failure, ModelResponse, OnDelta
from orchestrator.model.items import ModelFacts, Prompt, ReadBlob
from orchestrator.model.team import ModelConfig


class ModelProvider(Protocol):
    """Answers one request at a time, and leaves tools and context to Segue."""

    async def describe(self, model: ModelConfig, key: str | None) -> ModelFacts:
        """Returns the model's window, reply limit and price, as far as they are known."""

    def encoder(self, prompt: Prompt, image: ReadBlob) -> Encoder:
        """`image` returns the bytes of a blob, given its name."""

    async def call(
        self, model: ModelConfig, body: bytes, key: str | None, on_delta: OnDelta
    ) -> ModelResponse | Failure:
        """Sends exactly `body`, once. It raises only when cancelled."""
