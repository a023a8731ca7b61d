"""This package holds the run loop and a session's effects, such as model requests and tool calls."""
