"""This package is the Python API: `Client`, agents defined in code, and helpers that front ends share."""
