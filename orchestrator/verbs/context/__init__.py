"""These verbs measure a session's context, compact it, or copy it to another session."""
