"""Who runs what: the pool, its supervision, group commit and pacing. No Ray."""
