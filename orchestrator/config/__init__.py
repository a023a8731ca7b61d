"""Agent files and user settings, validated and resolved."""
