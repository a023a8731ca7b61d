"""This package holds the statistics of experiments, as pure functions."""
