"""This package is the pure logic of a session: its commands, events, state and decisions. It does no I/O."""
