"""The run loop, and what a session does to the world."""
