"""This package holds the Textual widgets that the workspace's screens are built from."""
