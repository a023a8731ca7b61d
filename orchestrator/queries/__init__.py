"""Reading the log back: listing, replay, diff, why, search and cost."""
