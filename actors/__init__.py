"""Everything that is a Ray process."""
