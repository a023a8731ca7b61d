"""PostgreSQL and PgBouncer on loopback, from the folder that SEGUE_POSTGRES names, and a faulty line."""

import itertools
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

INSTALLED = os.environ.get("SEGUE_POSTGRES")
PASSWORD = "swordfish-9c41e7"
_NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
"""The server refuses to run as root."""


everywhere = None
"""With `pytest --postgres`, the server on which each state directory of the tests gets a database."""
pooler = None
"""With `pytest --pgbouncer`, what they reach it through."""
_databases = {}


def variables(home):
    """What makes a state directory use its database."""
    if everywhere is None:
        return {}
    if home not in _databases:
        _databases[home] = (pooler or everywhere).new_database()
    return {"SEGUE_DATABASE_URL": _databases[home]}


def program(name):
    return str(Path(INSTALLED, "env", "bin", name))


def url(*ports, name="postgres", host="127.0.0.1"):
    return f"postgresql://segue:{PASSWORD}@{','.join(f'{host}:{port}' for port in ports)}/{name}"


class Postgres:
    """With a `primary`, it is that one's synchronous standby. Only a `durable` one syncs its disk."""

    def __init__(self, primary=None, *, durable=False, port=0, host="127.0.0.1"):
        self._addresses = ",".join({"127.0.0.1", host})
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp"))
        self.data, self.durable, self._names = self.folder / "data", durable, itertools.count(1)
        (self.folder / "password").write_text(PASSWORD)
        if _NOBODY:
            os.chown(self.folder, 65534, 65534)
        with socket.create_server(("127.0.0.1", port)) as free:
            self.port = free.getsockname()[1]
        if primary:
            self._run("pg_basebackup", "-d", url(primary.port), "-R", "--checkpoint=fast")
        else:
            self._run(
                "initdb", "-U", "segue", "--pwfile=password", "--auth=password", "-E", "UTF8", "--locale=C"
            )
            with open(self.data / "pg_hba.conf", "a") as file:
                file.write("host all all samenet password\n")
        self.start()
        if primary:
            primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.sql("SELECT pg_reload_conf()")
            _until(self, lambda: primary.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))

    def _run(self, name, *arguments):
        command = [program(name), "-D", self.data, "--no-sync", *arguments]
        done = subprocess.run(command, cwd=self.folder, env={}, capture_output=True, text=True, **_NOBODY)
        assert not done.returncode, done.stderr

    def start(self):
        settings = {
            "port": self.port,
            "listen_addresses": self._addresses,
            "unix_socket_directories": "",
            "fsync": self.durable,
        }
        command = [program("postgres"), "-D", self.data, *(f"--{k}={v}" for k, v in settings.items())]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env={}, stdout=log, stderr=log, **_NOBODY
            )
        _until(self, lambda: _answers(self.port))

    def log(self):
        return (self.folder / "log").read_text()

    def sql(self, statement, name="postgres"):
        import psycopg

        with psycopg.connect(url(self.port, name=name), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """Its URL. Its order of text is not that of bytes, as on most servers."""
        name = f"test{next(self._names)}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
        return url(self.port, name=name)

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def send(self, number):
        """To the server and each of its processes."""
        with suppress(psutil.NoSuchProcess):
            main = psutil.Process(self.process.pid)
            main.suspend()  # Or it might start another meanwhile.
            for process in [*main.children(), main]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def kill(self):
        if self.process.poll() is None:
            self.send(signal.SIGKILL)
            self.process.wait()

    def close(self):
        if self.process.poll() is None:
            self.send(signal.SIGCONT)
            self.process.send_signal(signal.SIGQUIT)  # It frees its shared memory, which a kill would leave.
            self.process.wait()
        shutil.rmtree(self.folder)


class PgBouncer:
    """Pools all of a server's databases in transaction mode, with `size` connections to each."""

    ROOT = Path(INSTALLED or "", "pgbouncer").absolute()

    def __init__(self, server, size=20):
        self.server, self.folder = server, Path(tempfile.mkdtemp(prefix="pgbouncer-", dir="/tmp"))
        self.folder.chmod(0o755)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (self.folder / "users").write_text(f'"segue" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = {size}\n"
            # Hundreds of tests each have a database, and so a pool.
            "max_client_conn = 1000\nserver_idle_timeout = 5\n"
        )
        self.start()

    def start(self):
        env = {"LD_LIBRARY_PATH": ":".join(map(str, self.ROOT.glob("usr/lib/*-linux-*")))}
        command = [self.ROOT / "usr/sbin/pgbouncer", "pgbouncer.ini"]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=log, stderr=log, **_NOBODY
            )
        _until(self, lambda: _answers(self.port))

    def log(self):
        return (self.folder / "log").read_text()

    def url(self, direct):
        """The URL by which the database of a direct URL is reached through it."""
        return url(self.port, name=direct.rpartition("/")[2])

    def new_database(self):
        return self.url(self.server.new_database())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder)


def _answers(port):
    import psycopg

    with suppress(psycopg.OperationalError), psycopg.connect(url(port), autocommit=True) as connection:
        return connection.execute("SELECT 1").fetchall()


def _until(server, done):
    deadline = time.monotonic() + 60
    while not done():
        assert server.process.poll() is None and time.monotonic() < deadline, server.log()
        time.sleep(0.05)


class Line:
    """Carries connections to `port`. `fault` sees what a client sends, and may name a way to lose it.

    `request`: the connection ends before the server gets it. `answer`: it ends once the server has answered.
    """

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._to = self._listener.getsockname()[1], port
        self.fault = lambda data: None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._to)) as server:
            fault = None
            while data := (source := select.select([client, server], [], [])[0][0]).recv(2**16):
                if fault or (source is client and (fault := self.fault(data)) == "request"):
                    return
                (server if source is client else client).sendall(data)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
