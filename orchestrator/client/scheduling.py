"""This module holds the `Client` methods for signals, queued messages and schedules."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Literal, get_args

from orchestrator.client import verbs
from orchestrator.client.agents import AgentSource, Output, team_of
from orchestrator.client.base import ClientBase, File
from orchestrator.client.running import read_attachments
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import age
from orchestrator.model.labels import checked

Overlap = Literal["skip", "queue", "replace", "allow"]


class ScheduleMethods(ClientBase):
    def signal(
        self,
        session: str | None,
        name: str,
        payload: str = "",
        *,
        labels: Mapping[str, str] | None = None,
        id: str | None = None,
    ) -> list[str]:
        """Sends a signal to a session or, given None, to all with `labels`. Returns those that got it."""
        if not isinstance(id, str | None):
            raise BadInput("An id is text.")
        if not isinstance(payload, str):
            raise BadInput("A signal's payload is text.", "Use `json.dumps` for other data.")
        verb = verbs.signals.SendSignal(
            id=id, session=session, name=name, payload=payload, labels=checked(labels)
        )
        return self._call(verb).sessions

    def queued(self, session: str) -> "list[verbs.queued_messages.QueuedMessage]":
        """Lists the messages that wait for the session's next safe point, or for their time."""
        return self._call(verbs.queued_messages.ListQueued(session=session))

    def withdraw(self, session: str, message: str | None = None) -> "verbs.queued_messages.QueuedMessage":
        """Takes back the queued message with this id, or else the latest."""
        return self._call(verbs.queued_messages.Withdraw(session=session, message=message))

    def schedule(
        self,
        name: str,
        file: AgentSource[Output] | None = None,
        prompt: str | None = None,
        *,
        cron: str | None = None,
        every: str | float | timedelta | None = None,
        webhook: bool = False,
        tz: str | None = None,
        session: str | None = None,
        overlap: Overlap | None = None,
        max_cost: float | None = None,
        max_tokens: int | None = None,
        secret_env: str | None = None,
        replace: bool = False,
        tasks: File | Mapping[str, str] | Iterable[Mapping[str, object]] | None = None,
        concurrency: int | None = None,
        worktree: bool = False,
        labels: Mapping[str, str] | None = None,
        agent: str | None = None,
        models: Sequence[str] = (),
        cwd: File | None = None,
        yolo: bool = False,
        sandbox: bool | None = None,
        attach: Sequence[File] = (),
        until: str | None = None,
        tries: int | None = None,
        title: str | None = None,
    ) -> "verbs.schedule_status.ScheduleStatus":
        """Adds a schedule that starts a session, starts a batch of `tasks`, or writes to `session`.

        A firing's Python tools run in a program that calls `serve`.
        """
        from orchestrator.client.schedule_requests import work_of
        from orchestrator.config import task_file

        if overlap not in (None, *get_args(Overlap)):
            raise BadInput(f"`overlap` is one of: {', '.join(get_args(Overlap))}.")
        work = work_of(
            None if file is None else team_of(file, self._transport, models),
            prompt,
            session=session,
            tasks=None if tasks is None else task_file.given(tasks),
            concurrency=concurrency,
            worktree=worktree,
            agent=agent,
            cwd=None if cwd is None else Path(cwd),
            yolo=yolo,
            sandbox=sandbox,
            until=until,
            tries=tries,
            attachments=read_attachments(attach),
            title=title,
            labels=checked(labels),
        )
        verb = verbs.scheduling.AddSchedule(
            name=name,
            cron=cron,
            every=age(every),
            tz=verbs.timings.local_zone() if tz is None else tz,
            webhook=webhook,
            secret_env=secret_env,
            overlap=overlap,
            max_cost=max_cost,
            max_tokens=max_tokens,
            replace=replace,
            **work,
        )
        return self._call(verb)

    def schedules(self) -> "list[verbs.schedule_status.ScheduleStatus]":
        """Lists the schedules, without their histories."""
        return self._call(verbs.schedule_status.ListSchedules())

    def show_schedule(self, name: str, *, limit: int | None = 50) -> "verbs.schedule_status.ScheduleStatus":
        """Returns a schedule with its latest `firings`."""
        return self._call(verbs.schedule_status.ReadSchedule(name=name, limit=limit))

    def run_schedule(self, name: str, *, id: str | None = None) -> "verbs.schedule_status.FiringStatus":
        """Fires a schedule now, and does not wait for its work."""
        return self._call(verbs.scheduling.RunSchedule(id=id, name=name))

    def pause_schedule(self, name: str) -> None:
        """Stops a schedule from firing."""
        self._call(verbs.scheduling.PauseSchedule(name=name))

    def resume_schedule(self, name: str, *, use_my_keys: bool = False) -> None:
        """Lets a schedule fire again, from its next time on."""
        self._call(verbs.scheduling.ResumeSchedule(name=name, use_my_keys=use_my_keys))

    def remove_schedule(self, name: str) -> None:
        """Removes a schedule. Its sessions stay."""
        self._call(verbs.scheduling.RemoveSchedule(name=name))
