"""Limits on the size of an image."""

import warnings

MAX_PIXELS = 300_000_000
MAX_BYTES = 1_000_000_000


def configure_pillow() -> None:
    """Raise Pillow's pixel limit to `MAX_PIXELS` and silence its warnings. Never call it in a host program."""
    from PIL import Image

    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is checked instead
    warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # warnings about damaged metadata
