"""This package is the event store's PostgreSQL back end, which allows several engines to write."""
