"""The built-in coding agent."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.config.load import load_team
from orchestrator.config.services import BUILT_IN
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team

NAME = "coder"
FILE = Path(__file__).with_name("coder.yaml")


def load(env: Mapping[str, str], models: Sequence[str] = ()) -> Team:
    keys = [service.token_key for service in BUILT_IN.values() if service.auto_model and service.token_key]
    if not (models or any(env.get(key, "").strip() for key in keys)):
        raise BadInput(
            "The coding agent needs a model.",
            f"Set one of {', '.join(keys)}, or run `segue run coder --model PROVIDER/NAME`.",
        )
    return load_team(FILE, env=env, models=models)
