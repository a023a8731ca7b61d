"""This package holds the state machine of the user's tabs. It does no I/O."""
