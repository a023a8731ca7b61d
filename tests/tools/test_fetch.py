import gzip
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.tools import addresses, web
from orchestrator.tools.addresses import first_private
from tests.tools.bench import PNG

OPEN = {"type": "fetch", "allow_private": True}
HTML = '<script>track()</script><h1>Café</h1><p>See <a href="/docs">the docs</a>.</p>'
PAGES = {
    "/page": (200, {"Content-Type": "text/html; charset=utf-8"}, HTML.encode()),
    "/cyrillic": (200, {"Content-Type": "text/html"}, '<meta charset="koi8-r">Привет'.encode("koi8-r")),
    "/unclosed": (200, {"Content-Type": "text/html"}, b"<div>" * 2_000 + b"deep"),
    "/moved": (302, {"Location": "/page"}, b""),
    "/loop": (302, {"Location": "/loop"}, b""),
    "/to-ftp": (302, {"Location": "ftp://127.0.0.1/"}, b""),
    "/image": (200, {}, PNG),
    "/flood": (200, {"Content-Type": "application/json"}, b" " * 21_000_000),
    "/binary": (200, {}, bytes(64)),
    "/huge": (200, {"Content-Encoding": "gzip"}, gzip.compress("世".encode() * 3_000_000)),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        if self.path == "/slow":
            self.server.done.wait()
        status, headers, body = PAGES.get(self.path, (404, {}, b"Not here."))
        with suppress(OSError):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.done = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.done.set()
        server.shutdown()


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "192.0.0.192", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%eth0"),
        *("fd00::1", "fec0::1", "ff02::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
def test_the_guard_refuses_a_host_with_any_private_address(address):
    assert first_private(["1.1.1.1", address]) == address


def test_the_guard_passes_public_addresses():
    assert (
        first_private(["1.1.1.1", "172.32.0.1", "2606:4700::1", "::ffff:1.1.1.1", "64:ff9b::101:101"]) is None
    )


def test_each_redirect_is_put_to_the_guard_before_any_request(bench, site, monkeypatch):
    answers = [None, "127.0.0.1"]
    monkeypatch.setattr(addresses, "first_private", lambda found: answers.pop(0))
    assert "allow_private" in bench("fetch").error("fetch", url=f"{site.url}/moved")
    assert [path for path, _ in site.seen] == ["/moved"]


def test_the_request_goes_to_the_address_that_the_guard_saw(bench, site, monkeypatch):
    async def resolve(url):
        return ["127.0.0.1"]

    judged = []
    monkeypatch.setattr(web, "_resolve", resolve)
    monkeypatch.setattr(addresses, "first_private", judged.append)
    bench("fetch").text("fetch", url=f"http://site.invalid:{site.server_port}/page")
    assert judged == [["127.0.0.1"]]
    assert site.seen[0][1]["Host"] == f"site.invalid:{site.server_port}"


def test_a_redirect_cannot_lead_past_a_deny_rule(bench, site):
    tools = bench(OPEN, rules=[{"deny": ["fetch:url=*/page"]}], yolo=True)
    assert tools.decision("fetch", urls=[f"{site.url}/image", f"{site.url}/page"]) == "deny"
    assert "denies" in tools.error("fetch", url=f"{site.url}/moved")
    assert len(site.seen) == 1


def test_html_comes_as_markdown_text_or_itself(bench, site):
    tools, url = bench(OPEN), f"{site.url}/moved"
    assert tools.decision("fetch", url=url) == "ask"
    assert tools.text("fetch", url=url).endswith("/page\n\n# Café\n\nSee [the docs](/docs).")
    assert tools.text("fetch", url=url, format="text").endswith("\n\nCafé\nSee\nthe docs\n.")
    assert tools.text("fetch", url=url, format="html").endswith(HTML)
    assert tools.text("fetch", url=f"{site.url}/cyrillic").endswith("Привет")
    assert tools.text("fetch", url=f"{site.url}/unclosed").endswith("deep")


def test_one_bad_url_does_not_spoil_the_others(bench, site):
    output = bench(OPEN).run("fetch", urls=[f"{site.url}/missing", f"{site.url}/image"])
    assert (output.error, output.images) == (False, (("image/png", PNG),))
    assert "HTTP 404" in output.text


def test_a_compressed_page_is_cut_at_the_limit(bench, site):
    text = bench(OPEN).text("fetch", url=f"{site.url}/huge")
    assert text.endswith("世\ufffd\n[Cut at the limit of 2,000,000 bytes.]")
    assert len(text.encode()) < web.BODY_LIMIT + 500


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/loop", "redirects"), ("/to-ftp", "not an http"), ("/binary", "neither text"), ("/missing", "404")],
)
def test_trouble_is_named(bench, site, path, cause):
    assert cause in bench(OPEN).error("fetch", url=site.url + path)


def test_the_toolsets_timeout_holds(bench, site):
    assert "in 0.2 s" in bench(OPEN | {"timeout": 0.2}).error("fetch", url=f"{site.url}/slow")


@pytest.mark.parametrize("transport", ["streamable", "sse"])
def test_a_remote_mcp_server_gets_its_headers(bench, site, transport):
    remote = {"type": "mcp", "url": f"{site.url}/mcp?key=${{env.TOKEN}}", "transport": transport}
    headers = {"Authorization": "Bearer ${env.TOKEN}"}
    (warning,) = bench(remote | {"headers": headers}, env={"TOKEN": "dummy-token"}).open().warnings
    assert site.seen[0][1]["Authorization"] == "Bearer dummy-token"
    assert "dummy-token" not in warning


def test_a_remote_mcp_servers_overlong_answer_is_refused(bench, site):
    (warning,) = bench({"type": "mcp", "url": f"{site.url}/flood"}).open().warnings
    assert "limit of 20,000,000 bytes" in warning
