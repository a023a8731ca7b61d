"""Testing agents with no key and no network."""

from orchestrator.client.reruns import assert_rerun
from orchestrator.client.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "assert_rerun", "call"]
