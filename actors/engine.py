"""The engine's entry point. `orchestrator.transport.launch` runs it in the state directory.

It reads its orders from standard input, and writes to standard output once: nil, or why it cannot start.
"""

import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from actors import private_ray
from eventstore.codec import pack, unpack
from eventstore.errors import StoreError
from orchestrator.config.settings import load_settings
from orchestrator.model.errors import SegueError
from orchestrator.transport.wire import EngineFiles, open_private, take_lock, write_private

# However the engine ends, this shell's input closes. It inherits the engine lock, so the next engine starts
# only once this one's processes and files are gone.
_JANITOR = """
read -r _
for _ in 1 2 3 4 5 6 7 8 9 10; do kill -s KILL -- "-$0" 2>/dev/null || break; sleep 0.05; done
rm -rf -- "$1"
"""

# Ray adds some 70 characters for its sockets, and a socket's path holds about 104.
_MAX_TEMP_PATH = 18

log = logging.getLogger("segue")


def main() -> None:
    orders = unpack(sys.stdin.buffer.read())
    if os.fork():  # So that a long-lived client is not left with a child to reap.
        os._exit(0)
    os.setsid()
    # `nohup` and `&` ignore these, and every tool of every later session would inherit that.
    for ignored in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(ignored, signal.SIG_DFL)
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def report(problem: str | None = None) -> None:
        if problem:
            log.error("%s", problem)
        if not answer.closed:
            with suppress(BrokenPipeError), answer:
                answer.write(pack(problem))

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    files = EngineFiles(Path.cwd())
    try:
        _run(files, orders["env"], orders["ray_address"], report)
    except (SegueError, StoreError) as error:
        report(str(error))
    except OSError as error:
        log.exception("The engine failed.")
        report(f"The engine cannot start: {error}. Run `segue doctor`.")
    except BaseException:
        log.exception("The engine failed.")
    finally:
        os._exit(0)


def _run(
    files: EngineFiles, env: Mapping[str, str], ray_address: str | None, started: Callable[[], None]
) -> None:
    settings = load_settings(files.home)
    directory = _move_in(files)
    if ray_address:
        private_ray.join(ray_address)
    else:
        private_ray.start(directory, meanwhile=lambda: import_module("actors.driver"))

    import asyncio

    from actors.driver import Driver

    async def serve() -> None:
        await Driver(files, directory, settings, env, ray_address).serve(started)

    log.info("The engine starts as process %d.", os.getpid())
    asyncio.new_event_loop().run_until_complete(serve())
    log.info("The engine stops.")


def _move_in(files: EngineFiles) -> Path:
    """Takes the engine lock, and makes the temporary directory that ends with the engine."""
    lock = open_private(files.engine_lock)
    for _ in range(100):  # A client that is only looking holds it for an instant.
        if take_lock(lock):
            break
        time.sleep(0.02)
    else:
        raise SegueError(f"Another engine holds {files.engine_lock}. Run `segue down`, then try again.")
    os.ftruncate(lock, 0)
    os.write(lock, str(os.getpid()).encode())
    if earlier := files.directory():
        shutil.rmtree(earlier, ignore_errors=True)
    parent = tempfile.gettempdir()
    short = len(os.fsencode(parent)) <= _MAX_TEMP_PATH
    directory = Path(tempfile.mkdtemp(prefix="segue-", dir=parent if short else "/tmp"))
    lifeline, _ = os.pipe()
    subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, str(os.getpid()), directory],
        stdin=lifeline,
        pass_fds=[lock],
        cwd="/",
        start_new_session=True,
    )
    (directory / "home").symlink_to(files.home)
    write_private(files.pointer, os.fsencode(directory))
    return directory


if __name__ == "__main__":
    main()
