"""Implements the provider behind `segue.testing.ScriptedModel`. It imports no SDK, so tests start quickly."""

import asyncio
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from orchestrator.model.answers import Failure, ModelResponse, OnDelta
from orchestrator.model.items import ModelFacts
from orchestrator.model.team import ModelConfig
from orchestrator.providers.chat import ChatBody
from orchestrator.providers.facts import from_settings


class Scripted:
    encoder = ChatBody

    async def describe(self, model: ModelConfig, key: str | None) -> ModelFacts:
        return from_settings(model, model.max_tokens or 1024)

    async def call(
        self, model: ModelConfig, body: bytes, key: str | None, on_delta: OnDelta
    ) -> ModelResponse | Failure:
        try:
            return await asyncio.to_thread(_ask, model.base_url or "", body)
        except OSError:
            return Failure(
                kind="invalid", message="The program that holds its script has ended.", refused=True
            )


def _ask(url: str, body: bytes) -> ModelResponse | Failure:
    address = urlsplit(url)
    with closing(HTTPConnection("127.0.0.1", address.port, timeout=600)) as connection:
        connection.request("POST", address.path, body)
        response = connection.getresponse()
        if response.status == 200:
            return ModelResponse.model_validate_json(response.read())
        return Failure(kind="invalid", message=response.read().decode(errors="replace"), refused=True)
