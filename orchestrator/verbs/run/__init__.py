"""Verbs that start agents, send them messages, answer them and wait for them."""
