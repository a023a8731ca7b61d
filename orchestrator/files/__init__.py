"""Manages a session's working directory: checkpoints, rewinds, git worktrees and the sandbox."""
