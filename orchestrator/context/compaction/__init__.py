"""Replaces the older part of a view with a briefing: plan, summarise, finish."""

from orchestrator.context.compaction.records import CannotShrink, Job, Plan

__all__ = ["CannotShrink", "Job", "Plan"]
