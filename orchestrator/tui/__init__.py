"""The terminal workspace. It is only a client: it reads the database and sends commands."""
