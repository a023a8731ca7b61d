"""The event store keeps event streams, command inboxes, blobs and budgets in SQLite or PostgreSQL.

It knows nothing about agents.
"""
