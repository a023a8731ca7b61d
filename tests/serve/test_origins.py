import pytest

from orchestrator.model.errors import BadInput
from orchestrator.serve.launch import Endpoint
from orchestrator.serve.origins import allowed_origins, is_loopback, is_own_origin
from orchestrator.verbs.agents.served import ListServed

APP = {"Origin": "https://app.test"}
ALLOWS = "access-control-allow-origin"


def test_an_allowed_origin_can_read_replies_errors_and_streams(serve, monkeypatch):
    api = serve(origins=allowed_origins(["HTTPS://App.test:443/"]))
    wanted = "authorization,content-type,idempotency-key,last-event-id,traceparent"
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": wanted}
    preflight = api(None, "OPTIONS", "/v1/sessions", headers=APP | asking)
    assert preflight.status_code == 200 and preflight.headers["access-control-allow-headers"] == wanted
    started = api("run", "POST", "/v1/sessions", {"agent": "agent", "prompt": "Hi"}, APP)
    answers = [preflight, started, api(None, "GET", "/v1/agents", headers=APP)]
    answers += [api("run", "POST", "/v1/sessions", {}, APP), api("run", "GET", "/nothing", headers=APP)]
    with api.stream("run", f"/v1/sessions/{started.json()['session']}/events", APP) as stream:
        answers.append(stream)

    def fail(self, connection) -> None:
        raise KeyError("bug")

    monkeypatch.setattr(ListServed, "handle", fail)
    answers.append(api("run", "GET", "/v1/agents", headers=APP | {"Connection": "close"}))
    assert [each.status_code for each in answers] == [200, 200, 401, 422, 404, 200, 500]
    assert {each.headers[ALLOWS] for each in answers} == {APP["Origin"]}
    assert "Retry-After" in started.headers["access-control-expose-headers"]
    assert "access-control-allow-credentials" not in started.headers

    for origin in ("https://app.test.evil.test", "http://app.test", "null"):
        for method in ("OPTIONS", "GET"):
            refused = api("admin", method, "/v1/sessions", headers=asking | {"Origin": origin})
            assert refused.status_code == 403 and ALLOWS not in refused.headers


def test_a_server_on_every_address_accepts_its_own_origin(serve):
    api = serve(listens_on="0.0.0.0")
    assert api("read", "GET", "/v1/agents", headers={"Origin": api.url}).status_code == 200
    assert api("read", "GET", "/v1/agents", headers=APP).status_code == 403


@pytest.mark.parametrize(
    ("listens_on", "host", "origin", "own"),
    [
        ("127.0.0.1", "localhost", "http://localhost:80", True),
        ("127.0.0.1", "localhost", "http://localhost", True),
        ("127.0.0.9", "127.0.0.9", "http://127.0.0.9", True),
        ("::1", "[::1]", "http://[::1]", True),
        ("127.0.0.1", "localhost", "http://localhost:81", False),
        ("127.0.0.1", "rebound.test", "http://rebound.test", False),
        ("0.0.0.0", "segue.test:8000", "http://segue.test:8000", True),
        ("::", "Segue.test", "https://segue.test", True),
        ("0.0.0.0", "segue.test:8000", "http://segue.test:8001", False),
        ("0.0.0.0", "", "null", False),
        ("0.0.0.0", "[", "http://[", False),
    ],
)
def test_which_origin_is_the_servers_own(listens_on, host, origin, own):
    assert is_own_origin(origin, listens_on, "http", 80, host) == own


@pytest.mark.parametrize(
    "given",
    ["*", "null", "app.test", "app.test:80", "https://*.app.test", "https://app.test/page", "http://a:b"],
)
def test_what_no_browser_would_send_is_refused_as_an_origin(given):
    with pytest.raises(BadInput, match="not an origin"):
        allowed_origins([given])


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["127.0.0.9", "::1", "[::1]", "LocalHost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "localhost.pages.test", "192.0.2.1"]))


@pytest.mark.parametrize("host", ["::1", "[::1]"])
def test_a_link_to_an_ipv6_host_has_one_pair_of_brackets(host):
    assert Endpoint(host, None, None, False, None).reachable_at(8766) == "http://[::1]:8766"
