"""Image decoding, shared by indexing and queries."""

import math
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from ..errors import ImageError, ImageTooLargeError
from ..utils.image_limits import MAX_BYTES, MAX_PIXELS
from . import color
from .boxes import Box, clip_box
from .codecs import jpeg, png, registry
from .codecs.exif import ORIENTATION_TRANSPOSES, read_orientation


class PixelBudget:
    """Limits the pixels that the threads of one process decode at a time to `max_pixels`."""

    def __init__(self, max_pixels: int) -> None:
        self._free_pixels = self._total_pixels = max_pixels
        self._condition = threading.Condition()

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        """Block until `pixel_count` pixels are free, and hold them. A count above the budget takes all of it."""
        pixel_count = min(pixel_count, self._total_pixels)
        with self._condition:
            self._condition.wait_for(lambda: self._free_pixels >= pixel_count)
            self._free_pixels -= pixel_count
        try:
            yield
        finally:
            with self._condition:
                self._free_pixels += pixel_count
                self._condition.notify_all()


ImageLike = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]

_MAX_DC_ONLY_SCALE = 1 / 16  # a JPEG's chroma blocks are up to 16 pixels wide
_PIXEL_BUDGET = PixelBudget(MAX_PIXELS)


@dataclass(frozen=True)
class DecodedImage:
    """Upright sRGB pixels in `image`, possibly downscaled or cropped, and the whole upright `width` and `height`."""

    image: Image.Image
    width: int
    height: int


def decode_image(source: ImageLike, *, area: int | None = None, box: Box | None = None) -> DecodedImage:
    """Decode an image as a viewer displays it: upright, in sRGB and without alpha.

    Args:
        source: A path, a file's bytes, a binary file, a Pillow image, or a (height, width[, channels]) array.
        area: If given, the result may be downscaled, to no fewer pixels than this.
        box: If given, the region to return, in pixels of the full-size upright image.

    Returns:
        The pixels, and the size of the whole image.

    Raises:
        ImageError: `source` is unreadable, damaged or unsupported, or `box` lies outside it.
        ImageTooLargeError: `source` exceeds `MAX_BYTES` or `MAX_PIXELS`.
    """
    if isinstance(source, np.ndarray):
        source = color.array_to_image(source, strict=True)
    with translate_decoder_errors():
        if isinstance(source, Image.Image):
            _check_pixel_count(source)
            return _render_image(source, source.size, area, box)
        return _decode_bytes(read_image_bytes(source), area, box)


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert every exception of the enclosed block, except `MemoryError`, into an `ImageError`."""
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a supported format, or damaged at its start") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        limit = f"{Image.MAX_IMAGE_PIXELS:,} pixels, which PIL.Image.MAX_IMAGE_PIXELS sets"
        raise ImageTooLargeError(f"the image exceeds the limit of {limit}") from error
    except Exception as error:  # decoders raise nearly every exception type
        raise ImageError(f"the image is damaged or cannot be decoded: {error}") from error


def read_image_bytes(source: str | os.PathLike[str] | bytes | IO[bytes]) -> bytes:
    """Read an image file.

    Args:
        source: A path, bytes, or a binary file, which is read from its start if it is seekable.

    Returns:
        The file's bytes.

    Raises:
        ImageError: `source` is unreadable or of another type, or names a pipe or device, which is never opened.
        ImageTooLargeError: `source` exceeds `MAX_BYTES`.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ImageError("not a regular file")
            _check_byte_count(status.st_size)
            return path.read_bytes()
        except OSError as error:
            raise ImageError(f"cannot be read: {error.strerror}") from error
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    elif hasattr(source, "read"):
        if source.seekable():
            _check_byte_count(source.seek(0, os.SEEK_END))
            source.seek(0)
        data = source.read()
    else:
        raise ImageError(f"an image is a path, bytes, a file, a PIL image or an array, not {type(source)}")
    _check_byte_count(len(data))
    return data


def _check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ImageTooLargeError(f"the file exceeds the limit of {MAX_BYTES // 10**9} GB")


