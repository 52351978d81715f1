"""Local directories as a source. Everything about inodes, links and mounts is here."""
