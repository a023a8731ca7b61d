"""Turns an experiment's agents, tasks and checks into plans for trials. It starts none of them."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from eventstore.codec import pack
from orchestrator.batch import events as e
from orchestrator.config.keys import Keys
from orchestrator.files import worktree
from orchestrator.files.sandbox.confinement import require_confinable
from orchestrator.model.binding import Binding
from orchestrator.model.changes import is_under
from orchestrator.model.errors import SegueError
from orchestrator.model.team import AgentConfig, Team
from orchestrator.session.events import Setup
from orchestrator.session.listing import uses_directory
from orchestrator.system.git_root import git_root
from orchestrator.verbs.experiments import estimates
from orchestrator.verbs.experiments.graders import Check, check_for
from orchestrator.verbs.experiments.options import Experiment
from orchestrator.verbs.keys import for_agent


class Plan(NamedTuple):
    """One trial, and how it is graded."""

    name: str
    """The name that reports give its task."""
    variant: str
    repeat: int
    task: e.Task
    check: Check | None = None
    estimate: estimates.Estimate = estimates.Estimate()
    stored: e.Task | None = None
    """The task as the batch gets it."""


def digest(*parts: object) -> str:
    return hashlib.sha256(pack(parts)).hexdigest()[:12]


class Planner:
    def __init__(
        self, options: Experiment, env: Mapping[str, str], batch: str, warn: Callable[[str], None]
    ) -> None:
        self._options, self._env, self._batch, self._warn = options, env, batch, warn
        self.variants: dict[str, e.Variant] = {}
        self._checks: dict[Check, Check] = {}
        self._has_history = cache(self._history_is_clean)

    def variant(self, team: Team, agent: str, binding: Binding | None = None) -> str:
        """Adds an agent, without what would act outside the trial. Returns its key."""
        live = self._options.live
        require_confinable(choice.model for each in team.agents.values() for choice in each.choices)

        def tamed(each: AgentConfig) -> AgentConfig:
            # A hook runs outside the sandbox. One that guards a live tool is the smaller risk.
            hooks = [it for it in each.hooks if "hooks" in live or (live and it.event == "pre_tool_use")]
            if len(hooks) < len(each.hooks):
                self._warn("Trials run without the agent's hooks, unless `hooks` is named as live.")
            output = each.output and each.output.model_copy(update={} if binding else {"by_program": False})
            return each.model_copy(update={"hooks": tuple(hooks), "output": output})

        hosts = team.network_allowlist if "network" in live else ()
        agents = {name: tamed(each) for name, each in team.agents.items()}
        team = team.model_copy(update={"agents": agents, "network_allowlist": hosts, "writable_paths": ()})
        key = digest(team.definition.model_dump_json(exclude={"path"}), agent, self._options.sandbox)
        self.variants[key] = e.Variant(
            team=team,
            agent=agent,
            sandbox=self._options.sandbox and uses_files(team),
            fingerprint=for_agent(self._env, team, agent),
            binding=binding and binding.model_copy(update={"turn": self._batch, "caller": {}}),
        )
        return key

    def agent(self, key: str) -> AgentConfig:
        return self.variants[key].team.agents[self.variants[key].agent]

    def scrub(self, text: str, directory: str) -> str:
        for variant in self.variants.values():  # Each agent file may name keys of its own.
            text = Keys(variant.team, self._env, folders=[directory]).scrub(text)
        return text

    def check(self, command: str | None, origin: str, said: str) -> Check | None:
        if not (command := command or self._options.check):
            return None
        graders = [os.path.realpath(it) for it in self._options.graders]
        found = check_for(command, origin, said, graders, self._options.editable)
        return self._checks.setdefault(found, found)  # So that its files are read only once.

    def plans(self, first: Plan, repeats: range, also_hidden: Sequence[str] = ()) -> list[Plan]:
        """Returns a trial for each repeat. Their ids hold all that decides a trial, except its grader."""
        task, trial = first.task, first.task.trial
        assert trial
        if not uses_files(self.variants[task.variant].team):
            trial = trial.model_copy(update={"files": trial.files.without_files})
        trial = trial.model_copy(update={"live": tuple(sorted(self._options.live))})
        mark = digest(
            task.variant, task.prompt, task.timeout or self._options.timeout, trial.model_dump_json()
        )
        hidden = tuple(sorted({*also_hidden, *(first.check.hidden if first.check else ())}))
        if trial.files.commit:
            clean = self._has_history(trial.files.origin, hidden)
            trial = trial.model_copy(update={"hidden": hidden, "history": clean})
        # The graders stay with the verb, so that a change of one is no change of the task.
        bare = {"trial": trial, "check": None, "expected": None, "rubric": None, "cwd": None}
        ids = {n: f"{first.name}/{first.variant}/{n}#{mark[:6]}" for n in repeats}
        return [
            first._replace(
                repeat=n,
                task=task.model_copy(update={"id": id}),
                stored=task.model_copy(update=bare | {"id": id}),
            )
            for n, id in ids.items()
        ]

    def _history_is_clean(self, origin: str, hidden: tuple[str, ...]) -> bool:
        top = str(git_root(Path(origin)) or origin)
        if not (inside := [it for it in hidden if is_under(it, top)]):
            return True
        with suppress(SegueError):
            return not any(
                asyncio.run(worktree.git(Path(origin), self._env, *question, "--", *inside))
                for question in (("ls-files",), ("log", "--all", "-1", "--format=%H"))
            )
        return False


def uses_files(team: Team) -> bool:
    return any(uses_directory(Setup(title="", cwd="", team=team, agent=name)) for name in team.agents)
