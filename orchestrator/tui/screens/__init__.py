"""This package holds the workspace's dialogs and its timeline screen."""
