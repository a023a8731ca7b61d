"""Segue: an event-sourced orchestrator for long-running AI agents."""
