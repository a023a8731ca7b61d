"""Who may call a server. Pure logic."""
