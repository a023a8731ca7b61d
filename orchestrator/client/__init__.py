"""What users can do, apart from how they ask. It reads the database and sends commands to the engine."""
