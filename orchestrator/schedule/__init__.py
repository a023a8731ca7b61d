"""This package holds the state machine of a schedule, and works out its times. It does no I/O."""
