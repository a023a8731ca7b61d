"""This module provides helpers for testing agents without an API key or a network."""

from orchestrator.client.reruns import assert_rerun
from orchestrator.client.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "assert_rerun", "call"]
