import json

import pytest
import yaml

from orchestrator.tools.addresses import covers
from tests.tools.test_fetch import PAGES, site

__all__ = ["site"]
PETS = {
    "openapi": "3.0.0",
    "servers": [{"url": "/v1"}],
    "paths": {
        "/pets/{id}": {
            "parameters": [{"$ref": "#/components/parameters/id"}],
            "get": {
                "operationId": "getPet",
                "parameters": [{"name": "tag", "in": "query", "schema": {"type": "array"}}],
            },
            "post": {
                "requestBody": {
                    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Pet"}}}
                }
            },
        }
    },
    "components": {
        "parameters": {"id": {"name": "id", "in": "path", "schema": {"type": "string"}}},
        "schemas": {
            "Pet": {"type": "object", "properties": {k: {"$ref": "#/components/schemas/Pet"} for k in "abc"}}
        },
    },
}


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        (
            "Example.com",
            ["example.com", "a.b.example.com", "example.com."],
            ["badexample.com", "example.com.evil.org"],
        ),
        ("*.example.com", ["a.example.com"], ["example.com"]),
        (".example.com", ["a.example.com"], ["example.com"]),
        ("bücher.example", ["xn--bcher-kva.example"], ["bucher.example"]),
        ("10.0.0.0/8", ["10.1.2.3", "::ffff:10.1.2.3"], ["11.0.0.1", "example.com"]),
    ],
)
def test_a_domain_pattern_covers_what_docker_agent_says(pattern, inside, outside):
    assert [covers(pattern, host) for host in inside + outside] == [True] * len(inside) + [False] * len(
        outside
    )


def test_domain_lists_hold_at_each_redirect_and_headers_stay_with_their_site(bench, site, monkeypatch):
    monkeypatch.setitem(PAGES, "/away", (302, {"Location": f"http://localhost:{site.server_port}/page"}, b""))
    fetch = {"type": "fetch", "allow_private": True, "headers": {"X-Key": "${env.KEY}"}}
    bench(fetch, env={"KEY": "plum"}).text("fetch", url=f"{site.url}/away")
    assert [headers["X-Key"] for _, headers in site.seen] == ["plum", None]
    for keys in ({"allowed_domains": ["127.0.0.1"]}, {"blocked_domains": ["localhost"]}):
        site.seen.clear()
        assert next(iter(keys)) in bench(fetch | keys, env={"KEY": "plum"}).error(
            "fetch", url=f"{site.url}/away"
        )
        assert [path for path, _ in site.seen] == ["/away"]


def api(site, method, **more):
    parameters = {"type": "object", "properties": {"id": {"type": "string"}, "q": {"type": "string"}}}
    options = {"name": "look", "description": "", "method": method, "parameters": parameters}
    return {"type": "api", "url": site.url + "/${id}", "options_json": json.dumps(options)} | more


def test_an_api_calls_its_endpoint_and_an_argument_cannot_leave_its_place(bench, site):
    tools = bench(api(site, "GET", allow_private=True))
    assert "Café" in tools.text("look", id="page") and tools.decision("look", id="page") == "ask"
    tools.error("look", id="../x?y#z", q="a&b")
    assert site.seen[-1][0] == "/..%2Fx%3Fy%23z?q=a%26b"
    assert "cannot be part" in tools.error("look", id="..")


def test_an_api_has_the_address_guard_and_readonly_leaves_out_one_that_writes(bench, site):
    assert "private address" in bench(api(site, "GET")).error("look", id="page") and not site.seen
    assert [bench(api(site, method, readonly=True)).names() for method in ("GET", "POST")] == [["look"], []]


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_an_openapi_document_gives_a_tool_for_each_operation(bench, site, monkeypatch, dump):
    monkeypatch.setitem(PAGES, "/spec", (200, {}, dump(PETS).encode()))
    monkeypatch.setitem(PAGES, "/v1/pets/7", (200, {}, b"saved"))
    tools = bench(
        {"type": "openapi", "url": f"{site.url}/spec", "allow_private": True, "headers": {"X-Key": "k"}}
    )
    assert tools.names() == ["getPet", "post__pets_id"]
    assert len(tools.open().tools[1].parameters_json) < 100_000
    tools.run("getPet", id="7", tag=["a", "b"])
    assert (site.seen[-1][0], site.seen[-1][1]["X-Key"]) == ("/v1/pets/7?tag=a&tag=b", "k")
    assert "saved" in tools.text("post__pets_id", id="7", body={"a": {}})
    assert site.seen[-1][1]["Content-Length"] == str(len('{"a": {}}'))


@pytest.mark.parametrize(
    ("path", "private", "cause"), [("page", True, "not OpenAPI 3"), ("spec", False, "private")]
)
def test_a_document_that_cannot_be_used_is_a_warning(bench, site, path, private, cause):
    offer = bench("think", {"type": "openapi", "url": f"{site.url}/{path}", "allow_private": private}).open()
    assert cause in offer.warnings[0] and [tool.name for tool in offer.tools] == ["think"]
