"""This package runs the engine on Ray. It is the only one that imports Ray."""
