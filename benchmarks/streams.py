"""What readers of a session's events cost that session."""

import selectors
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.contenders import COMMAND, Bench
from benchmarks.model import Failed, write_source
from benchmarks.peers import KEY
from benchmarks.rows import Row, Target
from benchmarks.steps import median_step
from orchestrator.agent_file.load import load_team
from orchestrator.transport.local import Local
from orchestrator.verbs.run.sessions import Start

_NONE = "with none"


def _read_to_the_end(streams: list[socket.socket]) -> None:
    with selectors.DefaultSelector() as waiting:
        for stream in streams:
            waiting.register(stream, selectors.EVENT_READ)
        while waiting.get_map():
            for ready, _ in waiting.select():
                assert isinstance(ready.fileobj, socket.socket)
                if not (data := ready.fileobj.recv(2**20)):
                    raise Failed("The server ended a stream.")
                if b"turn_ended" in data:
                    waiting.unregister(ready.fileobj)


def streams(bench: Bench) -> list[Row]:
    rounds, most, steps = bench.sized(200), bench.sized(500), []
    write_source(bench.directory, rounds)
    with bench.segue() as segue, ExitStack() as opened:
        token = segue.json("token", "create", "reader", "--scope", "read")["token"]
        env = bench.env | {"SEGUE_HOME": str(segue.home), "BENCHMARK_KEY": KEY}
        team = load_team(file := bench.directory / bench.agent_file(), env=env)
        serve = [COMMAND, "serve", str(file), "--port", "0"]
        server = subprocess.Popen(serve, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        opened.callback(opened.enter_context(server).kill)
        assert server.stderr
        address = "127.0.0.1", int(server.stderr.readline().rpartition(b":")[2])
        for count in (0, most):
            session = Local(segue.home, env).call(Start(team=team, cwd=bench.directory)).session
            lines = [
                f"GET /v1/sessions/{session}/events HTTP/1.1",
                "Host: x",
                f"Authorization: Bearer {token}",
            ]
            readers = [opened.enter_context(socket.create_connection(address)) for _ in range(count)]
            for reader in readers:
                reader.sendall("\r\n".join([*lines, "", ""]).encode())
                if not reader.recv(12).endswith(b"200"):
                    raise Failed("The server refused a stream.")
            reading = ThreadPoolExecutor(1).submit(_read_to_the_end, readers)
            segue.warm()
            segue("send", session, (job := bench.model.job(rounds)).prompt)
            reading.result(60)
            steps.append(median_step(bench, job))
    measure = f"A step, with {most} streams reading its events"
    return [Row(measure, "ms", steps[1], {_NONE: steps[0]}, Target(1.5, (_NONE,)))]
