"""Confining a session's tools to its directory."""
