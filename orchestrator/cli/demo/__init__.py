"""`segue demo`: a real run on the real engine, with a script in the model's place."""
