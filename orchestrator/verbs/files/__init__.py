"""Verbs that show or undo what a session did to files."""
