"""These verbs administer an installation: its engine, its database and its API tokens."""
