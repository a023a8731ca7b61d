"""This module describes a model's context window, and when compaction starts, in one sentence."""


def window_line(window: int | None, source: str, automatic: str, trigger: int | None) -> str:
    if not window:
        return "The window is unknown. Set provider_opts.context_size on the model."
    when = {"on": f"starts at {trigger or 0:,}", "off": "is off", "external": "is the agent's own"}[automatic]
    return f"Window: {window:,} ({source}). Automatic compaction {when}."
