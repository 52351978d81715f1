"""File formats and metadata encodings: one module for each, and `registry` to open a file by its content."""
