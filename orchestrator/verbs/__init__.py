"""This package holds the verbs: one request class, with its handler, for each thing that a user can do."""
