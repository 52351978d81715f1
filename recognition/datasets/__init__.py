"""Loaders for classification and detection datasets, with one module per annotation format."""
