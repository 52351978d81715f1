"""Duplicate groups. `finder` is the entry point, `derivation` decides `copies`, and `exact_copy` decides `exact`."""
