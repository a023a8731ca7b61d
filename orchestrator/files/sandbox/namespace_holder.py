"""A small process that keeps a session's network namespace open, and passes sockets from it to Segue.

It needs only the standard library.
It reads requests on standard input and answers there. Each connection that it accepts goes out on standard
output, with the address that it was made to. Both are sockets, and it ends when the first one closes.
"""

import json
import os
import selectors
import socket
from contextlib import suppress


def _main() -> None:
    requests, accepted = socket.socket(fileno=0), socket.socket(fileno=1)
    listening: dict[tuple[str, int], socket.socket] = {}
    selector = selectors.DefaultSelector()
    selector.register(requests, selectors.EVENT_READ)
    requests.send(b"%d" % os.getpid())
    while True:
        for key, _ in selector.select():
            if key.fileobj is not requests:
                with suppress(OSError, KeyError), listening[key.data].accept()[0] as connection:
                    socket.send_fds(accepted, [json.dumps(key.data).encode()], [connection.fileno()])
            elif not (data := requests.recv(1 << 20)):
                return
            elif isinstance(request := json.loads(data), int):
                with socket.socket(request) as fresh:
                    socket.send_fds(requests, [b"."], [fresh.fileno()])
            else:
                wanted = {(host, port) for host, port in request}
                for address in listening.keys() - wanted:
                    selector.unregister(listening[address])
                    listening.pop(address).close()
                for address in wanted - listening.keys():
                    with suppress(OSError):  # One of the session's own servers has it.
                        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
                        listening[address] = socket.create_server(address, family=family)
                        listening[address].setblocking(False)
                        selector.register(listening[address], selectors.EVENT_READ, address)
                requests.send(b".")


if __name__ == "__main__":
    _main()
