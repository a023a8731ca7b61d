"""This module defines the protocol of the engine's sockets, and has its blocking client.

A frame is a four-byte length and a pickle. A request is `(number, method, arguments)`, where `method` is the
function itself, so that a call is typed like any other. Its answer is `(number, error, result)`. Every socket
lies in a directory that only the owner can enter, so pickles are as safe here as they are in Ray.
"""

import pickle
import socket
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from eventstore.codec import pack, unpack
from orchestrator.model.errors import BadInput, Remedy, SegueError

P = ParamSpec("P")
R = TypeVar("R")

Method = Callable[..., Awaitable[Any]]

PROTOCOL = 6
"""Increase it in a release that renames or changes anything that is pickled."""
HEADER = 4
MAX_REQUEST = 512 * 2**20
ANOTHER_RELEASE = "The running engine is from another release."


def frame(body: bytes) -> bytes:
    return len(body).to_bytes(HEADER, "big") + body


def greet(connection: socket.socket, purpose: str) -> None:
    """Does the handshake that opens a client's connection. Its form must never change between releases.

    `[protocol, purpose, {}]` in msgpack is answered by `[exit_code, message]`. The purpose `down` stops an
    engine of any release.
    """
    connection.sendall(frame(pack([PROTOCOL, purpose, {}])))
    if unpack(receive(connection))[0]:
        raise SegueError(ANOTHER_RELEASE, Remedy("restart_engine"), code="conflict")


def ask(
    connection: socket.socket,
    method: Callable[Concatenate[Any, P], Awaitable[R]],
    *arguments: P.args,
    **_: P.kwargs,
) -> R:
    """Makes the one call of a client's connection, and waits for its answer."""
    request = pickle.dumps((1, method, arguments))
    if len(request) > MAX_REQUEST:
        raise BadInput(
            f"One command can carry {MAX_REQUEST // 2**20} MB, and this one is larger.", "Split it."
        )
    greet(connection, "call")
    connection.sendall(frame(request))
    result: R
    number = None
    while number is None:  # A notice for a watcher has no number, and may overtake the answer.
        number, error, result = pickle.loads(receive(connection))
    if error:
        raise error
    return result


def receive(connection: socket.socket) -> bytes:
    return _exactly(connection, int.from_bytes(_exactly(connection, HEADER), "big"))


def _exactly(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (piece := connection.recv(min(size - len(data), 1 << 20))):
            raise ConnectionResetError
        data += piece
    return bytes(data)
