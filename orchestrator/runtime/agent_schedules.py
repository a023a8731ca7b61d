"""This module makes, lists and removes the schedules of the `scheduler` toolset. They are ordinary ones."""

from orchestrator.model.errors import BadInput
from orchestrator.model.firing import PREFIX
from orchestrator.model.items import Message
from orchestrator.model.team import Budget
from orchestrator.model.text import one_line
from orchestrator.model.times import written
from orchestrator.runtime.journal import Journal
from orchestrator.schedule import events as s
from orchestrator.schedule.state import fold
from orchestrator.schedule.timing import Timing
from orchestrator.session.events import ScheduleCreated, ScheduleForgotten

MAX_SCHEDULES = 10


class AgentScheduler:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def create(self, prompt: str, label: str, start: float, every: float | None, end: float) -> str:
        state = self._journal.state
        if state.setup.parent or state.setup.batch:
            raise BadInput(
                "A sub-agent or a batch's task cannot make a schedule: nobody would get its results."
            )
        # A call that runs again after a crash gets the same name.
        name = f"{state.id}-{next(it.first_start for it in state.calls.values() if it.stage == 'running')}"
        if name not in state.schedules:
            if len(await self._live()) >= MAX_SCHEDULES:
                raise BadInput(f"You have {MAX_SCHEDULES} schedules, which is the limit. Cancel one first.")
            priced = state.prompting.frozen and state.prompting.frozen.prompt.facts.price
            definition = s.Definition(
                timing=Timing(start=start, every=every, end=end),
                cap=Budget(max_cost=s.MAX_COST) if priced else Budget(max_tokens=s.MAX_TOKENS),
                message=Message(origin="notice", text=f"Your schedule {name} is due. You wrote:\n{prompt}"),
                session=state.id,
                by_agent=True,
                label=label,
            )
            self._journal.decide(ScheduleCreated(name=name))
            self._post(name, s.Add(definition=definition))
        until = f", and repeats until {written(end)}" * bool(every)
        return f"Created the schedule {name}. It first fires at {written(start)}{until}."

    async def describe(self) -> str:
        return (
            "\n".join(f"{name}: {_line(it)}" for name, it in (await self._live()).items()) or "No schedules."
        )

    async def cancel(self, id: str) -> str:
        if id not in (live := await self._live()):
            raise BadInput(
                f"You have no schedule `{one_line(id, 60)}`. You have: {', '.join(live) or 'none'}."
            )
        self._journal.decide(ScheduleForgotten(name=id))
        self._post(id, s.Removed())
        return f"Cancelled {id}."

    def _post(self, name: str, command: s.Command) -> None:
        journal = self._journal
        journal.unsaved.envelopes.append(
            s.COMMANDS.envelope(f"{journal.name}:{journal.seq}", PREFIX + name, command)
        )

    async def _live(self) -> dict[str, s.Schedule]:
        """Forgets those that have run out, or that the user has removed."""
        journal, found = self._journal, {}
        for name in list(journal.state.schedules):
            queued = await journal.store.inbox(PREFIX + name, 0)  # First, so that it is in one or the other.
            schedule = fold(await journal.store.events_from(PREFIX + name, s.SNAPSHOT))
            for _, it in queued:
                if isinstance(command := s.COMMANDS.decode(it.type, it.version, it.body), s.Add):
                    schedule = s.Schedule(definition=command.definition, next=command.definition.timing.start)
            if schedule.definition:
                found[name] = schedule
            else:
                journal.decide(ScheduleForgotten(name=name))
        return found


def _line(schedule: s.Schedule) -> str:
    it = schedule.definition
    assert it and it.message
    when = f"every {it.timing.every:g} s" if it.timing.every else "once"
    coming = (
        "paused" if schedule.paused else f"next at {written(schedule.next)}" if schedule.next else "has fired"
    )
    prompt = one_line(it.message.text.partition("\n")[2], 200)
    return f"{', '.join(filter(None, (it.label, when, coming)))}. {prompt}"
