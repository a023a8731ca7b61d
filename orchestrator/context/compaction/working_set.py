"""Chooses the parts of files that the agent is most likely to need next, and formats them for a briefing."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.context.calls import with_open_file
from orchestrator.context.compaction.known_files import UNPLACED, KnownFile, KnownFiles, KnownLine
from orchestrator.context.compaction.names import NameFinder
from orchestrator.context.compaction.observations import FileRead, observe
from orchestrator.context.compaction.quoting import escape_tags
from orchestrator.context.compaction.sections import MAX_MISSES
from orchestrator.context.exchanges import is_request, with_calls
from orchestrator.model.items import Entry, Ref, Reply, ToolResult, handle
from orchestrator.model.text import one_line

_HALF_LIFE = 6
"""A line's score halves after this many calls, then decays slowly, since work returns to old files."""
_CALLS = 600
_FOCUS_CALLS = 12
_FOCUS = 3.0
_MIN_LINES, _MAX_LINES = 6, 14
_LONG_LINE, _LONGEST_LINE = 600, 4000
_WORD = r"[^\W\d]\w{3,}"


@dataclass(frozen=True, slots=True)
class Block:
    """A few consecutive lines that are kept or dropped together."""

    file: KnownFile
    start: int
    lines: Sequence[KnownLine]

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def end(self) -> int:
        return self.start + len(self.lines)


def ranked(history: Sequence[Entry], visible: Mapping[Ref, str], finder: NameFinder) -> list[Block]:
    """Ranks blocks by how recently and often they were used, and by words shared with recent work."""
    known, focus = KnownFiles(), defaultdict[str, float](float)
    age, asked = sum(isinstance(entry.item, ToolResult) for entry in history), ""
    request = next((entry for entry in reversed(history) if is_request(entry.item)), None)
    for entry, call in with_calls(history):
        item, said = entry.item, ""
        age -= isinstance(item, ToolResult)
        weight = (1 + age / (1.7 * _HALF_LIFE)) ** -1.5
        if isinstance(item, ToolResult) and call and age < _CALLS:
            info = with_open_file(finder.action(call), item)
            if info.script.discards:
                known = KnownFiles()
            for file in known.files.values() if info.script.updates else ():
                file.doubt()
            for observation in observe(info, item):
                by_call = info.changed and not (isinstance(observation, FileRead) and observation.found)
                known.apply(observation, asked if by_call else entry.ref, weight)
            for script in info.script.runs:
                known.ran(script, info.command)
            said = f"{info.text}\n{item.text[:2000] if item.error else ''}"
        elif isinstance(item, Reply):
            asked, said = entry.ref, item.text
        elif is_request(item):
            said = item.text
        if age < _FOCUS_CALLS or entry is request:
            words = set(re.findall(_WORD, said))
            for word in words:
                focus[word] += weight / (1 + len(words) / 30)

    blocks = [block for file in known.files.values() for block in _blocks(file, visible)]
    wanted = [focus.keys() & re.findall(_WORD, block.text) for block in blocks]
    spread = Counter(word for words in wanted for word in words)

    def worth(at: int) -> float:
        block = blocks[at]
        score = sum(line.score for line in block.lines) / len(block.lines)
        # A word that occurs in many blocks says little about any of them.
        about = sum(focus[word] / spread[word] ** 0.5 for word in sorted(wanted[at]))
        length = len(block.text) / len(block.lines)
        return float(score * (1 + _FOCUS * min(about, 2)) / (1 + length / 200 + 1 / len(block.lines)))

    return [blocks[at] for at in sorted(range(len(blocks)), key=worth, reverse=True)]


def _blocks(file: KnownFile, visible: Mapping[Ref, str]) -> Iterator[Block]:
    """Splits a file into blocks, at blank lines where possible, and skips those that the view still shows."""
    for start, run in file.runs():
        first = 0
        for end, line in enumerate(run, 1):
            pause = end - first >= (_MAX_LINES if line.text.strip() else _MIN_LINES)
            # A long line gets a block of its own, so that it cannot take its neighbours with it.
            if pause or end == len(run) or any(len(x.text) > _LONG_LINE for x in run[end - 1 : end + 1]):
                lines = run[first:end]
                news = (x.text not in visible.get(x.ref, "") and re.search(r"\w", x.text) for x in lines)
                if any(news) and all(len(x.text) <= _LONGEST_LINE for x in lines):
                    yield Block(file, start + first, lines)
                first = end


def render(blocks: Sequence[Block], tokens: float, count: Callable[[str], int]) -> list[str]:
    """Formats as many blocks as fit in `tokens`: one text for each file, with the most relevant file last."""
    chosen: dict[str, list[Block]] = {}
    seen: set[str] = set()
    edges: set[tuple[str, int]] = set()
    misses = 0
    for block in blocks:
        path, text = block.file.path, block.text
        if misses > MAX_MISSES:
            break
        if text in seen and len(text) > 200:
            continue
        joins = ((path, block.start) in edges) + ((path, block.end) in edges)
        cost = count(text + "\n") + (1 - joins) * count(_heading([block]) + "\n")
        cost += 0 if path in chosen else count(_framed(block.file, "")) + 1
        misses = misses + 1 if cost > tokens else 0
        if cost <= tokens:
            tokens -= cost
            chosen.setdefault(path, []).append(block)
            seen.add(text)
            edges |= {(path, block.start), (path, block.end)}
    return [_framed(parts[0].file, "\n".join(_regions(parts))) for parts in reversed(chosen.values())]


def _regions(blocks: Sequence[Block]) -> Iterator[str]:
    regions: list[list[Block]] = []
    for block in sorted(blocks, key=lambda block: block.start):
        if regions and regions[-1][-1].end == block.start:
            regions[-1].append(block)
        else:
            regions.append([block])
    for region in regions:
        yield "\n".join([_heading(region), *(block.text for block in region)])


def _heading(region: Sequence[Block]) -> str:
    first, last = region[0], region[-1]
    source = Counter(line.ref for block in region for line in block.lines).most_common(1)[0][0]
    lines = "?" if first.start >= UNPLACED else f"{'~' * first.file.approximate}{first.start}-{last.end - 1}"
    return f"@@ lines {lines} [{handle(source)}]"


def _framed(file: KnownFile, text: str) -> str:
    name = escape_tags(one_line(file.path, 400))
    source = f'printed-by="{name[2:]}"' if file.path.startswith("$ ") else f'path="{name}"'
    source += ' note="a command may have changed it since"' * file.doubtful
    return f"<file-text {source}>\n{escape_tags(text)}\n</file-text>"
