"""This package is the event store's SQLite back end: one file on one machine, with one writer."""
