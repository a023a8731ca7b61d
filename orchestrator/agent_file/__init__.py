"""Reads and validates agent files, the YAML files that define agents, their models and their tools."""
