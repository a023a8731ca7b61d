"""A server in the test's own process, so that a test can make its parts fail."""

import json
import threading
from contextlib import contextmanager

import httpx2
import uvicorn

from orchestrator.serve import app
from orchestrator.serve.drain import Drain
from orchestrator.serve.limits import Limits
from orchestrator.tokens.register import digest_of
from orchestrator.transport.host import VerbServer
from orchestrator.verbs.admin.tokens import CreateToken

SCOPES = {"read": "read", "run": "run", "other": "run", "admin": "admin"}


class Api:
    """Each token's secret is `secret-` and its name."""

    def __init__(self, http, lines):
        self.http, self.url, self.lines = http, str(http.base_url).rstrip("/"), lines

    def headers(self, token):
        return {"Authorization": f"Bearer secret-{token}"} if token else {}

    def __call__(self, token, method, path, body=None, headers=None, **more):
        if body is not None:  # httpx would refuse NaN and lone surrogates.
            more["content"] = json.dumps(body)
        return self.http.request(method, path, headers=self.headers(token) | (headers or {}), **more)

    def stream(self, token, path, headers=None, method="GET", **more):
        return self.http.stream(method, path, headers=self.headers(token) | (headers or {}), **more)


@contextmanager
def serving(local, agents=None, limits=None, **options):
    for name, scope in SCOPES.items():
        local.call(CreateToken(name=name, scope=scope, digest=digest_of(f"secret-{name}")))
    lines = []
    built = app.build(
        VerbServer(local, agents or {}),
        limits or Limits(),
        Drain(),
        log=lambda it: not lines.append(it),
        **options,
    )
    server = uvicorn.Server(uvicorn.Config(built, log_config=None))
    with app.listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        url, unbounded = f"http://127.0.0.1:{listener.getsockname()[1]}", httpx2.Limits(max_connections=None)
        try:
            with httpx2.Client(base_url=url, timeout=60, limits=unbounded) as http:
                yield Api(http, lines)
        finally:
            server.should_exit = True
            thread.join()
