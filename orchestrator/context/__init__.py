"""This package measures, trims, compacts and cleans the context that a model sees. It does no I/O."""
