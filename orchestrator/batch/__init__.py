"""Many tasks run as one job. Pure: the task file, the events, and what each command does."""
