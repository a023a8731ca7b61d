"""The dialect for one machine: a file, with one writer."""
