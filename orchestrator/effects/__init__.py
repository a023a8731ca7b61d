"""What a session does to the world. Each effect commits its intent, acts, and records the outcome."""
