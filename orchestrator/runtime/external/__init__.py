"""This package runs an external agent, such as Claude Code or Codex, in place of a model."""