def _check_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ImageTooLargeError(
            f"{image.width} x {image.height} exceeds the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    if not image.width * image.height:
        raise ImageError("the image has no pixels")


def _decode_bytes(data: bytes, area: int | None, box: Box | None) -> DecodedImage:
    if not data:
        raise ImageError("the file is empty")
    header = data[:32]
    if reason := registry.get_unsupported_reason(header):
        raise ImageError(reason)
    lacks_end_marker = header.startswith(b"\xff\xd8") and not data.endswith(b"\xff\xd9")
    image: Image.Image = registry.open_image(data + b"\xff\xd9" if lacks_end_marker else data)
    registry.skip_thumbnails(image)
    _check_pixel_count(image)
    full_size = image.size
    if area and image.format != "HEIF":  # its draft is the thumbnail, which may have other content
        scale = math.sqrt(area / _compute_region_area(full_size, box))
        if scale < _MAX_DC_ONLY_SCALE and image.info.get("progressive") and (dc_only_data := jpeg.strip_ac_scans(data)):
            image, lacks_end_marker = registry.open_image(dc_only_data), False
        image.draft(None, (math.ceil(full_size[0] * scale), math.ceil(full_size[1] * scale)))
    buffer_size = full_size if image.info.get("progressive") else image.size
    with _PIXEL_BUDGET.reserve_pixels(buffer_size[0] * buffer_size[1]):
        image = png.decode_with_spng(image, data) if image.format == "PNG" else image
        image.load()
        if lacks_end_marker and _ends_in_gray_fill(image) and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
            raise ImageError("the file is truncated")
        decoded = _render_image(image, image.size if image.format in ("TIFF", "JXL") else full_size, area, box)
        del image  # free the full-size pixels before releasing the budget
        return decoded


def _ends_in_gray_fill(image: Image.Image) -> bool:
    """Return whether the last pixel is the mid-gray with which libjpeg fills missing data."""
    last_pixel = np.ravel(np.asarray(image.getpixel((image.width - 1, image.height - 1))))
    return bool(np.isin(last_pixel, (127, 128)).all())


def _compute_region_area(full_size: tuple[int, int], box: Box | None) -> float:
    if box is None or len(box) != 4:
        return full_size[0] * full_size[1]
    return min(full_size[0] * full_size[1], max(1.0, float(box[2] - box[0]) * float(box[3] - box[1])))


def _render_image(image: Image.Image, full_size: tuple[int, int], area: int | None, box: Box | None) -> DecodedImage:
    image.load()
    transpose, profile = ORIENTATION_TRANSPOSES.get(read_orientation(image)), image.info.get("icc_profile")
    tone_map = color.select_tone_map(image.info)
    image = color.convert_to_resizable_mode(image)
    if area:
        area_ratio = (
            image.width * image.height / (full_size[0] * full_size[1]) * _compute_region_area(full_size, box) / area
        )
        if (factor := int(math.sqrt(area_ratio) / 2)) > 1:
            size = max(round(image.width / factor), 1), max(round(image.height / factor), 1)
            image = image.resize(size, Image.Resampling.BOX, reducing_gap=1.0)
    width, height = full_size
    if transpose is not None:
        image = image.transpose(transpose)
        if transpose not in (ORIENTATION_TRANSPOSES[2], ORIENTATION_TRANSPOSES[3], ORIENTATION_TRANSPOSES[4]):
            width, height = height, width
    if box is not None:
        scales = (image.width / width, image.height / height) * 2
        left, top, right, bottom = (
            int(edge * scale) for edge, scale in zip(clip_box(box, width, height), scales, strict=True)
        )
        image = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    if tone_map and image.mode in ("RGB", "RGBA"):
        image, profile = image.filter(tone_map), None
    image = color.convert_to_srgb(image, profile)
    return DecodedImage(_strip_metadata(image), width, height)


def _strip_metadata(image: Image.Image) -> Image.Image:
    """Drop `image.info`, so that no orientation or profile is applied twice and no comment is saved."""
    if image.info or type(image) is not Image.Image:
        image = image.copy()
        image.info = {}
    return image
