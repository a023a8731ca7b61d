"""A session's working directory: worktrees, checkpoints and the sandbox."""
