"""These verbs serve the terminal workspace: its tabs and its overview of all sessions."""
