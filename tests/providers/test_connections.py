"""Each way of reaching a model server, against servers of the test's own."""

import gzip
import socket
import ssl
import subprocess
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from orchestrator.providers import clients, direct
from tests.providers.scenes import ask, model_for, user

REPLY = b'data: {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}\n\n'


@pytest.fixture(autouse=True)
def fresh_settings():
    yield
    clients.certificates.cache_clear()
    direct.reaches.cache_clear()


@contextmanager
def serving(body=REPLY, status=200, tls=None, **headers):
    """Yields the server's port, and a list of each request's target, headers and size."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.path, self.headers, len(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response(status)
            for name, value in ({"content-type": "text/event-stream"} | headers).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port, seen
        finally:
            server.shutdown()


@pytest.fixture(params=["", "me:pass@"], ids=["direct", "with a password"])
def at(request):
    """Makes a model at a port. A password in the address takes it through the other HTTP client."""
    return lambda port, scheme="http", **options: model_for(
        "chat", base_url=f"{scheme}://{request.param}127.0.0.1:{port}/v1", **options
    )


def test_a_certificate_must_be_trusted(at, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    kind = ["-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", *kind, *subject], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(tls=tls) as (port, seen):
        failure = ask(at(port, "https"))
        assert failure.kind == "invalid" and "not trusted" in failure.message and not seen
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        clients.certificates.cache_clear()
        assert ask(at(port, "https")).reply.text == "Hi."


def test_a_large_request_a_long_header_and_a_compressed_reply(at):
    with serving(gzip.compress(REPLY), content_encoding="gzip", policy="x" * 30_000) as (port, seen):
        assert ask(at(port), user("word " * 600_000)).reply.text == "Hi."
    assert seen[0][2] > 3_000_000


def test_a_redirect_is_not_followed(at):
    with serving() as (other, reached), serving(b"", 307, location=f"http://127.0.0.1:{other}/") as (port, _):
        assert "HTTP 307" in ask(at(port)).message and not reached


@pytest.mark.parametrize("words", [1, 4_000_000])
def test_a_server_that_reads_nothing_times_out(at, words, monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        failure = ask(at(listener.getsockname()[1], stall_timeout=0.1), user("word " * words))
    assert failure.kind == "transient" and not failure.refused


def test_a_password_in_the_address_is_sent_as_basic_authentication():
    with serving() as (port, seen):
        ask(model_for("chat", base_url=f"http://me:pass@127.0.0.1:{port}/v1"))
    assert seen[0][1]["authorization"] == f"Basic {b64encode(b'me:pass').decode()}"


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
def test_a_proxy_carries_requests_to_other_hosts(variable, monkeypatch):
    with serving() as (port, seen):
        monkeypatch.setenv(variable, f"http://127.0.0.1:{port}")
        assert not direct.reaches("http://model.invalid/v1")
        assert ask(model_for("chat", base_url="http://model.invalid/v1")).reply.text == "Hi."
    assert seen[0][0] == "http://model.invalid/v1/chat/completions"
