"""Generating the training pairs of the verification classifier, and training it."""
