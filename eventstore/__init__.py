"""Streams, inbox, blobs and migrations on SQLite. Knows nothing of agents."""
