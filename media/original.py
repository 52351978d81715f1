"""The original of an image: read once, and decoded at any size."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from ..errors import ImageError
from ..utils.file_status import is_cloud_only
from .boxes import Box, clip_box
from .image import DecodedImage, ImageLike, decode_image, read_image_bytes
from .metadata import read_capture_time


class OriginalImage:
    """Holds a file's bytes, or pixels that were passed directly, in `content`.

    Args:
        image: Anything that `decode_image` accepts.

    Raises:
        ImageError: `image` cannot be read.
    """

    def __init__(self, image: ImageLike) -> None:
        self.content = image if isinstance(image, Image.Image | np.ndarray) else read_image_bytes(image)

    @classmethod
    def find_by_digest(cls, paths: Iterable[str], digest: bytes) -> Self | None:
        """Read the first of `paths` whose content has this `digest`, or return None. Cloud-only files are skipped."""
        for path in paths:
            with suppress(ImageError, OSError):
                if not is_cloud_only(os.stat(path)) and (original := cls(path)).digest == digest:
                    return original
        return None

    @cached_property
    def digest(self) -> bytes:
        """The content hash of the file's bytes, or of the pixels with their shape and dtype."""
        if isinstance(pixels := self.content, bytes):
            return compute_digest(pixels)
        if isinstance(pixels, Image.Image) and pixels.mode not in ("L", "RGB", "RGBA"):
            pixels = decode_image(pixels).image
        array = np.ascontiguousarray(pixels)
        return compute_digest(f"{array.shape} {array.dtype}".encode() + compute_digest(array.data.cast("B")))

    @cached_property
    def capture_time(self) -> str | None:
        """The result of `read_capture_time`, or None for pixels that were passed directly."""
        return read_capture_time(self.content) if isinstance(self.content, bytes) else None

    def decode_pixels(self, area: int | None = None, box: Box | None = None) -> DecodedImage:
        """Return `decode_image` of the content with this `area` and `box`. Raises `ImageError` as it does."""
        return decode_image(self.content, area=area, box=box)


class ProxyImage(OriginalImage):
    """The stored, possibly downscaled substitute for an original that has no file.

    Args:
        data: The encoded substitute.
        digest: The content hash of the original.
        original_size: The (width, height) of the original.
    """

    def __init__(self, data: bytes, digest: bytes, original_size: tuple[int, int]) -> None:
        super().__init__(data)
        self.digest, self._original_size = digest, original_size

    def decode_pixels(self, area: int | None = None, box: Box | None = None) -> DecodedImage:
        """Decode the substitute for this `area`. `box` and the returned size are in pixels of the original."""
        if box is not None:
            proxy = super().decode_pixels(1)
            scales = np.tile(np.divide((proxy.width, proxy.height), self._original_size), 2)
            left, top, right, bottom = (scales * clip_box(box, *self._original_size)).tolist()
            box = min(left, right - 1), min(top, bottom - 1), max(right, left + 1), max(bottom, top + 1)
        return DecodedImage(super().decode_pixels(area, box).image, *self._original_size)


def compute_digest(data: bytes | memoryview) -> bytes:
    """Return the content hash of `data`: 128 bits of SHA-256, which most processors compute in hardware."""
    return hashlib.sha256(data).digest()[:16]
