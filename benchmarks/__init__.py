"""Measurements that anyone can repeat. Each module runs with `python -m`."""
