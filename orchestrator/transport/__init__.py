"""This package gets a verb to its handler, in this process or on a server, and connects to the engine."""
