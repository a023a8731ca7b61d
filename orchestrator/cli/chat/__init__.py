"""A conversation on the terminal. The keyboard stays live while the session works."""
