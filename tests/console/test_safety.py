"""Who gets into the console, and what they are shown and may send. These need no browser."""

import inspect
import re
import time
from contextlib import closing

import httpx2
import pytest
from bs4 import BeautifulSoup

from orchestrator.agent_file.load import load_team
from orchestrator.serve.console.app import PAGES
from orchestrator.serve.console.site import Site, local_path
from orchestrator.tokens import register
from orchestrator.verbs.admin.tokens import CreateLink, RevokeToken, RotateToken
from tests.fake_model import FakeModel, say, think, use
from tests.harness import agent_file, eventually
from tests.serve.in_process import serving

HOSTILE = (
    "</title></pre><script>alert(1)</script>\"'><img src=x onerror=alert(1)> {{ 7*7 }} \ud83d \u202e\x1b[2J "
    "![pixel](https://example.com/pixel.png) [link](javascript:alert(1))"
)


def script(request):
    if not request.tools:
        return "A summary."
    if "Ask" in request.last_text:
        return use("shell", cmd=f"touch made # {request.last_text}")
    if "Read" in request.last_text:
        return think(HOSTILE) + say(HOSTILE) + use("think", thought=HOSTILE)
    return HOSTILE


@pytest.fixture
def api(local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, toolsets=[{"type": "shell"}, {"type": "think"}])
        with serving(local, {"agent": load_team(file, env=local.env)}) as served:
            served.local = local
            yield served


def link(api, token="admin"):
    address, digest = register.new_link(api.url)
    api.local.call(CreateLink(name=token, digest=digest))
    return address


def browser(api, token="admin"):
    """A client with a browser's cookie. Its `write` has the headers that the console's script adds."""
    client = httpx2.Client(base_url=api.url, headers={"Accept": "text/html"}, timeout=60)
    key = re.search('data-write-key="(\\w+)"', client.get(link(api, token)).text)[1]
    client.write = {"Origin": api.url, "X-Write-Key": key, "Accept": "*/*"}
    return closing(client)


def start(api, prompt, token="run"):
    return api(token, "POST", "/v1/sessions", {"agent": "agent", "prompt": prompt}).json()["session"]


def filled(page, session="0" * 12):
    return re.sub(r"\{\w+(:int)?\}", lambda it: "1" if it[1] else session, page.path)


def test_a_link_works_once_and_sets_a_cookie_that_scripts_and_other_sites_cannot_use(api):
    address = link(api)
    assert httpx2.head(address).status_code == 401
    first, second = httpx2.get(address), httpx2.get(address)
    assert re.fullmatch(
        r"segue-\d+=\w{64}; HttpOnly; Max-Age=\d+; Path=/; SameSite=lax", first.headers["set-cookie"]
    )
    assert second.status_code == 401 and "has been used" in second.text and "set-cookie" not in second.headers
    assert "Secure" in httpx2.get(link(api), headers={"X-Forwarded-Proto": "https"}).headers["set-cookie"]
    cookie = next(iter(first.cookies.values()))
    for secret in (cookie, address.partition("=")[2], link(api).partition("=")[2]):
        assert (
            httpx2.get(f"{api.url}/v1/sessions", headers={"Authorization": f"Bearer {secret}"}).status_code
            == 401
        )
    assert httpx2.get(f"{api.url}/v1/sessions", cookies=first.cookies).status_code == 401
    assert not any(cookie in line or "code=" in line for line in api.lines)


def test_links_and_sign_ins_expire(api, monkeypatch):
    address, now = link(api), time.time
    with browser(api) as client:
        monkeypatch.setattr(time, "time", lambda: now() + register.LINK_SECONDS + 1)
        assert httpx2.get(address).status_code == 401 and client.get("/").status_code == 200
        cookies = dict(client.cookies)
        monkeypatch.setattr(time, "time", lambda: now() + register.BROWSER_SECONDS + 1)
        assert httpx2.get(api.url, cookies=cookies).status_code == 401


@pytest.mark.parametrize("verb", [RevokeToken(name="run"), RotateToken(name="run", digest="a" * 64)])
def test_a_token_takes_its_browsers_its_links_and_their_streams_with_it(api, verb):
    unused = link(api, "run")
    with (
        browser(api, "run") as client,
        browser(api, "read") as other,
        client.stream("GET", "/live") as stream,
    ):
        api.local.call(verb)
        assert [it.event for it in httpx2.EventSource(stream)][-1] == "problem"
        assert client.get("/").status_code == httpx2.get(unused).status_code == 401
        assert other.get("/").status_code == 200


