"""Connects a session to model APIs. `rerun` substitutes a recorded provider."""

from collections.abc import Mapping

from orchestrator.config.endpoints import with_credentials
from orchestrator.model.answers import Failure, ModelResponse, OnDelta
from orchestrator.model.items import ModelFacts
from orchestrator.model.ports import ModelCall
from orchestrator.model.team import ModelConfig
from orchestrator.providers import api


class LiveProvider:
    def credentials(self, model: ModelConfig, env: Mapping[str, str]) -> tuple[ModelConfig, str | None]:
        return with_credentials(model, env)

    async def describe(self, model: ModelConfig, key: str | None) -> ModelFacts:
        return await api.describe(model, key)

    async def call(self, request: int, call: ModelCall, on_delta: OnDelta) -> ModelResponse | Failure:
        return await api.call(call.model, call.body, call.key, on_delta)
