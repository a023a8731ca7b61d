"""`Reader` and `Writer` as one body of SQL, over any `Database`."""
