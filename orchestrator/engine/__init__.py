"""This package is the engine, which schedules sessions on actors and writes the log. It imports no Ray."""
