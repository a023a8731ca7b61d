"""Streams, inboxes, blobs and budgets behind `Reader` and `Writer`. Knows nothing of agents."""
