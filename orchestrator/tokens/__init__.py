"""This package holds the state machine of the access tokens for `segue serve`. It does no I/O."""
