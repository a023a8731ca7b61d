"""This package holds the state machine of a batch, which runs many tasks as sessions. It does no I/O."""
