import asyncio

import pytest

from orchestrator.config.services import BUILT_IN
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Usage
from orchestrator.model.team import Price
from orchestrator.providers import facts
from orchestrator.providers.api import describe
from orchestrator.providers.price import cost, undercounted, worst_case
from tests.fake_model import FakeModel, say
from tests.providers.scenes import APIS, KEY, ask, model_for, user

HAIKU = "anthropic/claude-haiku-4-5"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(facts, "_known", {})


def learned(model, key=KEY):
    return asyncio.run(describe(model, key))


@pytest.fixture
def silent_provider(monkeypatch):
    async def no_answer(model, key):
        return facts._Listing(answered=False)

    monkeypatch.setattr(facts, "_ask_server", no_answer)


def test_a_local_model_does_not_inherit_the_window_or_price_of_its_hosted_namesake():
    with FakeModel(window=32_768, key=None) as listed, FakeModel(models=(), key=None) as unlisted:
        local, quiet = (
            learned(model_for("chat", server, "openai/gpt-4.1", token_key=None), None)
            for server in (listed, unlisted)
        )
    hosted = learned(model_for("responses", name="openai/gpt-4.1"))
    assert (local.window, local.window_source, local.price) == (32_768, "provider", None)
    assert (quiet.window, quiet.window_source) == (None, "unknown")
    assert hosted.window >= 1_000_000 and hosted.window_source == "genai-prices" and hosted.price.input > 0


@pytest.mark.parametrize("api", APIS)
def test_settings_win_and_each_agents_model_has_its_own_window(api):
    with FakeModel(window=1_000_000) as server:
        child = learned(model_for(api, server, context_size=8000, max_tokens=500))
        assert not server.lookups
        parent = learned(model_for(api, server))
    assert (child.window, child.window_source, child.max_tokens) == (8000, "settings", 500)
    assert (parent.window, parent.window_source) == (1_000_000, "provider")


def test_the_server_is_asked_once_by_sessions_that_start_together_or_later():
    async def together(model):
        return await asyncio.gather(*(describe(model, KEY) for _ in range(20)))

    with FakeModel(models=("other", "qwen"), window=4096) as server:
        model = model_for("chat", server)
        assert {found.window for found in [*asyncio.run(together(model)), learned(model)]} == {4096}
    assert server.lookups == ["/v1/models"]


def test_a_server_that_was_not_ready_is_asked_again():
    with FakeModel(key="not yet") as server:
        model = model_for("chat", server)
        assert learned(model).window is None
        server.key = KEY
        assert learned(model).window == 200_000


def test_the_price_list_comes_last_and_unknown_is_not_zero(silent_provider):
    haiku = learned(model_for("anthropic", name=HAIKU))
    assert (haiku.window, haiku.window_source) == (200_000, "genai-prices")
    assert haiku.price.cache_read < haiku.price.input < haiku.price.cache_write < haiku.price.output
    own = Price(input=0, output=0)
    assert learned(model_for("anthropic", name=HAIKU, price=own)).price == own
    unheard = learned(model_for("anthropic", name="anthropic/unheard-of"))
    assert (unheard.window, unheard.window_source, unheard.price) == (None, "unknown", None)


@pytest.mark.parametrize("name", ["gemini/gemini-2.5-flash", "xai/grok-3", "mistral/mistral-small-latest"])
def test_compatible_providers_are_priced(name):
    assert facts.catalogued(model_for("chat", name=name))[1].output > 0


def test_ollama_needs_its_window():
    with pytest.raises(SegueError, match="context_size"):
        learned(model_for("chat", name="ollama/qwen", token_key=None))


@pytest.mark.parametrize("window", [3, 1024, 20_000, 200_000, 1_000_000])
def test_the_reply_limit_leaves_the_window_to_the_conversation(window):
    model = model_for("anthropic", context_size=window, token_key=None)
    assert 0 < learned(model).max_tokens <= max(window // 4, 1)


def test_the_reply_limit_makes_room_for_thinking():
    model = model_for("anthropic", name=HAIKU, context_size=200_000, thinking_budget=32_768)
    assert learned(model).max_tokens > 32_768 + 4096


def test_cost_prices_each_kind_of_token_and_never_exceeds_the_worst_case():
    usage = Usage(input=1_000_000, output=100_000, cache_read=2_000_000, cache_write=400_000)
    price = Price(input=3, output=15, cache_read=0.3, cache_write=3.75)
    assert cost(usage, price) == pytest.approx(3 + 1.5 + 0.6 + 1.5)
    assert cost(usage, Price(input=1, output=0)) == pytest.approx(3.4)
    assert cost(usage, Price(input=1, output=0, cache_read=0)) == pytest.approx(1.4)
    assert worst_case(400_000, 100_000, price) == cost(Usage(cache_write=400_000, output=100_000), price)
    assert cost(usage, None) is cost(None, price) is worst_case(1, 1, None) is None


@pytest.mark.parametrize(
    ("api", "name", "usage"),
    [
        ("anthropic", "anthropic/claude-haiku-5-5", Usage(input=100_000, output=1000)),
        ("anthropic", "anthropic/claude-haiku-5-5", Usage(input=1, cache_read=100_000, output=1000)),
        ("anthropic", "anthropic/claude-sonnet-4-5", Usage(input=250_000, output=4000)),
        ("anthropic", "anthropic/claude-sonnet-4-5", Usage(cache_write=250_000, cache_write_1h=50_000)),
        ("anthropic", HAIKU, Usage(input=3, cache_write=9000, cache_write_1h=9000)),
        ("responses", "openai/gpt-5.6", Usage(input=200_000, cache_read=100_000, output=500)),
    ],
)
def test_long_prompts_and_one_hour_writes_cost_what_the_price_list_itself_says(api, name, usage):
    import genai_prices

    model = model_for(api, name=name)
    theirs = genai_prices.Usage(
        input_tokens=usage.context,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
    )
    expected = genai_prices.calc_price(theirs, model.model, provider_id=model.provider).total_price
    assert cost(usage, facts.catalogued(model)[1]) == pytest.approx(float(expected))


def test_a_cap_reserves_for_the_tier_and_for_one_hour_writes():
    hour = '{"cache_control": {"ttl": "1h"}}'
    with FakeModel(["Hi."], window=10**6) as server:
        model = model_for("anthropic", server, "anthropic/claude-haiku-5-5", options_json=hour)
        price, usage = learned(model).price, ask(model, user("word" * 250_000)).usage
    assert usage.cache_write_1h == usage.cache_write >= 250_000
    assert cost(usage, price) == pytest.approx(0.25, rel=0.01)
    assert cost(usage, price) <= worst_case(usage.context, usage.output, price)


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google"])
def test_what_auto_picks_has_a_price_and_a_window(provider):
    assert all(facts.catalogued(model_for("chat", name=f"{provider}/{BUILT_IN[provider].auto_model}")))


def test_a_server_that_cuts_the_prompt_is_noticed():
    with FakeModel([say("Yes.").reading(2048)]) as server:
        model = model_for("chat", server)
        usage = ask(model).usage
    assert "2,048 tokens of about 9,000" in undercounted(model, 9000, usage)
    assert undercounted(model, 2600, usage) == undercounted(model, 9000, None) == ""
    assert undercounted(model, 90, Usage(input=20)) == ""
