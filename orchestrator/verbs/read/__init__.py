"""Verbs that list, search and read stored sessions."""