def test_signing_out_ends_only_that_browser_even_if_its_cookie_was_copied(api):
    with browser(api) as client, browser(api) as other:
        copied = dict(client.cookies)
        assert client.post("/signout", headers={"Origin": api.url}).status_code == 200
        assert httpx2.get(api.url, cookies=copied).status_code == 401 and other.get("/").status_code == 200


def test_a_pasted_token_signs_in_and_leads_back_to_the_page(api):
    asked = httpx2.get(f"{api.url}/search?q=a")
    assert asked.status_code == 401 and 'name="after" value="/search?q=a"' in asked.text
    form = {"token": " secret-read\n", "after": "/search?q=a"}
    assert (
        httpx2.post(f"{api.url}/signin", data=form, headers={"Origin": "https://example.com"}).status_code
        == 403
    )
    assert (
        'href="/search?q=a"' in httpx2.post(f"{api.url}/signin", data=form, headers={"Origin": api.url}).text
    )


@pytest.mark.parametrize(
    "given", ["//example.com", "/\\example.com", "https://example.com", "/\t/example.com", ""]
)
def test_signing_in_never_leads_to_another_site(given):
    assert local_path(given) == "/"


def test_every_page_needs_a_token_and_every_write_its_origin_and_key(api):
    session, reader = start(api, "Hello"), api.local.connection.archive.reader
    with browser(api) as client, browser(api) as other:
        before = reader.position()
        for page in (it for it in PAGES if not it.public):
            path = filled(page, session)
            assert httpx2.request(page.method, api.url + path, headers=client.write).status_code == 401, path
            for change in [{"Host": "example.com"}, {"Origin": "http://127.0.0.1:3000"}, {"Origin": "null"}]:
                assert client.request(page.method, path, headers=client.write | change).status_code == 403, (
                    path
                )
            if page.method == "POST":
                for lacking in ("Origin", "X-Write-Key"):
                    headers = {name: value for name, value in client.write.items() if name != lacking}
                    assert client.post(path, headers=headers).status_code == 403, path
                assert client.post(path, headers=other.write).status_code == 403, path
        assert reader.position() == before
        for path in ("/", "/nowhere", f"/sessions/{session}"):
            answer = client.get(path)
            assert client.write["X-Write-Key"] not in answer.text
            policy = answer.headers["content-security-policy"]
            assert (
                "frame-ancestors 'none'" in policy
                and "script-src 'self';" in policy
                and "unsafe" not in policy
            )


@pytest.mark.parametrize(
    ("site", "host", "answers"),
    [
        (Site(), "127.0.0.1:8766", True),
        (Site(), "LocalHost:9000", True),
        (Site(), "[::1]:8766", True),
        (Site(), "localhost.example.com", False),
        (Site(), "192.0.2.7:8766", False),
        (Site(), "localhost@example.com", False),
        (Site(), "", False),
        (Site(public="https://box.example.net"), "box.example.net", True),
        (Site("0.0.0.0"), "192.0.2.7:8766", True),
        (Site("0.0.0.0"), "example.com", False),
    ],
)
def test_the_names_that_the_console_answers_to(site, host, answers):
    assert site.answers_to(host) == answers


def crawl(client):
    """Yields every page that the console links to, but only one of each kind for each event."""
    todo, seen = ["/", "/search?q=alert"], set()
    while todo:
        address = todo.pop()
        answer = client.get(address)
        assert answer.status_code == 200, (address, answer.text[-400:])
        if answer.headers["content-type"].startswith("text/html"):
            yield address, (page := BeautifulSoup(answer.text, "html.parser"))
            for found in (it["href"].partition("#")[0] for it in page.select("a[href^='/']")):
                path, _, query = found.partition("?")
                names = sorted(re.findall(r"(\w+)=", query))
                if (kind := (path, query if names == ["event"] else tuple(names[:1]))) not in seen:
                    seen.add(kind)
                    todo.append(found)


