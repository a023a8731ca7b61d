"""This module asks the user on the terminal to approve a tool call. Keys typed earlier never answer it."""

import os
import re
import select
import sys
import termios
from typing import NamedTuple

from orchestrator.cli.output import ROLE_STYLES, note, write
from orchestrator.display.approvals import SETTLE_SECONDS, approval_text
from orchestrator.verbs.run.approvals import ApprovalRequest

_ANSWER = re.compile(r"(?P<once>y|yes)|(?P<always>a|always)|(?:n|no)(?:[\s,:.]+(?P<why>.*))?|", re.IGNORECASE)
_STRAY = re.compile(r"y+|a+|n+|yes|no|always", re.IGNORECASE)
_KEY_CODE = re.compile(r"\x1b(?:[\[O][0-9;]*[ -~])?")


class TypedAnswer(NamedTuple):
    approved: bool
    text: str = ""
    always: bool = False


class TerminalPrompt:
    def __init__(self, draft: str = "") -> None:
        self.draft = draft
        """What the user typed that was not an answer."""

    def ask(self, request: ApprovalRequest) -> TypedAnswer:
        shown = approval_text(request)
        note("")
        note(shown.title, "bold")
        for text, role in shown.body:
            note(f"  {text}", ROLE_STYLES[role])
        if sys.stderr.isatty():
            os.write(sys.stderr.fileno(), b"\a")
        if request.question:
            text = self._read("Answer (empty to decline): ")
            return TypedAnswer(bool(text), text)
        keys = "y once, a always, n [REASON] deny" if shown.always else "y once, n [REASON] deny"
        while True:
            typed = self._read(f"Allow? ({keys}) ")
            if (found := _ANSWER.fullmatch(typed)) and (shown.always or not found["always"]):
                return TypedAnswer(
                    bool(found["once"] or found["always"]), found["why"] or "", bool(found["always"])
                )
            self._keep(typed)
            note("That is not one of the choices. The call is still waiting.", "yellow")

    def settle(self) -> None:
        self._keep(_typed_ahead())

    def _read(self, prompt: str) -> str:
        self.settle()
        write(prompt, "bold", sys.stderr, end="")
        # Not `input`, which would put the answer in the history of messages.
        if not (line := os.read(sys.stdin.fileno(), 65536)):
            raise EOFError
        return line.decode(errors="replace").strip()

    def _keep(self, typed: str) -> None:
        """Adds text to the draft. A line that is only an answer came from a repeated key, and is dropped."""
        kept: list[str] = []
        for character in _KEY_CODE.sub("", typed):
            if character in "\x7f\b":
                del kept[-1:]
            elif character.isprintable() or character in "\r\n\t":
                kept.append(character)
        lines = (line.strip() for line in "".join(kept).splitlines())
        self.draft = " ".join(filter(None, [self.draft, *(it for it in lines if not _STRAY.fullmatch(it))]))


def _typed_ahead() -> str:
    """Returns everything typed until the user pauses. An unfinished line can only be read unbuffered."""
    terminal, typed = sys.stdin.fileno(), b""
    usual, unbuffered = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    unbuffered[3] &= ~(termios.ICANON | termios.ECHO)
    unbuffered[6][termios.VMIN], unbuffered[6][termios.VTIME] = 1, 0
    termios.tcsetattr(terminal, termios.TCSANOW, unbuffered)
    try:
        while select.select([terminal], [], [], SETTLE_SECONDS)[0] and (more := os.read(terminal, 65536)):
            typed += more
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, usual)
    return typed.decode(errors="replace")
