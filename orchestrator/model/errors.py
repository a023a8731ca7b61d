"""Errors that reach users as a message and an exit code, never as a traceback."""


class SegueError(Exception):
    """The work failed. The message names the cause and the remedy."""

    exit_code = 1


class BadInput(SegueError):
    """A file, argument or request was refused, and nothing was changed."""

    exit_code = 2