@pytest.mark.long
@pytest.mark.parametrize("token", ["read", "run", "admin"])
def test_a_token_can_open_all_that_it_is_offered_and_text_stays_text(api, token):
    session, theirs = start(api, f"Read {HOSTILE}"), start(api, "A secret plan", "other")
    batch = {"agent": "agent", "name": "<img src=x>", "tasks": [{"id": "<img src=x>", "prompt": HOSTILE}]}
    assert api("run", "POST", "/v1/batches", batch).is_success
    assert api(
        "run", "POST", f"/v1/sessions/{session}/compact", {"force": True, "use_model": False}
    ).is_success
    asking = start(api, f"Ask {HOSTILE}")
    with browser(api, token) as client:
        pages = dict(crawl(client))
        assert client.get(f"/sessions/{theirs}").status_code == (404 if token == "run" else 200)
    for address, page in pages.items():
        assert all(it["src"].startswith("/static/") for it in page.select("script, img")), address
        assert not page.select("[onerror], [style], [href^='javascript']"), address
        assert not re.search("[\u202e\x1b]", page.get_text()), address
        assert token != "run" or not re.search("A secret plan|You are root", str(page)), address
    assert "<script>alert(1)</script>" in pages[f"/sessions/{session}"].get_text()
    posts = {
        it["action"].rpartition("/")[2] for page in pages.values() for it in page.select("[method=post]")
    }
    buttons = {it.get_text() for it in pages[f"/sessions/{asking}"].select(".ask button")}
    assert (posts == {"signout", "link"}) == (token == "read")
    assert ("whatif" in posts, "Approve" in buttons) == (token == "admin",) * 2
    assert ("rewind" in posts, "Deny" in buttons) == (token != "read",) * 2


def test_scopes_hold_for_forms_that_were_not_offered(api, tmp_path):
    session = start(api, "Ask")
    [request] = api("run", "GET", "/v1/approvals").json()
    with browser(api, "read") as reads, browser(api, "run") as runs, browser(api, "other") as other:
        for client, path, form, status in [
            (reads, f"/sessions/{session}/send", {"text": "More"}, 403),
            (reads, f"/approvals/{request['id']}", {"choice": "deny"}, 403),
            (other, f"/approvals/{request['id']}", {"choice": "deny"}, 404),
            (runs, f"/approvals/{request['id']}", {"choice": "approve"}, 403),
            (runs, "/new", {"agent": "agent", "text": "Go", "directory": "/"}, 403),
            (runs, f"/sessions/{session}/whatif", {"pin": "A", "check": "touch made"}, 403),
        ]:
            assert client.post(path, data=form, headers=client.write).status_code == status, path
    assert api("run", "GET", "/v1/approvals").json() == [request] and not (tmp_path / "made").exists()


def test_an_approval_is_refused_if_a_message_came_after_it_was_shown(api, tmp_path):
    session = start(api, "Ask")
    [shown] = api("run", "GET", "/v1/approvals").json()
    api("run", "POST", f"/v1/sessions/{session}/messages", {"text": "Do not run that!", "detach": True})
    with browser(api) as client:
        refused = client.post(f"/approvals/{shown['id']}", data={"choice": "approve"}, headers=client.write)
        assert refused.status_code == 409 and not (tmp_path / "made").exists()
        page = BeautifulSoup(client.get(f"/approvals/{shown['id']}").text, "html.parser")
        assert "Do not run that!" in page.select_one(".ask").get_text()
        client.post(page.select_one(".ask form")["action"], data={"choice": "approve"}, headers=client.write)
    eventually((tmp_path / "made").exists)


@pytest.mark.long
@pytest.mark.parametrize("value", ["", "0", "-1", "9" * 15, "9" * 400, "²", "nan", "\x00é/../%"])
def test_odd_values_get_a_page_or_a_clear_refusal(api, value):
    session = start(api, "Hello")
    names = "at to turns event request page skip limit after cursor earlier label status agent budget format"
    names += " why q target other from a b only branch here max_cost repeats text choice piece message title"
    with browser(api) as client:
        for page in (it for it in PAGES if not it.public and it.path != "/live"):
            for given in [dict.fromkeys(names.split(), value)] + [
                {name: value} for name in names.split() if f'"{name}"' in inspect.getsource(page.handler)
            ]:
                where = {"params": given} | ({"data": given} if page.method == "POST" else {})
                answer = client.request(page.method, filled(page, session), headers=client.write, **where)
                assert answer.status_code < 500, (page.path, given, answer.text[-300:])


def test_a_form_past_the_limit_is_refused_unread(api):
    with browser(api) as client:
        pieces = client.post("/new", content=iter([b"text=a"]), headers=client.write)
        assert pieces.status_code == 411
        assert client.post("/signin", data={"token": "a" * 5000}, headers=client.write).status_code == 413
