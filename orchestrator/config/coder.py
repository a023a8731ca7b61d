"""The built-in coding agent."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.config.load import load_team
from orchestrator.model.team import Team

NAME = "coder"
FILE = Path(__file__).with_name("coder.yaml")


def load(env: Mapping[str, str], models: Sequence[str] = ()) -> Team:
    return load_team(FILE, env=env, models=models)
