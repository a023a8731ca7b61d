"""A batch on a three-node Ray cluster, while things are killed. Run it with `python -m benchmarks.chaos`."""
