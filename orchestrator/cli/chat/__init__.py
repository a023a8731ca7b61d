"""This package is the interactive terminal chat. The user can keep typing while the agent works."""
