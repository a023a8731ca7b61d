"""This module builds chat's input line: its key bindings, history and completion of commands and paths."""

import os
import re
from collections.abc import Callable, Iterable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import has_focus
from prompt_toolkit.formatted_text import AnyFormattedText
from prompt_toolkit.history import History, ThreadedHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.styles import Style

from orchestrator.model.text import one_line

KEYS = """\
Enter sends. Alt-Enter, Ctrl-J or a final \\ starts a new line. Ctrl-G opens $EDITOR.
Up and Ctrl-R go through earlier prompts. @PATH attaches a file or an image.
!COMMAND runs a shell command. The agent sees its output with your next message.
Ctrl-C interrupts a turn, or clears the line. Ctrl-D exits."""

_BEING_TYPED = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))$')
_STYLE = Style.from_dict({"quiet": "ansibrightblack", "warning": "#ff8700", "critical": "ansired"})

Commands = Callable[[], Iterable[tuple[str, str, str]]]


class _Completions(Completer):
    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        if re.fullmatch(r"/[\w-]*", typed := document.text_before_cursor):
            for name, _, about in sorted(self._commands()):
                if name.lower().startswith(typed[1:].lower()):
                    yield Completion(f"/{name}", -len(typed), display_meta=one_line(about, 60))
        elif found := _BEING_TYPED.search(document.current_line_before_cursor):
            start = found[1] or found[2] or ""
            for each in PathCompleter(expanduser=True).get_completions(Document(start), complete_event):
                path, shown = start + each.text + "/" * each.display_text.endswith("/"), each.display_text
                if path.isprintable() and (shown[0] != "." or os.path.basename(start)):
                    whole = '@"' + path + '"' * (path[-1] != "/") if " " in path else f"@{path}"
                    yield Completion(whole, -len(found[0]), shown)


class _Prompts(History):
    """Reads the prompt history from the log, so that purging a session also removes its prompts."""

    def __init__(self, load: Callable[[], Iterable[str]]) -> None:
        super().__init__()
        self._load = load

    def load_history_strings(self) -> Iterable[str]:
        return self._load()

    def store_string(self, string: str) -> None:
        pass


def editor(
    above: Callable[[], AnyFormattedText],
    commands: Commands,
    prompts: Callable[[], Iterable[str]],
    interrupt: Callable[[], bool],
) -> PromptSession[str | None]:
    """Builds the input line. `interrupt` returns whether there was a turn to interrupt."""
    keys, typing = KeyBindings(), has_focus("DEFAULT_BUFFER")

    @keys.add("enter", filter=typing)
    def send(event: KeyPressEvent) -> None:
        if (buffer := event.current_buffer).document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter", filter=typing)
    @keys.add("c-j", filter=typing)
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-g", filter=typing)
    @keys.add("c-x", "c-e", filter=typing)
    def edit(event: KeyPressEvent) -> None:
        event.current_buffer.open_in_editor()

    @keys.add("c-c", filter=typing)
    def stop(event: KeyPressEvent) -> None:
        if not interrupt():
            event.current_buffer.reset(append_to_history=True)

    return PromptSession(
        above,
        multiline=True,
        prompt_continuation="  ",
        key_bindings=keys,
        completer=_Completions(commands),
        complete_in_thread=True,
        reserve_space_for_menu=4,
        history=ThreadedHistory(_Prompts(prompts)),
        tempfile_suffix=".md",
        erase_when_done=True,
        refresh_interval=0.1,
        style=_STYLE,
    )
