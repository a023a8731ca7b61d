"""`Pipeline` is a PostgreSQL connection that sends many statements in one round trip, with a timeout.

It uses psycopg's libpq wrapper directly. A commit is a dozen small statements, and a cursor would spend
longer on each than the server does.

Behind a pooler such as PgBouncer, each transaction may get another of the server's sessions, which other
applications use too. So nothing may outlive a transaction there: no setting and no named statement.
"""

import itertools
import re
import select
import struct
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from eventstore.errors import Damaged, DiskFull, StoreError, Unavailable
from eventstore.location import Server, malformed_url

Statement = tuple[str, Sequence[object]]

BACKEND = "SELECT pg_backend_pid()"
"""A pooler announces a process id of its own making, so it differs from this query's answer."""
_DEFAULTS = {
    "target_session_attrs": "primary",
    # A cut network is noticed within seconds.
    "connect_timeout": "2",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "tcp_user_timeout": "5000",
}
_TRANSIENT = ("08", "25P03", "40", "53300", "55P03", "57")
"""SQLSTATE prefixes that are worth a retry: a lost server, a deadlock or a lock timeout."""
_ESCAPED = re.compile("\uffff([01])")


def _text(data: bytes) -> str:
    text = data.decode()
    return _ESCAPED.sub(lambda found: "\0\uffff"[int(found[1])], text) if "\uffff" in text else text


def _integer(data: bytes) -> int:
    return int.from_bytes(data, signed=True)


_TYPES = psycopg.postgres.types
_LOADERS: dict[int, Callable[[bytes], object]] = {
    _TYPES["bool"].oid: any,
    _TYPES["bytea"].oid: bytes,
    _TYPES["float8"].oid: lambda data: struct.unpack(">d", data)[0],
    _TYPES["int4"].oid: _integer,
    _TYPES["int8"].oid: _integer,
}


def _dumped(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    # PostgreSQL's text cannot hold NUL, which a title or an error may have.
    return str(value).replace("\uffff", "\uffff1").replace("\0", "\uffff0").encode()


def settings(server: Server) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(server.url)
    except (psycopg.Error, UnicodeError):
        raise malformed_url() from None
    keys = {each.envvar.decode(): each.keyword.decode() for each in pq.Conninfo.get_defaults() if each.envvar}
    inherited = {keys[variable]: value for variable, value in server.variables.items() if variable in keys}
    fixed = {"client_encoding": "UTF8", "autocommit": True}
    return _DEFAULTS | inherited | given | fixed


def rows(result: pq.abc.PGresult) -> list[Any]:
    columns = [(at, _LOADERS.get(result.ftype(at), _text)) for at in range(result.nfields)]
    get = result.get_value
    return [
        tuple([None if (data := get(row, at)) is None else load(data) for at, load in columns])
        for row in range(result.ntuples)
    ]


class Pipeline:
    def __init__(self, server: Server, timeout: float) -> None:
        self._server = server
        self._prepared: dict[str, bytes] = {}
        self._preparing: dict[str, bytes] = {}
        self._names = itertools.count()
        try:
            self._connection = psycopg.connect(**settings(server))
        except psycopg.Error as error:
            raise self._unavailable(error) from None
        self._pgconn = self._connection.pgconn
        self._pgconn.enter_pipeline_mode()
        self._poll = select.poll()
        self.pooled = True
        self.pooled = rows(self.exchange([(BACKEND, ())], timeout)) != [(self._pgconn.backend_pid,)]

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def close(self) -> None:
        self._connection.close()

    def exchange(self, statements: Sequence[Statement], timeout: float | None) -> pq.abc.PGresult:
        """Runs the statements until one fails, and returns the last one's result.

        Closes the connection if the server sends nothing for `timeout` seconds.
        """
        self._preparing.clear()
        try:
            expected = [each for statement in statements for each in self._queue(*statement)]
            self._pgconn.pipeline_sync()
            results = self._results(timeout)
        except BaseException as error:
            self.close()  # Late results would be mistaken for the next exchange's.
            if isinstance(error, psycopg.Error | TimeoutError):
                raise self._unavailable(error) from None
            raise
        for prepared, result in zip(expected, results, strict=False):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise self._store_error(result)
            if prepared:
                self._prepared[prepared] = self._preparing[prepared]
        return results[-1]

    def _queue(self, text: str, parameters: Sequence[object]) -> list[str | None]:
        """Queues a statement. For each result to expect, returns the text being prepared, or None."""
        values = list(map(_dumped, parameters))
        formats = [isinstance(value, bytes) for value in parameters]
        if self.pooled:
            self._pgconn.send_query_params(
                text.replace("?", "$").encode(), values, None, formats, pq.Format.BINARY
            )
            return [None]
        name = self._prepared.get(text) or self._preparing.get(text, b"")
        if new := not name:
            name = self._preparing[text] = b"s%d" % next(self._names)
            self._pgconn.send_prepare(name, text.replace("?", "$").encode())
        self._pgconn.send_query_prepared(name, values, formats, pq.Format.BINARY)
        return [text, None] if new else [None]

    def _results(self, timeout: float | None) -> list[pq.abc.PGresult]:
        line, results = self._pgconn, list[pq.abc.PGresult]()
        while line.flush():
            self._wait(select.POLLIN | select.POLLOUT, timeout)
        while line.status == pq.ConnStatus.OK:
            if line.is_busy():
                self._wait(select.POLLIN, timeout)
            elif result := line.get_result():
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return results
                results.append(result)
        raise psycopg.OperationalError(line.get_error_message())

    def _wait(self, events: int, timeout: float | None) -> None:
        self._poll.register(self._pgconn.socket, events)
        if not self._poll.poll(timeout and timeout * 1000):
            raise TimeoutError(f"silent for {timeout:g} s")
        self._pgconn.consume_input()

    def _unavailable(self, error: Exception) -> Unavailable:
        cause = self._redacted(str(error).removeprefix("connection failed: "))
        return Unavailable(f"{self._server} cannot be reached ({cause}).", "Check the server and its URL.")

    def _store_error(self, result: pq.abc.PGresult) -> StoreError:
        state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
        # The details may quote a row, so they are left out.
        message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        reason = f"{self._server} cannot be used ({self._redacted(message.decode(errors='replace'))})."
        if state == "53100":
            return DiskFull(f"The disk that holds {self._server} is full.", "Make room, then try again.")
        if state in ("XX001", "XX002"):
            return Damaged(reason, "Restore it from a backup.")
        return Unavailable(reason, "Try again.") if state.startswith(_TRANSIENT) else StoreError(reason)

    def _redacted(self, message: str) -> str:
        line = " ".join(message.partition("\n")[0].split())
        for password in self._server.passwords:
            line = line.replace(password, "***")
        return line
