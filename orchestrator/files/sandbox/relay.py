"""relay.py PORT SOCKET COMMAND...

Runs inside the sandbox, which has no network: it leads a port there to the proxy's socket, and becomes
COMMAND. It needs only the standard library.
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _main(port: str, path: str, *argv: str) -> None:
    listener = socket.create_server(("127.0.0.1", int(port)))
    if child := os.fork():
        os.waitpid(child, 0)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    if os.fork():  # So that the command has no child to wait for.
        os._exit(0)
    while True:
        inside, outside = listener.accept()[0], socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            outside.connect(path)
        for ends in ((inside, outside), (outside, inside)):
            threading.Thread(target=_pass_on, args=ends, daemon=True).start()


if __name__ == "__main__":
    _main(*sys.argv[1:])
