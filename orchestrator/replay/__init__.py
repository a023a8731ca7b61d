"""Reading the log back: rebuild, verify, diff and search."""
