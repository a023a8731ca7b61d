"""Draws a conversation as HTML sections, for the export and the console. `conversation.css` styles them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import assert_never

from orchestrator.model.items import IMAGE_TYPES, Call, Image, Message, Reply, Text, Thinking, ToolResult
from orchestrator.model.text import visible
from orchestrator.transcripts.contract import Line, Marker
from orchestrator.transcripts.display import SPEAKERS, arguments, clock, split_patches
from orchestrator.transcripts.rendering import coloured_patch, rendered, verbatim
from orchestrator.transcripts.values import headline


@dataclass
class Sections:
    """A page that shows more, or less, overrides the public methods."""

    image_address: Callable[[Line, Image], str]

    def of(self, lines: Sequence[Line]) -> Iterator[tuple[int, str]]:
        """Yields each section with its line's position. A result is drawn inside its call."""
        answers = answers_in(lines)
        shown, replying = set(answers.values()), False
        for position, line in enumerate(lines):
            if position in shown:
                continue
            match content := line.content:
                case Message(origin="notice" | "summary"):
                    inside = (rendered if content.origin == "summary" else verbatim)(content.text)
                    inside += self._images(line)
                    kind, inside = "aside", details("", SPEAKERS[content.origin], content.text, inside)
                case Message():
                    kind = "report" if content.origin == "child" else "prompt"
                    inside = self.heading(SPEAKERS[content.origin], line) + self.message(content)
                    inside += self._images(line)
                case Reply():
                    kind, inside = (
                        ("reply more", "") if replying else ("reply", self.heading("Assistant", line))
                    )
                    for index, block in enumerate(content.blocks):
                        answer = answers.get((position, index))
                        inside += self._block(block, None if answer is None else lines[answer])
                case ToolResult():
                    kind, inside = "aside", details("", content.name, content.text, self._result(line))
                case Marker():
                    kind, inside = "marker", self.heading(content.kind, line) + prose(content.text)
                case _:
                    assert_never(content)
            yield position, self.section(line, kind, inside)
            replying = isinstance(content, Reply)

    def section(self, line: Line, kind: str, inside: str) -> str:
        return f'<section class="{kind}" data-seq="{line.seq}">{inside}</section>'

    def heading(self, name: str, line: Line) -> str:
        return f"<h2>{label(name)} <time>{clock(line.at)}</time></h2>"

    def message(self, message: Message) -> str:
        """What a person typed is not Markdown, which would drop characters of their paths and code."""
        return _with_patches(message.text, _typed if message.origin in ("user", "imported") else prose)

    def call(self, call: Call, state: str, result: str) -> str:
        named = list(arguments(call))
        inside = "".join(f"<h3>{label(name, 1000)}</h3>{verbatim(value)}" for name, value in named)
        return details(state, call.name, named[0][1] if named else "", inside + result)

    def unanswered(self, call: Call) -> tuple[str, str]:
        """Returns the state of a call that has no result, and what stands in for one."""
        return "unanswered", "<h3>No result was recorded</h3>"

    def _block(self, block: Text | Call | Thinking, answer: Line | None) -> str:
        match block:
            case Text():
                return prose(block.text)
            case Thinking():
                return block.readable and details("", "Thinking", block.readable, verbatim(block.readable))
            case Call():
                if answer and isinstance(answer.content, ToolResult):
                    return self.call(block, answer.content.verdict, self._result(answer))
                return self.call(block, *self.unanswered(block))

    def _result(self, line: Line) -> str:
        result = line.content
        assert isinstance(result, ToolResult)
        name = "Denied" if result.denied else "Error" if result.error else "Result"
        heading = f'<h3 class="result">{name}{", clipped" if result.full else ""}</h3>'
        return heading + _with_patches(result.text, verbatim) + self._images(line)

    def _images(self, line: Line) -> str:
        assert not isinstance(line.content, Marker)
        return "".join(
            f'<img alt="Image" src="{escape(self.image_address(line, it))}">'
            if it.media_type in IMAGE_TYPES
            else f"<p>[Image of type {label(it.media_type)}]</p>"
            for it in line.content.images
        )


def answers_in(lines: Sequence[Line]) -> dict[tuple[int, int], int]:
    """Maps each call's (line, block) to the line of its result. Call ids may repeat between replies."""
    answers: dict[tuple[int, int], int] = {}
    waiting: dict[str, deque[tuple[int, int]]] = {}
    for position, line in enumerate(lines):
        if isinstance(line.content, Reply):
            waiting.update((call.id, deque()) for call in line.content.calls)
            for index, block in enumerate(line.content.blocks):
                if isinstance(block, Call):
                    waiting[block.id].append((position, index))
        elif isinstance(line.content, ToolResult) and waiting.get(line.content.call):
            answers[waiting[line.content.call].popleft()] = position
    return answers


def details(state: str, name: str, preview: str, inside: str) -> str:
    flag = f"<em>{state}</em>" if state not in ("", "done") else ""
    summary = f"<summary><b>{label(name)}</b><span>{label(preview, 160)}</span>{flag}</summary>"
    return f'<details class="{state}">{summary}<div>{inside}</div></details>'


def _with_patches(words: str, draw: Callable[[str], str]) -> str:
    return "".join((coloured_patch if is_patch else draw)(part) for part, is_patch in split_patches(words))


def _typed(words: str) -> str:
    return f'<p class="typed" dir="auto">{escape(visible(words))}</p>'


def prose(words: str) -> str:
    return f'<div class="prose" dir="auto">{rendered(words)}</div>'


def label(words: str, width: int = 80) -> str:
    return escape(headline(words, width))
