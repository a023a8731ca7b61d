"""These verbs serve the workspace and the console: tabs, the overview, and what waits for the user."""
