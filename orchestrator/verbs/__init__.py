"""Each thing that a user can do: request, reply and handler, by topic."""
