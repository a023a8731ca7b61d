"""Takes examples/shop.py through a rolling deploy, with kills, and audits every call."""
