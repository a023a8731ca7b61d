"""Implements the toolsets that agents can use, and the permission rules and hooks around their calls."""
