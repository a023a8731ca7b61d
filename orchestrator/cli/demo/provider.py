"""The provider `demo` answers from scripts that keep no state, so the demo's sessions go on after it ends."""

import json

from orchestrator.cli.demo import scenes
from orchestrator.client.scripted import response_to
from orchestrator.config.services import Service
from orchestrator.model.answers import Failure, ModelResponse, OnDelta
from orchestrator.model.team import ModelConfig
from orchestrator.providers.scripted import Scripted


class DemoProvider(Scripted):
    async def call(
        self, model: ModelConfig, body: bytes, key: str | None, on_delta: OnDelta
    ) -> ModelResponse | Failure:
        if (step := scenes.reply(model.model, messages := json.loads(body)["messages"])) is None:
            return Failure(kind="invalid", message="The demo's script makes this request fail.", refused=True)
        return response_to(body, step, len(messages))


service = Service(provider=DemoProvider())
