"""The chunks of a PNG file, and workarounds for the files that Pillow decodes slowly or rejects."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

SIGNATURE_SIZE = 8
MAX_TEXT_BYTES = 60_000_000  # of all text chunks, decompressed; just below Pillow's limit on uncompressed text
_MIN_SPNG_PIXELS = 250_000
_FINAL_CHUNK_TYPES = [b"IDAT", b"IEND"]  # of a file with no metadata after its pixels
# Groups: the keyword, the fields that mark the text as compressed, and the language fields.
_TEXT_HEADERS = {
    b"tEXt": re.compile(rb"([^\0]*)\0?()()"),
    b"zTXt": re.compile(rb"([^\0]*)\0(\0)()"),
    b"iTXt": re.compile(rb"([^\0]*)\0(?:(\x01\0)|\0.)([^\0]*\0[^\0]*\0)", re.S),
}


class TextChunk(NamedTuple):
    """A text chunk's `keyword`, NUL-terminated `language_fields` (iTXt only) and decompressed `text`."""

    keyword: bytes
    language_fields: bytes
    text: bytes
    is_compressed: bool


def parse_text_chunk(chunk_type: bytes, content: bytes, max_bytes: int) -> TextChunk:
    """Parse and decompress a text chunk.

    Args:
        chunk_type: b"tEXt", b"zTXt" or b"iTXt".
        content: The chunk's data, without length, type and checksum.
        max_bytes: The limit on the decompressed text.

    Returns:
        The chunk's fields.

    Raises:
        ValueError: The chunk is damaged.
        OverflowError: The text is longer than `max_bytes`.
    """
    if not (header := _TEXT_HEADERS[chunk_type].match(content)):
        raise ValueError(f"the {chunk_type.decode()} chunk has an invalid header")
    text = content[header.end() :]
    if header[2]:
        try:
            text = zlib.decompressobj().decompress(text, max(max_bytes, 0) + 1)
        except zlib.error as error:
            raise ValueError(f"the {chunk_type.decode()} chunk cannot be decompressed: {error}") from error
    if len(text) > max_bytes:
        raise OverflowError(f"the text is longer than max_bytes={max_bytes}")
    return TextChunk(header[1], header[3], text, bool(header[2]))


def inflate_text_chunks(data: bytes) -> bytes:
    """Return the PNG file `data` with its text decompressed, as Pillow rejects compressed text above 1 MB.

    A chunk that is damaged, or comes after `MAX_TEXT_BYTES` of text, is left as it is.
    """
    parts, copied_end, remaining_bytes = [], 0, MAX_TEXT_BYTES
    for chunk_type, start, end in iter_chunks(data):
        if chunk_type not in (b"zTXt", b"iTXt"):
            continue
        try:
            keyword, language_fields, text, is_compressed = parse_text_chunk(
                chunk_type, data[start + 8 : end - 4], remaining_bytes
            )
        except ValueError:
            continue
        except OverflowError:
            break
        if is_compressed:
            remaining_bytes -= len(text)
            header = b"tEXt%b\0" % keyword if chunk_type == b"zTXt" else b"iTXt%b\0\0\0%b" % (keyword, language_fields)
            chunk = header + text
            parts += [data[copied_end:start], (len(chunk) - 4).to_bytes(4), chunk, zlib.crc32(chunk).to_bytes(4)]
            copied_end = end
    return b"".join([*parts, data[copied_end:]]) if parts else data


def decode_with_spng(image: Image.Image, data: bytes) -> Image.Image:
    """Return the file `data` decoded by the faster libspng if it is large 8-bit RGB(A), or else its opened `image`."""
    is_supported = (
        image.mode in ("RGB", "RGBA") and data[24] == 8 and not {"transparency", "interlace"} & image.info.keys()
    )
    if (
        is_supported
        and image.width * image.height > _MIN_SPNG_PIXELS
        and [chunk_type for chunk_type, _, _ in iter_chunks(data)][-2:] == _FINAL_CHUNK_TYPES
    ):
        import imagecodecs

        with suppress(imagecodecs.SpngError):
            result = Image.fromarray(imagecodecs.spng_decode(data))
            result.info = image.info
            return result
    return image


def iter_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start and end of each chunk of the PNG file `data`. Its content is `[start + 8 : end - 4]`."""
    offset, chunk_type = SIGNATURE_SIZE, b""
    while offset + 12 <= len(data) and chunk_type != b"IEND":
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        yield chunk_type, offset, (offset := offset + length + 12)
