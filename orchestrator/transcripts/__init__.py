"""This package imports other agents' transcripts, and exports sessions for people and other agents."""
