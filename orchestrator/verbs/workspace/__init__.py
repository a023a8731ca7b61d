"""Verbs behind the terminal workspace: its tabs and its overview of all sessions."""
