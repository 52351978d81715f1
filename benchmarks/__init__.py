"""Measurements beside the peers: `python -m benchmarks DATA [NAME...]`."""
