"""The terminal workspace. It is only a client: whatever it shows or does is a verb."""
