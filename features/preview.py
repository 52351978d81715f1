"""The preview: a small JPEG of each image, from which all descriptors but model embeddings are computed."""

import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, JpegImagePlugin

from ..media.encoding import encode_image

PREVIEW_AREA = 128 * 128
# An image within these bounds is not resized, and a JPEG can often be decoded directly to such a size.
MIN_PREVIEW_AREA, MAX_PREVIEW_AREA = PREVIEW_AREA * 4 // 5, PREVIEW_AREA * 5 // 4
DECODE_AREA = 4 * PREVIEW_AREA  # for queries, in which a stored image may cover only a part
MAX_PREVIEW_SIDE = 1024
PREVIEW_QUALITY = 70
_PLACEHOLDER_COMMENT = b"eigenlens: placeholder for a lost preview"


@dataclass(frozen=True)
class PreviewRecord:
    """A stored image's `preview` JPEG, and the `width` and `height` of the full, upright image."""

    preview: bytes
    width: int
    height: int


def scale_size_to_area(size: tuple[int, int], area: int) -> tuple[int, int]:
    """Scale the (width, height) `size` to `area` pixels. The aspect ratio is kept, except for extreme strips."""
    scale = math.sqrt(area / (size[0] * size[1]))
    max_side = round(MAX_PREVIEW_SIDE * math.sqrt(area / PREVIEW_AREA))
    width, height = (min(max(round(side * scale), area // max_side), max_side) for side in size)
    return width, height


def make_preview(image: Image.Image) -> bytes:
    """Return the preview JPEG of the RGB `image`."""
    if not MIN_PREVIEW_AREA <= image.width * image.height <= MAX_PREVIEW_AREA or max(image.size) > MAX_PREVIEW_SIDE:
        image = image.resize(scale_size_to_area(image.size, PREVIEW_AREA), Image.Resampling.HAMMING)
    return encode_image(image, "JPEG", quality=PREVIEW_QUALITY, optimize=True)


def open_preview(data: bytes, mode: str = "RGB") -> Image.Image:
    """Decode the preview `data` in `mode`: "RGB", or the faster "L" or "YCbCr"."""
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    image.draft(mode, None)
    image.load()
    return image


def make_placeholder(digest: bytes, size: tuple[int, int]) -> bytes:
    """Return a preview of gray noise, for an image of `size` that has neither a valid preview nor an original.

    The noise is seeded by the image's `digest`, so two placeholders never look like duplicates.
    """
    noise = np.random.default_rng(list(digest)).integers(
        64, 192, scale_size_to_area(size, PREVIEW_AREA)[::-1], np.uint8
    )
    return encode_image(Image.fromarray(noise).convert("RGB"), "JPEG", comment=_PLACEHOLDER_COMMENT)


def is_placeholder(preview: bytes) -> bool:
    """Return whether `preview` came from `make_placeholder`."""
    return _PLACEHOLDER_COMMENT in preview
