"""This package is the console in the browser. Its pages are rendered on the server, and only call verbs."""
