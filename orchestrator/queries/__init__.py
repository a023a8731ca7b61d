"""Answers questions from the event log: listing, replay, diff, why, search and cost."""
