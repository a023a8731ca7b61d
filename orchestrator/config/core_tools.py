"""Names the tools that the session runner provides itself, such as `transfer_task` and `recall`."""

CORE_TOOLSETS = {
    "user_prompt": ("user_prompt",),
    "background_agents": (
        *("run_background_agent", "list_background_agents", "view_background_agent"),
        *("stop_background_agent", "wait_background_agents"),
    ),
    "wait": ("wait_for",),
}
CORE_TOOLS = frozenset(["transfer_task", "handoff", "recall"]).union(*CORE_TOOLSETS.values()) - {"wait_for"}
"""No toolset may use these names. `wait_for` is a common one, so only an agent with `wait` gives it up."""
