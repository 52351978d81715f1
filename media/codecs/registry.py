"""Selection of the decoder for a file by its content."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from PIL import Image, ImageFile, ImageSequence, UnidentifiedImageError

from . import jpeg
from .jpeg_xl import JPEG_XL_SIGNATURES, JpegXlFile
from .png import inflate_text_chunks
from .raw import TIFF_SIGNATURES, RawFile

# An allow-list, as some Pillow plugins run external programs. TGA has no signature, so it comes last.
_PLUGINS = {
    "JPEG": "Jpeg", "PNG": "Png", "GIF": "Gif", "BMP": "Bmp", "DIB": "Bmp", "PPM": "Ppm", "WEBP": "WebP",
    "TIFF": "Tiff", "AVIF": "Avif", "HEIF": None, "JPEG2000": "Jpeg2K", "ICO": "Ico", "PSD": "Psd",
    "QOI": "Qoi", "PCX": "Pcx", "TGA": "Tga",
}  # fmt: skip
_RAW_SIGNATURE = re.compile(rb"FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|FOVb|\0MRM|II\*\0....CR|....ftypcrx |II....HEAP", re.S)
_SUBFILE_TYPE_TAG = 254


def get_unsupported_reason(header: bytes) -> str | None:
    """Return an error message if `header`, a file's first bytes, marks a known unsupported variant; else None."""
    if header.startswith(b"MM\0+"):
        return "big-endian BigTIFF files are not supported; save it as an ordinary or little-endian TIFF"
    return None


def _is_raw_tiff(image: Image.Image) -> bool:
    """DNG, NEF and ARW files open as a TIFF of their thumbnail, with the sensor's data in a sub-image."""
    tags = getattr(image, "tag_v2", {})
    dng_version_tag, sub_ifds_tag, make_tag = 50706, 330, 271
    return dng_version_tag in tags or (sub_ifds_tag in tags and make_tag in tags and tags.get(_SUBFILE_TYPE_TAG) == 1)


def skip_thumbnails(image: Image.Image) -> None:
    """Seek a TIFF `image` to its first page that is not marked as reduced-resolution, if it has one."""
    pages: Iterator[Any] = ImageSequence.Iterator(image)
    if image.format == "TIFF" and all(page.tag_v2.get(_SUBFILE_TYPE_TAG, 0) & 1 for page in pages):
        image.seek(0)


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Parse an image's header, as `Image.open` does, but for the supported formats only and with no pixel limit.

    Args:
        data: The file's bytes.

    Returns:
        The image, with its pixels not yet decoded.

    Raises:
        UnidentifiedImageError: No decoder accepts `data`. A damaged header can raise any other exception too.
    """
    if data.startswith(JPEG_XL_SIGNATURES):
        return JpegXlFile(data)
    if _RAW_SIGNATURE.match(data):
        return RawFile(data)
    try:
        image = _open_with_pillow(inflate_text_chunks(data) if data.startswith(b"\x89PNG") else data)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        if not data.startswith(b"\xff\xd8"):
            raise
        return _open_large_jpeg(data)
    except UnidentifiedImageError:
        with suppress(ValueError):  # some RAW files are TIFF with no image that Pillow knows
            if data.startswith(TIFF_SIGNATURES):
                return RawFile(data)
        raise
    return RawFile(data) if _is_raw_tiff(image) else image


def _open_with_pillow(data: bytes) -> ImageFile.ImageFile:
    for name in _list_candidate_formats(data[:32]):
        factory, accept = Image.OPEN[name]
        if accept is None or ((accept_result := accept(data[:16])) and not isinstance(accept_result, str)):
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # how a plugin declines a file
                return factory(io.BytesIO(data), "")
    raise UnidentifiedImageError


def _open_large_jpeg(data: bytes) -> ImageFile.ImageFile:
    """Open with a header patched to 1 x 1, as Pillow 13.1 applies the host program's pixel limit to JPEG headers."""
    size_offset = next(start for marker, start, _ in jpeg.iter_segments(data) if marker in jpeg.FRAME_MARKERS) + 1
    image = _open_with_pillow(data[:size_offset] + b"\0\1\0\1" + data[size_offset + 4 :])
    height, width = struct.unpack_from(">HH", data, size_offset)
    image.fp, image._size = io.BytesIO(data), (width, height)
    return image


def _list_candidate_formats(header: bytes) -> tuple[str, ...]:
    """Return the formats to try for `header`. JPEG and PNG files do not load the other plugins."""
    if header.startswith(b"\xff\xd8\xff"):
        return _load_plugins(("JPEG",))
    return _load_plugins(("PNG",) if header.startswith(b"\x89PNG") else tuple(_PLUGINS))


@cache
def _load_plugins(formats: tuple[str, ...]) -> tuple[str, ...]:
    for name in formats:
        if plugin := _PLUGINS[name]:
            import_module(f"PIL.{plugin}ImagePlugin")
        else:
            import_module("pillow_heif").register_heif_opener()
    return tuple(name for name in formats if name in Image.OPEN)
