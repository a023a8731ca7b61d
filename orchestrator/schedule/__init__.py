"""Pure: a schedule's times, commands, events and decisions."""
