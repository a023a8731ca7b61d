"""The tools that need no definition in an agent file."""

CORE_TOOLSETS = {
    "user_prompt": ("user_prompt",),
    "background_agents": (
        *("run_background_agent", "list_background_agents", "view_background_agent"),
        *("stop_background_agent", "wait_background_agents"),
    ),
}
CORE_TOOLS = frozenset(["transfer_task", "handoff", "recall"]).union(*CORE_TOOLSETS.values())
"""The runner offers and runs these itself, so no toolset may take their names."""
