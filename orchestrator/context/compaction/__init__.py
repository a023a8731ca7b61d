"""Compaction replaces the older part of a context with a briefing: a summary plus facts extracted by code."""
