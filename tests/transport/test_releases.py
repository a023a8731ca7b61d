"""Clients and engines of different releases. The first release's side is written out here, and is frozen."""

import socket
import threading

import msgpack
import pytest

from orchestrator.model.errors import SegueError
from orchestrator.system.engine_files import EngineFiles
from orchestrator.transport.link import Link, connect


def say(connection, value):
    body = msgpack.packb(value)
    connection.sendall(len(body).to_bytes(4, "big") + body)


def hear(connection):
    size = int.from_bytes(connection.recv(4), "big")
    return msgpack.unpackb(connection.recv(size)) if size else None


def first_engine(home, listening):
    with EngineFiles(home).occupied() as (_, directory), socket.socket(socket.AF_UNIX) as server:
        server.bind(str(directory / "socket"))
        server.listen()
        listening.set()
        while True:
            with server.accept()[0] as connection:
                match hear(connection):
                    case [_, "down", {}]:
                        return say(connection, [0, None])
                    case [protocol, _, {}] if protocol != 1:
                        say(connection, [1, "The running engine is from another release."])


def test_the_first_releases_engine_is_named_and_can_be_stopped(tmp_path):
    listening = threading.Event()
    engine = threading.Thread(target=first_engine, args=(tmp_path, listening), daemon=True)
    engine.start()
    listening.wait()
    with pytest.raises(SegueError, match="another release") as refused:
        Link(tmp_path).resume("stream", {})
    assert refused.value.remedy.action == "restart_engine"
    Link(tmp_path).down()
    engine.join(60)
    assert not engine.is_alive()


def test_the_first_releases_client_is_told_what_to_do_and_can_do_it(local):
    link = local.connection.link
    link.up()
    with connect(link.files) as connection:
        say(connection, [1, "status", {}])
        assert hear(connection) == [
            1,
            "The running engine is from another release. Run `segue down`, then try again.",
        ]
    with connect(link.files) as connection:
        say(connection, [1, "down", {}])
        assert hear(connection) == [0, None]
    link.close()
    assert not link.running()
