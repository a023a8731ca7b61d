"""A trial's toolbox redirects paths to its copy, and answers from the recording calls that reach outside."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.config.core_tools import CORE_TOOLS
from orchestrator.model.items import Call, Entry, Reply, ToolResult
from orchestrator.model.team import Team
from orchestrator.model.text import one_line
from orchestrator.model.tools import Arguments, Output, Place, Run, Tool
from orchestrator.model.trial import Trial, call_key
from orchestrator.runtime.journal import Journal
from orchestrator.session.events import TrialCut
from orchestrator.session.state import SHORT_WAIT
from orchestrator.tools.launch import Printout
from orchestrator.tools.registry import preview
from orchestrator.tools.toolbox import Toolbox

_LOCAL_TOOLSETS = {
    *("filesystem", "shell", "background_jobs", "script", "git", "map", "skills"),
    *("think", "todo", "session_plan", "memory", "tasks", "plan"),
}


def local_tools(team: Team) -> set[str]:
    """Names the tools that a trial really runs, as far as that shows without starting a toolset."""
    toolsets = [it for agent in team.agents.values() for it in agent.toolsets]
    kits = (preview(it) for it in toolsets if it.type in _LOCAL_TOOLSETS)
    own = {*CORE_TOOLS, "merge_work", "search_tool", "add_tool"} - {"user_prompt"}
    return own | {tool.name for kit in kits for tool in kit.tools}


def answered(history: Sequence[Entry]) -> Iterator[tuple[Call, Entry]]:
    """Yields each answered call with its result."""
    calls: dict[str, Call] = {}
    for entry in history:
        if isinstance(entry.item, Reply):
            calls = {call.id: call for call in entry.item.calls}
        elif isinstance(entry.item, ToolResult) and entry.item.call in calls:
            yield calls[entry.item.call], entry


class TrialToolbox(Toolbox):
    def __init__(self, journal: Journal, place: Place, trial: Trial) -> None:
        super().__init__(journal.state.agent, place, journal.state.rules, journal.state.yolo)
        self._journal, self._trial = journal, trial
        self._recording: dict[str, list[ToolResult]] | None = None

    def _is_held_in(self, name: str) -> bool:
        tool, toolset = self._inventory.tools.get(name), self._inventory.toolset_of(name)
        if not (tool and toolset) or (toolset.type in _LOCAL_TOOLSETS and not tool.mutates):
            return False
        return not self._trial.is_live(name, *tool.aliases, *filter(None, [toolset.name]))

    def for_program(self, call: Call) -> Call | None:
        replaced = self._is_held_in(call.name) or call_key(call) in self._trial.answers
        return None if replaced else super().for_program(call)

    def parallel(self, call: Call) -> bool:
        return not self._is_held_in(call.name) and super().parallel(call)

    def repeatable(self, call: Call) -> bool:
        return self._is_held_in(call.name) or super().repeatable(call)

    def _arguments(self, call: Call, tool: Tool) -> Arguments:
        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(moved, value))
            return self._trial.in_copy(value) if isinstance(value, str) else value

        return {key: moved(each) for key, each in super()._arguments(call, tool).items()}

    async def run(self, call: Call, printout: Printout | None = None, runner: Run | None = None) -> Output:
        tool, answer = await self.find(call.name), self._trial.answers.get(call_key(call))
        if answer is not None and tool and not tool.confined:
            return Output(answer)
        if self._is_held_in(call.name):
            return await self.recorded(call)
        output, back = await super().run(call, printout, runner), self._trial.in_origin
        if answer is not None:
            output = replace(output, text=answer, error=False, images=())
        seen = {back(path): digest for path, digest in output.seen.items()}
        return replace(output, text=back(output.text), seen=seen)

    async def recorded(self, call: Call) -> Output:
        """Returns what the same call got the same time round, or else cuts the trial short."""
        key, journal = call_key(call), self._journal
        if key in self._trial.answers:
            return Output(self._trial.answers[key])
        if not (results := (await self._results()).get(key)):
            reason = (
                f"Cut short at a call of {call.name} that reaches outside and is not on record: "
                f"{one_line(call.arguments, 200)}"
            )
            journal.decide(TrialCut(reason=reason))
            return Output("Not run: this is a trial, and the call reaches outside.", error=True)
        earlier = sum(call_key(it) == key for it, _ in answered(journal.state.history))
        result = results[min(earlier, len(results) - 1)]
        text = (await journal.blob(result.full)).decode(errors="replace") if result.full else result.text
        images = [(image.media_type, await journal.blob(image.blob)) for image in result.images]
        return Output(text, result.error, tuple(images), denied=result.denied)

    async def _results(self) -> dict[str, list[ToolResult]]:
        if self._recording is None:
            found, family = dict[str, list[ToolResult]](), [self._trial.source] if self._trial.source else []
            for session in family:
                state = await self._journal.peek(session)
                family += state.family.children
                for call, entry in answered(state.history):
                    assert isinstance(entry.item, ToolResult)
                    found.setdefault(call_key(call), []).append(entry.item)
            self._recording = found
        return self._recording


def needs_the_world(call: Call, arguments: Arguments) -> bool:
    """Whether a call of one of the session's own tools would wait for a person, a signal or long."""
    if call.name != "wait_for" or arguments.get("job") or arguments.get("agent"):
        return call.name == "user_prompt"
    return bool(arguments.get("signal") or arguments.get("until") or arguments.get("seconds", 0) > SHORT_WAIT)
