"""The parts of an image file that its decoded pixels do not account for."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import jpeg, png
from .isobmff import split_isobmff
from .tiff import parse_tiff

TRAILER, UNREFERENCED = "trailer", "unreferenced"
_JPEG_PIXEL_MARKERS = frozenset({*range(0xC0, 0xD0), 0xDA, 0xDB, 0xDC, 0xDD}) - {0xC8}
_PNG_PIXEL_CHUNKS = frozenset({b"IHDR", b"IDAT", b"IEND", b"fcTL", b"fdAT"})
_WEBP_PIXEL_CHUNKS = frozenset({"VP8 ", "VP8L", "VP8X", "ALPH"})
_WEBP_FRAME_HEADER_SIZE = 16
# The size, compression and layout of the samples. What the samples mean, such as a color map, is a segment.
TIFF_LAYOUT_TAGS = frozenset({256, 257, 259, 266, 273, 278, 279, 284, 292, 293, 317, 322, 323, 324, 325, 347})
_GIF_EXTENSION, _GIF_IMAGE, _GIF_GRAPHIC_CONTROL = 0x21, 0x2C, 0xF9


class FileSegment(NamedTuple):
    """A part of a file: its `kind`, such as "JPEG E1", "PNG tEXt" or "trailer", and its stored bytes."""

    kind: str
    content: bytes


def split_segments(data: bytes, format_name: str | None) -> list[FileSegment] | None:
    """List every part of a file other than its coded pixels, including the parts of unknown purpose.

    The coded images of a HEIF or AVIF file are listed too, as no decoder here returns all of them at full depth.

    Args:
        data: The file.
        format_name: Pillow's name for its format.

    Returns:
        The segments in file order, or None if the format is unsupported or the structure is damaged.
    """
    if (splitter := _SPLITTERS.get(format_name or "")) is None:
        return None
    try:
        return [FileSegment(kind, content) for kind, content in splitter(data) if content or kind != TRAILER]
    except (ValueError, IndexError, struct.error):
        return None


def _split_jpeg(data: bytes) -> Iterator[tuple[str, bytes]]:
    previous_marker, previous_end = 0, 2
    for marker, start, end in jpeg.iter_segments(data):
        if previous_marker != jpeg.SCAN_MARKER and (gap := data[previous_end : start - 4].rstrip(b"\xff")):
            yield UNREFERENCED, gap
        if marker == jpeg.END_MARKER:
            yield TRAILER, data[end:]
        elif marker not in _JPEG_PIXEL_MARKERS:
            yield f"JPEG {marker:02X}", data[start:end]
        previous_marker, previous_end = marker, end


def _split_png(data: bytes) -> Iterator[tuple[str, bytes]]:
    end = png.SIGNATURE_SIZE
    for chunk_type, start, end in png.iter_chunks(data):
        if chunk_type not in _PNG_PIXEL_CHUNKS or (chunk_type == b"IEND" and end - start > 12):
            yield f"PNG {chunk_type.decode('latin-1')}", data[start + 8 : end - 4]
    yield TRAILER, data[end:]


def _split_webp(data: bytes) -> Iterator[tuple[str, bytes]]:
    end = 8 + int.from_bytes(data[4:8], "little")
    for kind, content in _split_riff_chunks(data[12:end]):
        if kind == "WEBP ANMF":
            yield from _split_riff_chunks(content[_WEBP_FRAME_HEADER_SIZE:])
        else:
            yield kind, content
    yield TRAILER, data[end:]


def _split_riff_chunks(data: bytes) -> Iterator[tuple[str, bytes]]:
    offset = 0
    while offset < len(data):
        raw_type, size = struct.unpack_from("<4sI", data, offset)
        if (chunk_type := raw_type.decode("latin-1")) not in _WEBP_PIXEL_CHUNKS:
            yield f"WEBP {chunk_type}", data[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2


def _split_gif(data: bytes) -> Iterator[tuple[str, bytes]]:
    offset = 13

    def read_palette(flags: int) -> Iterator[tuple[str, bytes]]:
        nonlocal offset
        if flags & 0x80:
            start, offset = offset, offset + (6 << (flags & 7))
            yield "GIF palette", data[start:offset]

    def read_sub_blocks() -> bytes:
        nonlocal offset
        blocks = []
        while size := data[offset]:
            blocks.append(data[offset + 1 : offset + 1 + size])
            offset += size + 1
        offset += 1
        return b"".join(blocks)

    if data[12]:
        yield "GIF aspect ratio", data[12:13]
    yield from read_palette(data[10])
    while data[offset] in (_GIF_EXTENSION, _GIF_IMAGE):
        if data[offset] == _GIF_IMAGE:
            offset += 10
            yield from read_palette(data[offset - 1])
            offset += 1  # the minimum LZW code size
            read_sub_blocks()
        else:
            label, offset = data[offset + 1], offset + 2
            content = read_sub_blocks()
            if label != _GIF_GRAPHIC_CONTROL:
                yield f"GIF {label:02X}", content
    yield TRAILER, data[offset:].removeprefix(b";")


def _split_tiff(data: bytes) -> Iterator[tuple[str, bytes]]:
    structure = parse_tiff(data)
    for page, directory, tag, field_type, byte_order, value in structure.entries:
        if directory != "Image" or tag not in TIFF_LAYOUT_TAGS:
            yield f"TIFF {page} {directory} {tag} {byte_order}{field_type}", value
    yield from ((UNREFERENCED, gap) for gap in structure.unreferenced)


_SPLITTERS: dict[str, Callable[[bytes], Iterator[tuple[str, bytes]]]] = {
    "JPEG": _split_jpeg,
    "MPO": _split_jpeg,
    "PNG": _split_png,
    "WEBP": _split_webp,
    "GIF": _split_gif,
    "TIFF": _split_tiff,
    "HEIF": split_isobmff,
    "AVIF": split_isobmff,
}
