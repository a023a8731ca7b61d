"""Reads the settings that several toolsets share."""

from orchestrator.config.values import Value


def read_variables(value: Value) -> dict[str, str]:
    """Environment variables or HTTP headers."""
    return {name: entry.template() for name, entry in value.entries().items()}
