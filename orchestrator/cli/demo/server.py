"""This module serves the demo's scripted replies on loopback, imitating Anthropic's streaming API."""

import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from orchestrator.cli.demo.script import Block, DemoModel


@dataclass
class Served:
    url: str = ""
    key: str = field(default_factory=lambda: secrets.token_hex(16))
    bodies: list[bytes] = field(default_factory=list)
    """What the server received, for comparison with the replay."""


def _events(blocks: list[Block], request_bytes: int) -> Iterator[dict[str, Any]]:
    yield {"type": "message_start", "message": {"usage": {"input_tokens": request_bytes // 4}}}
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"id": f"toolu_{secrets.token_hex(6)}", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    usage = {"output_tokens": len(json.dumps(blocks)) // 4}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


@contextmanager
def serving(script: DemoModel) -> Iterator[Served]:
    served = Served()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if served.key not in self.headers.get("authorization", "") + self.headers.get("x-api-key", ""):
                self.send_error(401)
                return
            body = self.rfile.read(int(self.headers["content-length"]))
            served.bodies.append(body)
            events = _events(script.reply(body), len(body))
            stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(stream.encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        served.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield served
        finally:
            server.shutdown()
