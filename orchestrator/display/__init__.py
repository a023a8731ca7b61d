"""Wording and formatting that the front ends share."""
