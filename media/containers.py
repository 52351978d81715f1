"""All that an image file holds besides its frames: metadata, videos, gain maps, depth, layers, more bits.

Each segment of the file is parsed into facts, allow-listed as describing only the encoding, or kept as opaque bytes.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from PIL import ExifTags, Image

from .codecs import jpeg, png
from .codecs.isobmff import unwrap_exif_item
from .codecs.segments import TRAILER, FileSegment, split_segments
from .facts import (
    EMBEDDED_DATA,
    Fact,
    FactParser,
    collect_facts,
    hash_content,
    parse_comment,
    parse_exif,
    parse_keyed_text,
    parse_photoshop_resources,
    parse_profile,
    parse_xmp,
)

_VIDEO, _HIGH_BIT_DEPTH = "a video", "more than 8 bits a channel"
_PADDING_BYTES = b"\0\xff\r\n "
_PNG_BIT_DEPTH_OFFSET = 24
_PNG_TEXT_KINDS = ("PNG tEXt", "PNG zTXt", "PNG iTXt")
_PNG_EXIF_KEYS = (b"Raw profile type exif\0", b"Raw profile type APP1\0")
_QOI_END_MARKER = b"\0\0\0\0\0\0\0\1"

# Allow-lists. ICC profiles are compared whole, and the tags of a TIFF file by `parse_exif`.
_DROPPABLE_KIND = re.compile(
    r"PNG (PLTE|tRNS|acTL|iCCP|sRGB|sBIT|bKGD|hIST|pHYs|tIME|iDOT|orNT)|WEBP (ANIM|ICCP)|GIF palette|TIFF .*"
    r"|box (ftyp|hdlr|dinf|pitm|infe|iref|ipma|idat)|item (hvc1|av01|grid)"
    r"|property (hvcC|av1C|ispe|colr|irot|imir|clap|pasp|ccst)"
)
_DROPPABLE_CONTENT = {
    kind: re.compile(pattern, re.S)
    for kind, pattern in {
        "JPEG E0": rb"(JFIF|JFXX|AVI1).*",
        "JPEG E2": rb"(ICC_PROFILE|MPF)\0.*",
        "JPEG EC": rb"Ducky\0\x01\0\x04.{4}\0\0",  # a quality setting, and no comment
        "JPEG EE": rb"Adobe.{7}",
        "PNG gAMA": rb"\0\0\xb1[\x8e\x8f]",  # the gamma of sRGB
        "PNG cHRM": rb"\0\0z.\0\0\x80.\0\0[\xf9\xfa].\0\0\x80.\0\0u.\0\0\xea.\0\0:.\0\0\x17.",  # its primaries
        "GIF FF": rb"NETSCAPE2\.0\x01..|ImageMagickgamma=0\.4545\d*",
        "property pixi": rb"\0\0\0\0[\1-\4]\x08+",
        "property auxC": rb".*(auxid:1|auxiliary:alpha)\0.*",
    }.items()
}
# By segment kind and the prefix of its content.
_PARSERS: dict[tuple[str, bytes], FactParser] = {
    ("JPEG E1", b"Exif\0\0"): parse_exif,
    ("JPEG E1", b"http://ns.adobe.com/xap/1.0/\0"): parse_xmp,
    ("JPEG ED", b"Photoshop 3.0\0"): parse_photoshop_resources,
    ("JPEG FE", b""): parse_comment,
    ("PNG eXIf", b""): parse_exif,
    ("WEBP EXIF", b""): parse_exif,
    ("WEBP XMP ", b""): parse_xmp,
    ("WEBP XMP\0", b""): parse_xmp,  # as ImageMagick 6 spells it
    ("GIF FE", b""): parse_comment,
    ("item Exif", b""): lambda content: parse_exif(unwrap_exif_item(content)),
    ("item mime", b""): parse_xmp,
}
# What these segments describe is stored elsewhere, so only the same file holds it too.
_WHOLE_FILE_KINDS = {
    "property pixi": _HIGH_BIT_DEPTH,
    "property auxC": "depth or a gain map",
    "item tmap": "depth or a gain map",
    "box moov": _VIDEO,
    "box mpvd": _VIDEO,
}


def read_facts(data: bytes, image: Image.Image) -> set[Fact]:
    """Read all that a file holds besides 8-bit pixels and alpha, except what is allow-listed as droppable.

    Args:
        data: The file.
        image: That file, opened.

    Returns:
        Its facts. A file that cannot be split into segments has one that only the same bytes match.
    """
    segments = split_segments(data, image.format)
    if segments is None and not _has_pixels_only(data, image):
        return {hash_content("layers, sizes or bits that cannot be compared", data)}
    facts = set(parse_profile(image.info.get("icc_profile") or b""))
    if _has_high_bit_depth(data, image):
        facts.add(hash_content(_HIGH_BIT_DEPTH, data))
    if image.mode in ("CMYK", "LAB"):
        facts.add(Fact(f"{image.mode} colour", f"mode={image.mode}"))
    if image.format == "TIFF":
        facts |= collect_facts(parse_exif, data)
    for segment in segments or ():
        facts.update(_read_segment_facts(segment))
    facts.update(_read_png_text_facts(segments or []))
    whole_file_kinds = {fact.kind for fact in facts if not fact.value}
    return {fact for fact in facts if fact.value} | {hash_content(kind, data) for kind in whole_file_kinds}


def is_truncated(data: bytes, image: Image.Image) -> bool:
    """Return whether the file `data`, opened as `image`, lacks its end marker, which decoders tolerate."""
    if image.format in ("JPEG", "MPO"):
        return all(marker != jpeg.END_MARKER for marker, _, _ in jpeg.iter_segments(data))
    return image.format == "PNG" and b"IEND\xaeB`\x82" not in data


def _has_pixels_only(data: bytes, image: Image.Image) -> bool:
    """Return whether `data` is in a format without metadata, and ends where its pixels do."""
    if image.format == "BMP":
        return int.from_bytes(data[2:6], "little") >= len(data)
    return image.format == "QOI" and data.endswith(_QOI_END_MARKER)


def _has_high_bit_depth(data: bytes, image: Any) -> bool:
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8)
    return image.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] > 8


def _read_segment_facts(segment: FileSegment) -> Iterator[Fact]:
    """Yield the facts of `segment`. One with an empty value stands for the whole file."""
    kind, content = segment
    if _DROPPABLE_KIND.fullmatch(kind) or kind in _PNG_TEXT_KINDS or not content.strip(_PADDING_BYTES):
        return
    if kind in _DROPPABLE_CONTENT and _DROPPABLE_CONTENT[kind].fullmatch(content):
        return
    for (parser_kind, prefix), parser in _PARSERS.items():
        if kind == parser_kind and content.startswith(prefix):
            yield from collect_facts(parser, content[len(prefix) :])
            return
    if kind in _WHOLE_FILE_KINDS:
        yield Fact(_WHOLE_FILE_KINDS[kind], "")
    elif kind == TRAILER:
        second_image = "a gain map or a second view" if b"\xff\xd8\xff" in content else "appended data"
        yield hash_content(_VIDEO if b"ftyp" in content else second_image, content)
    else:
        yield hash_content(EMBEDDED_DATA, content)


def _read_png_text_facts(segments: list[FileSegment]) -> Iterator[Fact]:
    has_exif = any(kind == "PNG eXIf" or content.startswith(_PNG_EXIF_KEYS) for kind, content in segments)
    remaining_bytes = png.MAX_TEXT_BYTES
    for kind, content in segments:
        if kind not in _PNG_TEXT_KINDS:
            continue
        try:
            chunk = png.parse_text_chunk(kind.removeprefix("PNG ").encode(), content, remaining_bytes)
        except (ValueError, OverflowError):
            remaining_bytes = -1  # so that later chunks are not decompressed either
            yield hash_content("metadata that cannot be read", content)
        else:
            remaining_bytes -= len(chunk.text)
            parser = partial(parse_keyed_text, chunk.keyword.decode("latin-1"), has_exif=has_exif)
            yield from collect_facts(parser, chunk.text)
