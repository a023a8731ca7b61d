"""This package is the implementation of Segue. Nothing in it is public: programs import `segue`."""
