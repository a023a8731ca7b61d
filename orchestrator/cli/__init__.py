"""This package is the `segue` command line. Commands import heavy modules only when they run."""

import os
import sys

from orchestrator.cli.output import note
from orchestrator.cli.shorthand import spelled_out
from orchestrator.display.remedies import error_message
from orchestrator.model.errors import SegueError


def main() -> None:
    import typer

    from orchestrator.cli.app import only

    on_terminal = all(each and each.isatty() for each in (sys.stdin, sys.stdout, sys.stderr))
    arguments = spelled_out(sys.argv[1:], on_terminal)
    app = only(arguments[0] if arguments else "")
    try:
        sys.exit(app(arguments, prog_name="segue", standalone_mode=False))
    except typer.TyperException as error:
        # With no arguments at all, the help has been printed and there is no message.
        if message := error.format_message():
            context = getattr(error, "ctx", None)
            if message.startswith("No such command") and arguments[2:] and f"'{arguments[0]}'" in message:
                message += " To give the agent a task, put it in quotes."
            note(f"{message}\nSee `{context.command_path if context else 'segue'} --help`.", "red")
        sys.exit(error.exit_code)
    except typer.Abort:
        _fail("Nothing was done.", 1)
    except SegueError as error:
        _fail(error_message(error), error.exit_code)
    except BrokenPipeError:
        # The reader closed the pipe. Without this, Python reports the error again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.", 1)


def _fail(message: str, code: int) -> None:
    note(message, "yellow" if code == 3 else "red")
    sys.exit(code)
