"""This package is the full-screen terminal workspace (`segue ui`). It is only a client of the verbs."""
