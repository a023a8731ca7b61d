"""The fake model on loopback. A thread for each connection lets a script block."""

import contextlib
import json
import socket
import threading
import time
from urllib.parse import unquote

from tests.fake_model import wire
from tests.fake_model.model import Scripted, document
from tests.fake_model.request import CLOUDS, Request

APIS = {"/messages": "anthropic", "/responses": "responses", "/chat/completions": "chat"}
APIS |= dict.fromkeys(CLOUDS.values(), "anthropic")


class FakeModel(Scripted):
    """`script` is a list of replies, or a function from a request to a reply. A list may hold such functions.

    `key=None` accepts any key. `strict=False` neither parses nor judges, and `keep=False` keeps no requests,
    for benchmarks. `thinking=True` signs a thought into every reply. `models` are the names that the
    OpenAI-style list offers, by default whichever is asked for; with `models=()` no model is listed anywhere.
    """

    def __init__(
        self,
        script=(),
        window=200_000,
        key="dummy-key",
        host="127.0.0.1",
        *,
        port=0,
        strict=True,
        thinking=False,
        bytes_per_token=4,
        models=None,
        keep=True,
    ):
        super().__init__(script, window, strict, thinking, bytes_per_token, keep)
        self.key = key
        self.models = models
        self.lookups = []
        """The paths of requests that asked for no reply."""
        self.exchanges = []
        """The requests to trade an identity token for access."""
        self.connections = 0
        self._address = (host, port)
        self._open = set()
        self._closed = threading.Event()

    def __enter__(self):
        self._listener = socket.create_server(self._address, backlog=4096)
        self.port = self._listener.getsockname()[1]
        self.url = f"http://{self._address[0]}:{self.port}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, kind, *_):
        self._closed.set()
        # Closing a listener does not wake its `accept` on every system. A connection does.
        with contextlib.suppress(OSError):
            socket.create_connection(self._listener.getsockname()[:2], timeout=5).close()
        self._acceptor.join(5)
        self._listener.close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self.crashes and kind is None:
            raise self.crashes[0]

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if self._closed.is_set():
                return connection.close()
            self.connections += 1
            self._open.add(connection)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with contextlib.suppress(OSError, EOFError), connection, connection.makefile("rb") as reader:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                method, path, headers, body = _read(reader)
                response = self._route(method, path, headers, body)
                if not self._send(connection, response, method):
                    break
        self._open.discard(connection)

    def _route(self, method, path, headers, body):
        path, _, query = path.partition("?")
        headers[":query"] = query
        api = next((api for end, api in APIS.items() if path.endswith(end)), None)
        if path == "/v1/oauth/token":
            self.exchanges.append(json.loads(body))
            return document({"access_token": self.key, "token_type": "Bearer", "expires_in": 3600})
        given = (
            headers.get("x-api-key")
            or headers.get("api-key")
            or headers.get("authorization", "").removeprefix("Bearer ")
        )
        if self.key is not None and given != self.key:
            return document(wire.error_body(api, 401, f"Incorrect API key provided: {given}"), 401)
        if api and method == "POST":
            return self.answer(api, body, headers, path)
        self.lookups.append(path)
        if path.endswith("/count_tokens"):
            return document({"input_tokens": Request("anthropic", body).tokens})
        _, listed, name = path.partition("/models")
        name = unquote(name.lstrip("/"))
        if listed and name and (self.models is None or name in self.models):
            return document(
                {"type": "model", "id": name, "max_input_tokens": self.window, "max_tokens": 64000}
            )
        if listed and not name and self.models is None:
            return document({"object": "list", "data": [{"id": "fake", "meta": {"n_ctx": self.window}}]})
        if listed and not name:
            return document({"data": [{"id": id, "max_model_len": self.window} for id in self.models]})
        return document(wire.error_body(api, 404, "Not found"), 404)

    def _send(self, connection, response, method):
        reply = response.reply
        if reply.delay and self._closed.wait(reply.delay):
            return False
        headers = {**response.headers, "transfer-encoding": "chunked"}
        lines = [f"HTTP/1.1 {response.status} Fake", *(f"{name}: {value}" for name, value in headers.items())]
        data = ("\r\n".join(lines) + "\r\n\r\n").encode()
        if method == "HEAD":
            connection.sendall(data)
            return True
        if response.request:
            response.request.replied = time.monotonic()
        for chunk in response.chunks if reply.pace else [response.body]:
            data += b"%x\r\n%b\r\n" % (len(chunk), chunk)
            if reply.pace:
                connection.sendall(data)
                data = b""
                self._closed.wait(reply.pace)
        whole = reply.fault != "dropped"
        connection.sendall(data + b"0\r\n\r\n" * whole)
        return whole


def _read(reader):
    start = reader.readline().decode("latin-1").split()
    if len(start) != 3:
        raise EOFError
    headers = {}
    while line := reader.readline().strip():
        name, _, value = line.decode("latin-1").partition(":")
        headers[name.lower()] = value.strip()
    length = int(headers.get("content-length", 0))
    body = reader.read(length)
    if len(body) < length:
        # The client was killed while it sent this.
        raise EOFError
    if headers.get("transfer-encoding") == "chunked":
        while size := int(reader.readline().strip() or b"0", 16):
            body += reader.read(size + 2)[:-2]
        reader.readline()
    return start[0], start[1], headers, body
