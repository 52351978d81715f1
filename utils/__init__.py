"""Small, general helpers: paths, files, arrays, text, threads and worker processes."""
