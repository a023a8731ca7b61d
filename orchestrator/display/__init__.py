"""This package holds the formatting that the command line, the workspace and the servers share."""
