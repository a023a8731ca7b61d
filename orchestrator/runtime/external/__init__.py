"""A whole agent, such as Claude Code, in the place of a model."""
