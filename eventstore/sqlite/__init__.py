"""The store in one SQLite file, with a search index beside it. All of its SQL is in this folder."""
