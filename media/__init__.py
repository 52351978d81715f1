"""Decoding of images and video to upright sRGB pixels, and parsing of their metadata."""
