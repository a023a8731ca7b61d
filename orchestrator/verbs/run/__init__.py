"""These verbs start agents, send them messages, answer them and wait for them."""
