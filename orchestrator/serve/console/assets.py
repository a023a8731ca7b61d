"""This module serves the console's styles and scripts, at an address that changes when they do."""

import hashlib
from functools import cache
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response

PATH = "/static/{version}/{name}"
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@cache
def _files() -> dict[str, bytes]:
    shared = files("orchestrator.transcripts") / "conversation.css"
    own = (files("orchestrator.serve.console") / "static").iterdir()
    return {it.name: it.read_bytes() for it in (shared, *own) if it.name.rpartition(".")[2] in _TYPES}


@cache
def _version() -> str:
    return hashlib.sha256(b"".join(data for _, data in sorted(_files().items()))).hexdigest()[:10]


def address(name: str) -> str:
    return PATH.format(version=_version(), name=name)


async def serve(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _files():
        return Response(status_code=404)
    current = request.path_params["version"] == _version()
    headers = {"Cache-Control": "public, max-age=31536000, immutable"} if current else {}
    return Response(_files()[name], media_type=_TYPES[name.rpartition(".")[2]], headers=headers)
