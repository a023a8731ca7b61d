"""The dialect for a cluster: a PostgreSQL server, with any number of writers."""
