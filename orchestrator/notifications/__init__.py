"""Tells the user what happened, as a projection of the log."""
