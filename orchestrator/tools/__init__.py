"""One module per toolset, and the rules that say which calls may run."""
