"""This package defines the data types and interfaces that every layer shares. It does no I/O."""
