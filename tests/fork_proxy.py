"""fork_proxy.py SOCKET KIND ARGUMENT...

A small process that stands in for a slow one, which the server in forks.py forks. The fork gets this
process's directory, environment, standard streams and signals, and dies when this process does.
"""

import os
import pickle
import signal
import socket
import sys

path, kind, *arguments = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
    connection.connect(path)
    socket.send_fds(connection, [b"!"], [0, 1, 2])
    connection.sendall(pickle.dumps((kind, os.getcwd(), dict(os.environ), arguments)))
    pid = pickle.load(answers)
    for forwarded in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH):
        signal.signal(forwarded, lambda number, _: os.kill(pid, number))
    try:
        sys.exit(pickle.load(answers))
    except EOFError:
        sys.exit(1)
