"""Reads settings, task files and YAML, and knows the model providers and which values are secret."""
