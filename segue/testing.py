"""Testing agents with no key and no network."""

from orchestrator.client.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
