"""Everything that only reads or computes."""
