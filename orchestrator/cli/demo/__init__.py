"""This package is `segue demo`, which runs the real engine against a scripted model."""
