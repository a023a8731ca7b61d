"""Wraps the operating system: child processes, threads, locks and Segue's state directory."""
