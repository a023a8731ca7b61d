"""Real llama.cpp. The model is tiny, so these test the protocol and not the answers."""

import asyncio

import pytest

from orchestrator.providers.api import describe
from tests.providers.llama_server import llama_server, needs_llama
from tests.providers.scenes import APIS, ask, model_for, reply, result, shell, user

pytestmark = needs_llama


@pytest.fixture(scope="module")
def llama():
    with llama_server() as server:
        yield server


@pytest.fixture(params=APIS)
def model(request, llama):
    return model_for(request.param, llama, "llama.cpp/smol", token_key=None)


def test_it_streams_and_reports_usage(model):
    deltas = []
    question = user("What is the capital of France?")
    answer = ask(model, question, key=None, on_delta=deltas.append, tools=(), max_tokens=40)
    assert "Paris" in answer.reply.text
    assert len(deltas) > 1 and "".join(each.text for each in deltas) == answer.reply.text
    assert 15 < answer.usage.context < 60 and len(deltas) <= answer.usage.output <= 40


def test_it_takes_a_history_with_tools(model):
    history = [user(), reply("Looking.", shell("a"), shell("b", "{")), result("a"), user("Say hello.")]
    assert ask(model, *history, key=None, max_tokens=16).usage.output > 0


def test_a_reply_that_reaches_its_limit_says_so(model):
    answer = ask(model, user("Tell me a long story."), key=None, tools=(), max_tokens=16)
    assert (answer.stop, answer.usage.output) == ("length", 16)


def test_a_real_overflow_names_the_window(model, llama):
    failure = ask(model, user("many words " * 1000), key=None, tools=())
    assert (failure.kind, failure.window, failure.refused) == ("overflow", llama.window, True)


def test_the_window_is_the_servers_and_not_the_models(model, llama):
    facts = asyncio.run(describe(model, None))
    assert (facts.window, facts.window_source, facts.price) == (llama.window, "provider", None)
