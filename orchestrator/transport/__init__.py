"""Carries a verb and its reply, and finds or starts the engine."""
