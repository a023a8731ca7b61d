"""These verbs list, search and read stored sessions."""
