"""Feature extraction: one module for each extractor, and `inference` for running pretrained models."""
