"""The MCP project's own servers. scripts/mcp/prepare.sh installs them in the folder that SEGUE_MCP names."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.tools.bench import eventually

pytestmark = pytest.mark.skipif(not os.environ.get("SEGUE_MCP"), reason="SEGUE_MCP is not set")

# The server has no setting for its address, and would listen on all of them.
ON_LOOPBACK = """data:text/javascript,import {Server} from "node:net";
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, done) { return listen.call(this, +port, "127.0.0.1", done) }"""


def program(name):
    return str(Path(os.environ["SEGUE_MCP"], "node_modules/.bin", f"mcp-server-{name}").absolute())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def listening(mode, port, log):
    argv = ["node", "--import", ON_LOOPBACK, program("everything"), mode]
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with log.open("w") as file, subprocess.Popen(argv, env=env, stdout=file, stderr=file) as server:
        try:
            eventually(lambda: f"on port {port}" in log.read_text())
            yield
        finally:
            server.kill()


def exercise(tools):
    offer = tools.open()
    assert offer.warnings == ()
    assert {"echo", "get-sum", "get-tiny-image"} <= {tool.name for tool in offer.tools}
    assert "héllo 世界" in tools.text("echo", message="héllo 世界")
    assert "42" in tools.text("get-sum", a=40, b=2)
    assert "number" in tools.error("get-sum", a="forty", b=2)
    assert [kind for kind, _ in tools.run("get-tiny-image").images] == ["image/png"]
    assert "[Link to" in tools.text("get-resource-links", count=2)
    assert "temperature" in tools.text("get-structured-content", location="Chicago")


def test_the_filesystem_server_over_stdio(bench, cwd, tmp_path):
    (tmp_path / "outside.txt").write_text("private")
    tools = bench({"type": "mcp", "name": "fs", "command": [program("filesystem"), "."]})
    tools.text("fs_write_file", path=str(cwd / "a.txt"), content="über\n")
    assert (cwd / "a.txt").read_text() == "über\n"
    assert tools.text("fs_read_text_file", path=str(cwd / "a.txt")) == "über\n"
    assert "denied" in tools.error("fs_read_text_file", path=str(tmp_path / "outside.txt"))


def test_the_everything_server_over_stdio(bench):
    exercise(bench({"type": "mcp", "command": [program("everything"), "stdio"]}))


@pytest.mark.parametrize(
    ("mode", "transport", "path"), [("streamableHttp", "streamable", "mcp"), ("sse", "sse", "sse")]
)
def test_the_everything_server_over_http_and_through_a_restart(bench, tmp_path, mode, transport, path):
    port = free_port()
    remote = {"type": "mcp", "url": f"http://127.0.0.1:${{env.PORT}}/{path}", "transport": transport}
    tools = bench(remote, env={"PORT": str(port)})
    with listening(mode, port, tmp_path / "log"):
        exercise(tools)
    assert "The MCP server" in tools.error("echo", message="anyone?")
    with listening(mode, port, tmp_path / "log"):
        assert "back" in tools.text("echo", message="back")
    with listening(mode, port, tmp_path / "log"):
        tools.run("echo", message="This may be how the client learns that its session is gone.")
        assert "again" in tools.text("echo", message="again")
        tools.close()
