"""One session, purely: its events, commands, state and decisions."""
