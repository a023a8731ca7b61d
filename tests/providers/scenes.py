"""Provides helpers that build prompts and conversations for the provider tests."""

import asyncio
import io
import json

from PIL import Image as Pillow

from orchestrator.model.items import (
    Call,
    Entry,
    Image,
    Message,
    ModelFacts,
    Prompt,
    Reply,
    Text,
    ToolDef,
    ToolResult,
)
from orchestrator.model.team import ModelConfig
from orchestrator.providers.api import call, encoder
from tests.fake_model import Request, check

APIS = ("anthropic", "responses", "chat")
KEY = "dummy-key"
NAMES = {"anthropic": "anthropic/claude-sonnet-5-5", "responses": "openai/gpt-5", "chat": "vllm/qwen"}
SCHEMA = {"type": "object", "properties": {"cmd": {"type": "string"}}}
TOOLS = (ToolDef(name="shell", description="Runs a command.", parameters_json=json.dumps(SCHEMA)),)


def png(width=2, height=2, shade=0):
    Pillow.new("L", (width, height), shade).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


PIXELS = png()
PICTURE = Image(blob="picture", media_type="image/png", size=len(PIXELS))


def model_for(api, server=None, name=None, **settings):
    provider, _, model = (name or NAMES[api]).partition("/")
    url = f"{server.url}/v1" if server else None
    fields = {"base_url": url, "token_key": "TEST_KEY", **settings}
    return ModelConfig(api=api, provider=provider, model=model, **fields)


def encoder_for(model, tools=TOOLS, max_tokens=4096, image=lambda _: PIXELS, **prompt):
    facts = ModelFacts(model=model, max_tokens=max_tokens)
    return encoder(Prompt(facts=facts, tools=tools, **{"system": "Be brief.", **prompt}), image)


def entries(*items):
    return [Entry(f"s:{at}", item) for at, item in enumerate(items)]


def user(text="Go.", **fields):
    return Message(origin="user", text=text, **fields)


def reply(*blocks):
    return Reply(blocks=tuple(Text(text=block) if isinstance(block, str) else block for block in blocks))


def shell(id, arguments='{"cmd": "ls"}'):
    return Call(id=id, name="shell", arguments=arguments)


def result(id, text="fine", **fields):
    return ToolResult(call=id, name="shell", text=text, **fields)


def sent(model, *items, **options):
    """The request for `items`, which must be valid."""
    body = encoder_for(model, **options).encode(entries(*(items or [user()])))
    assert check(model.api, body) is None
    return Request(model.api, body)


def ask(model, *items, key=KEY, on_delta=lambda _: None, **options):
    body = encoder_for(model, **options).encode(entries(*(items or [user()])))
    return asyncio.run(call(model, body, key, on_delta))
