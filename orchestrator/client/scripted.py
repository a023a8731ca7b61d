"""This module defines `ScriptedModel`, a fake model that gives scripted replies in users' tests."""

import json
import secrets
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from weakref import WeakValueDictionary

from pydantic import BaseModel
from pydantic_core import to_json

from orchestrator.client.agents import Model
from orchestrator.model.answers import ModelResponse
from orchestrator.model.items import Call, Reply, Text, Usage
from orchestrator.model.text import utf8


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: dict[str, Any]


def call(tool: str, /, **arguments: Any) -> ScriptedCall:
    """Makes a step of a script in which the model calls a tool."""
    return ScriptedCall(tool, arguments)


ScriptPart = str | ScriptedCall | BaseModel | dict[str, Any]
ScriptStep = ScriptPart | Sequence[ScriptPart]


class ScriptedModel(Model):
    """Answers each request with the script's next step, whichever agent or session asks.

    A step is text, a `call`, a pydantic model or a dict (said as JSON), a list of those, or a function that
    makes one from the request. `requests` holds what was asked, in the shape of Chat Completions.
    """

    def __init__(
        self,
        script: Iterable[ScriptStep | Callable[[dict[str, Any]], ScriptStep]],
        *,
        context_size: int = 200_000,
    ) -> None:
        self.requests: list[dict[str, Any]] = []
        self._steps, self._lock = iter(script), threading.Lock()
        _models[path := f"/{secrets.token_hex(16)}"] = self
        super().__init__(
            provider="scripted",
            model="script",
            base_url=f"http://127.0.0.1:{_port()}{path}",
            cost={"input": 0, "output": 0},
            provider_opts={"context_size": context_size},
        )

    def _answer(self, body: bytes) -> ModelResponse:
        with self._lock:
            self.requests.append(request := json.loads(body))
            number, step = len(self.requests), next(self._steps, None)
        if step is None:
            raise LookupError(f"The script has no step for request {number}.")
        return response_to(body, step(request) if callable(step) else step, number)


def response_to(body: bytes, step: ScriptStep, number: int) -> ModelResponse:
    """`number` goes into the ids of the step's calls."""
    parts = step if isinstance(step, Sequence) and not isinstance(step, str) else [step]
    reply = Reply(blocks=tuple(_block(part, f"call_{number}_{n}") for n, part in enumerate(parts)))
    usage = Usage(input=len(body) // 4, output=len(reply.model_dump_json()) // 4)
    return ModelResponse(reply=reply, stop="tools" if reply.calls else "end", usage=usage)


def _block(part: ScriptPart, id: str) -> Text | Call:
    if isinstance(part, ScriptedCall):
        return Call(id=id, name=part.name, arguments=to_json(part.arguments).decode())
    return Text(text=part if isinstance(part, str) else to_json(part).decode())


_models: WeakValueDictionary[str, ScriptedModel] = WeakValueDictionary()
_servers: list[ThreadingTCPServer] = []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            if (model := _models.get(self.path)) is None:
                raise LookupError("The scripted model no longer exists.")
            status, text = 200, model._answer(body).model_dump_json()
        except Exception as error:
            status, text = 400, f"{type(error).__name__}: {error}"
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(utf8(text))


def _port() -> int:
    """Starts one loopback server for all scripts of this process, so that Ray actors can reach them."""
    if not _servers:
        server = ThreadingTCPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        server.daemon_threads, server.request_queue_size = True, 1024
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, name="segue-scripts", daemon=True).start()
        _servers.append(server)
    return _servers[0].server_address[1]
