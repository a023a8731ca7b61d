"""Verbs that export sessions and import them."""
