"""The fork server starts Ray workers quickly, by forking a process that has already done their imports.

A worker then starts in milliseconds instead of a second or two, and shares most of its memory. The raylet
starts each one by running this file, which forwards its arguments and exits, so the file imports little.
"""

import _socket
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket


def start(path: str, modules: tuple[str, ...]) -> list[str]:
    """Forks the server, and returns the command that requests a worker. No thread may be running."""
    import socket

    with socket.create_server(path, family=socket.AF_UNIX, backlog=128) as listener:
        if not os.fork():
            try:
                # The engine's lock, and the pipes by which others learn of its end, stay with the engine.
                os.dup2(listener.fileno(), 3)
                os.closerange(4, os.sysconf("SC_OPEN_MAX"))
                _serve(socket.socket(fileno=3), modules)
            except Exception:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
    return [sys.executable, "-I", "-S", __file__, path]


def _serve(listener: "socket.socket", modules: tuple[str, ...]) -> None:
    """Forks a worker for each request. It returns only in a worker that has ended."""
    import gc
    import importlib
    import signal

    gc.disable()
    worker = importlib.import_module("ray._private.workers.default_worker")
    for name in modules:
        importlib.import_module(name)
    gc.freeze()  # A collection would write to every object, and so copy the page that holds it.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as request:
            sys.argv, env = marshal.load(request)
        if not os.fork():
            break
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Without it, Ray cannot cancel a task.
    os.environ.update(env)
    gc.enable()
    mode, running = worker.initialize_default_worker()
    if mode == worker.ray.WORKER_MODE:
        running.main_loop()
    while True:  # A worker that spills objects does so on a thread of Ray's.
        signal.pause()


def _request_worker(path: str, setup: str, script: str, *arguments: str) -> None:
    """Skips `setup`, which would only prepare a runtime environment and then run `script`."""
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(path)
    except OSError:
        os.execv(sys.executable, [sys.executable, setup, script, *arguments])
    own = [each for each in arguments if not each.startswith("--language=")]
    connection.sendall(marshal.dumps(([script, *own], dict(os.environ))))


if __name__ == "__main__":
    _request_worker(*sys.argv[1:])
