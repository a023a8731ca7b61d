"""Tabs and their undo, purely."""
