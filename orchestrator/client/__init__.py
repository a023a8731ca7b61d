"""The verbs as Python methods."""
