"""These verbs show or undo what a session did to files."""
