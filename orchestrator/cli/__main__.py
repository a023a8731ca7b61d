"""This module runs the `segue` command line for `python -m orchestrator.cli`."""

from orchestrator.cli import main

main()
