"""This module is the main program of the engine, the background process that runs sessions on Ray.

`orchestrator.transport.launch` runs it in the state directory. It reads its options from standard input, and
writes to standard output once: nil, or why it cannot start.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from actors import private_ray
from eventstore.codec import pack, unpack
from eventstore.errors import StoreError
from orchestrator.config.settings import Settings, load_settings
from orchestrator.display.remedies import error_message
from orchestrator.model.errors import SegueError
from orchestrator.system.engine_files import EngineFiles, log_to
from orchestrator.system.home import database

# However the engine ends, this shell's input closes. It inherits the engine lock, so the next engine starts
# only once this one's processes and files are gone.
_CLEANUP_SCRIPT = """
read -r _
for _ in 1 2 3 4 5 6 7 8 9 10; do kill -s KILL -- "-$0" 2>/dev/null || break; sleep 0.05; done
rm -rf -- "$1"
"""

_WHILE_RAY_STARTS = ("actors.cluster", "orchestrator.engine.driver")

log = logging.getLogger("segue")


def main() -> None:
    options = unpack(sys.stdin.buffer.read())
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

    log_to(sys.stderr)
    log.setLevel(logging.INFO)
    files = EngineFiles(Path.cwd())
    # The block is never left: the cleanup script releases the lock and removes the directory.
    with ExitStack() as held:
        try:
            settings = load_settings(files.home)
            lock, directory = held.enter_context(files.occupied())
            os.write(lock, str(os.getpid()).encode())
            cleanup = ["/bin/sh", "-c", _CLEANUP_SCRIPT, str(os.getpid()), str(directory)]
            subprocess.Popen(cleanup, stdin=os.pipe()[0], pass_fds=[lock], cwd="/", start_new_session=True)
            _run(files, directory, settings, options["env"], options["ray_address"], report)
        except SegueError as error:
            report(error_message(error))
        except StoreError as error:
            report(str(error))
        except OSError as error:
            log.exception("The engine failed.")
            report(f"The engine cannot start: {error}. Run `segue doctor`.")
        except BaseException:
            log.exception("The engine failed.")
        finally:
            os._exit(0)


def _run(
    files: EngineFiles,
    directory: Path,
    settings: Settings,
    env: Mapping[str, str],
    ray_address: str | None,
    report: Callable[[], None],
) -> None:
    location = database(files.home, env)
    if ray_address:
        private_ray.join(ray_address)
    else:
        private_ray.start(directory, lambda: list(map(import_module, _WHILE_RAY_STARTS)))

    import asyncio

    from actors.cluster import RayCluster
    from orchestrator.engine.driver import Driver
    from orchestrator.system.tokenizer import fetch_vocabulary

    def started() -> None:
        report()
        threading.Thread(target=fetch_vocabulary, daemon=True).start()

    async def serve() -> None:
        cluster = RayCluster(files.home, location, directory, ray_address)
        driver = Driver(files, directory, settings, cluster)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, driver.stopping.set)
        await driver.serve(env, started)

    log.info("The engine starts as process %d.", os.getpid())
    asyncio.new_event_loop().run_until_complete(serve())
    log.info("The engine stops.")


if __name__ == "__main__":
    main()
