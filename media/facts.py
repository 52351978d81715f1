"""Metadata fields in a form that compares equal across EXIF, IPTC, XMP and text comments.

Every field is a fact, known or not, unless one of the allow-lists here marks it as describing only the encoding or
the program that saved the file.
"""

import hashlib
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

from PIL import ExifTags

from .codecs.exif import compile_timestamp_pattern, convert_to_degrees
from .codecs.segments import TIFF_LAYOUT_TAGS
from .codecs.tiff import ASCII, BYTE, UNDEFINED, IfdEntry, parse_tiff, split_maker_note
from .codecs.xmp import parse_xmp_packet

EMBEDDED_DATA = "embedded data"
_DATE, _TIME_ZONE, _CAPTION, _LOCATION = "a date", "a time zone", "a caption or tags", "a location"
_SRGB_DESCRIPTION = re.compile(rb"[su]\0?R\0?G\0?B")

# Allow-lists: what a copy may hold although the kept file does not.
_DROPPABLE_TIFF_TAGS = TIFF_LAYOUT_TAGS | {
    *(254, 255, 258, 262, 263, 277, 280, 281, 297, 320, 338, 339),  # sample format and page numbering
    *(274, 282, 283, 296, 305, 306, 11),  # orientation, resolution, software and modification time
    *(318, 319, 512, 513, 514, 529, 530, 531, 532),  # chromaticities, the thumbnail and YCbCr coding
    *(36864, 37121, 37122, 37520, 40960, 40961, 40962, 40963, 59932, 59933),  # Exif versions, dimensions, padding
}
_DROPPABLE_XMP_PROPERTY = re.compile(
    r"\{adobe:ns:meta/\}.*|.*syntax-ns#\}(about|parseType)|.*XML/1998/namespace\}lang"
    r"|.*/xap/1\.0/\}(CreatorTool|ModifyDate|MetadataDate|Thumbnails)"
    r"|.*/xap/1\.0/mm/\}((Original)?DocumentID|InstanceID|History|DerivedFrom)"
    r"|.*/dc/elements/1\.1/\}format|.*/photoshop/1\.0/\}(ColorMode|ICCProfile|LegacyIPTCDigest)"
    r"|.*/(tiff|exif)/1\.0/\}(NativeDigest|Pixel[XY]Dimension|GPSVersionID|FlashpixVersion)|.*\}InteroperabilityIndex"
    r"|.*gimp\.org/xmp/\}(API|Platform|TimeStamp|Version)"
)
_DROPPABLE_FIELD_NAMES = frozenset(ExifTags.TAGS.get(tag) for tag in _DROPPABLE_TIFF_TAGS)
_DROPPABLE_IPTC_FIELDS = frozenset({(1, 0), (1, 20), (1, 22), (1, 90), (2, 0), (2, 65), (2, 70)})  # versions, charset
_DROPPABLE_PHOTOSHOP_RESOURCES = frozenset(
    {0x3ED, 0x400, 0x402, 0x406, 0x409, 0x40C, 0x40D, 0x414, 0x419, 0x421, 0x425, 0x42D, 0x430}  # editor state
    | {0x3F3, 0x3F4, 0x3F5, 0x3F7, 0x3F8, 0x426, 0x43A, 0x43B, 0x2710}  # print settings
)
_DROPPABLE_TEXT_KEY = re.compile(
    r"Software|date:(create|modify|timestamp)|jpeg:(colorspace|sampling-factor)|icc:\w+|png:[\w.-]+"
    r"|tiff:(alpha|endian|photometric|rows-per-strip|software|timestamp)",
    re.I,
)
_ENCODER_SIGNATURE = re.compile(
    r"CREATOR: gd-jpeg v[\d.]+( \(using IJG JPEG v\d+\))?(, (quality = \d+|default quality))?"
    r"|Created with (The )?GIMP( on a Mac)?|Lav[cf][\d.]+|Compressed by jpeg-recompress|AppleMark"
    r"|Optimized by JPEGmini [\w.]+( Internal)? 0x[\da-f]+|File written by Adobe Photoshop\S{0,4} [\d.]+"
    r"|Intel\(R\) (IPP )?JPEG (Library, version|encoder) [\[\d.,\] ]+|LEAD Technologies Inc\. V[\d.]+"
)

# Text in these fields matches the same text in any of them, as programs copy it between standards.
_DESCRIPTIVE_FIELD = re.compile(
    r"ImageDescription|UserComment|Artist|Copyright|DocumentName|XP(Title|Comment|Author|Keywords|Subject)"
    r"|title|description|subject|creator|rights|Headline|Credit|Source|Instructions|City|State|Country|Location"
)
_TIME_FIELD = re.compile(r"DateTimeOriginal|DateTimeDigitized|CreateDate|DateCreated")
_TIMESTAMP = compile_timestamp_pattern("[-:]")
_BYTE_LIST = re.compile(rb"[\d, ]+")  # how ImageMagick restates a binary tag
_XMP_COORDINATE = re.compile(r"([\d.,]+)([NSEW])")
_NUMBER = re.compile(r"([+-]?\d{1,9}(?:\.\d{1,20})?)(?:/([1-9]\d{0,9}))?")
_KINDS_BY_FIELD = {
    re.compile(r"GPS.*"): _LOCATION,
    re.compile(r"Exposure.*|FNumber|ISO.*|ShutterSpeedValue|ApertureValue|Flash"): "exposure settings",
    re.compile(r"Make|Model|Lens.*|Focal.*|.*SerialNumber"): "camera details",
    re.compile(r"Rating.*|Label"): _CAPTION,
}
_TIFF_DATA_KINDS = {37724: "layers", 330: "further images", 33922: "map coordinates", 34264: "map coordinates"}
_IPTC_TIME_FIELDS = {55: 60, 62: 63}  # by the field of the date
_PHOTOSHOP_RESOURCE = re.compile(rb"8BIM(..)(.)", re.S)
_PHOTOSHOP_PATHS = range(0x7D0, 0xBB8)


class Fact(NamedTuple):
    """Something that a file records. `kind` is shown to the user, and `value` is compared between files."""

    kind: str
    value: str


FactParser = Callable[[bytes], Iterator[Fact]]


def hash_content(kind: str, content: bytes) -> Fact:
    """Return a fact of this `kind` that matches only the same bytes as `content`."""
    return Fact(kind, hashlib.sha256(content).hexdigest())


def collect_facts(parser: FactParser, content: bytes) -> set[Fact]:
    """Return what `parser` finds in `content`. Content that cannot be parsed is one fact, as it may hold anything."""
    try:
        return set(parser(content))
    except (ValueError, LookupError, RecursionError, struct.error, ElementTree.ParseError):
        return {hash_content("metadata that cannot be read", content)}


def parse_profile(content: bytes) -> Iterator[Fact]:
    """Yield a fact for the ICC profile `content`, unless it is sRGB, which viewers assume."""
    if content and not _SRGB_DESCRIPTION.search(content):
        yield hash_content("a colour profile", content)


def parse_comment(content: bytes) -> Iterator[Fact]:
    """Yield the free text `content` as a fact, unless all of it is the signature of a known encoder."""
    if (text := _normalize_text(content)) and not _ENCODER_SIGNATURE.fullmatch(text):
        yield Fact(_CAPTION, text)


def parse_keyed_text(key: str, content: bytes, *, has_exif: bool) -> Iterator[Fact]:
    """Yield the facts of a PNG text chunk.

    Args:
        key: Its keyword.
        content: Its text, decompressed.
        has_exif: Whether the file has an EXIF block, which ImageMagick restates under keywords like "exif:Make".

    Raises:
        ValueError: A hexadecimal profile is damaged.
    """
    prefix, _, name = key.rpartition(":")
    if key == "XML:com.adobe.xmp":
        yield from collect_facts(parse_xmp, content)
    elif key.startswith("Raw profile type "):
        profile = bytes.fromhex(content.split(maxsplit=2)[2].decode())
        if parser := _RAW_PROFILE_PARSERS.get(key.split()[-1].lower()):
            yield from collect_facts(parser, profile)
        elif profile.strip(b"\0"):
            yield hash_content(EMBEDDED_DATA, profile)
    elif prefix.startswith("exif") and (_BYTE_LIST.fullmatch(content) or not _DESCRIPTIVE_FIELD.fullmatch(name)):
        if not has_exif and name not in _DROPPABLE_FIELD_NAMES:
            yield from _normalize_field(name, _normalize_text(content))
    elif not _DROPPABLE_TEXT_KEY.fullmatch(key):
        yield from parse_comment(content)


def parse_exif(content: bytes) -> Iterator[Fact]:
    """Yield the facts of every IFD in `content`, an EXIF block or a TIFF file. Raises `ValueError` if it is damaged."""
    content = content.removeprefix(b"Exif\0\0")
    for entry in parse_tiff(content).entries:
        if entry.directory == "GPS":
            if entry.tag != ExifTags.GPS.GPSVersionID:
                yield from _normalize_entry(ExifTags.GPSTAGS.get(entry.tag, f"GPS {entry.tag}"), entry)
        elif entry.directory == "Interop" or entry.tag in _DROPPABLE_TIFF_TAGS:
            continue
        elif entry.tag == ExifTags.Base.MakerNote:
            yield from (hash_content("camera details", part) for part in split_maker_note(entry))
        elif parser := _TIFF_TAG_PARSERS.get(entry.tag):
            yield from collect_facts(parser, entry.value)
        elif kind := _TIFF_DATA_KINDS.get(entry.tag):
            yield hash_content(kind, content)
        else:
            yield from _normalize_entry(ExifTags.TAGS.get(entry.tag, f"tag {entry.tag}"), entry)


def _normalize_entry(name: str, entry: IfdEntry) -> Iterator[Fact]:
    value = entry.value
    if name == "UserComment":
        encoding = "utf-16-le" if entry.byte_order == "<" else "utf-16-be"
        if value.startswith(b"UNICODE\0"):
            value = value[8:].decode(encoding, "backslashreplace").encode()
        text = _normalize_text(value.removeprefix(b"ASCII\0\0\0"))
    elif name.startswith("XP"):
        text = _normalize_text(value.decode("utf-16-le", "backslashreplace").encode())
    elif entry.field_type == ASCII:
        text = _normalize_text(value)
    elif len(value) > 64 or (entry.field_type in (BYTE, UNDEFINED) and len(value) > 1):
        text = hash_content("", value).value if value.strip(b"\0") else ""
    elif name in ("GPSLatitude", "GPSLongitude"):
        text = _format_angle(entry.unpack_numbers())
    else:
        text = " ".join(map(_format_number, entry.unpack_numbers()))
    return _normalize_field(name, text)


def parse_xmp(content: bytes) -> Iterator[Fact]:
    """Yield the facts of the XMP packet `content`. Raises `ElementTree.ParseError` if it is not XML."""
    for value in parse_xmp_packet(content, _is_compared_property, _DESCRIPTIVE_FIELD):
        yield from _normalize_property(*value)


def _is_compared_property(tag: str) -> bool:
    namespace, _, name = tag.rpartition("}")
    restates_tiff = namespace.endswith(("/tiff/1.0/", "/exif/1.0/")) and name in _DROPPABLE_FIELD_NAMES
    return not (restates_tiff or _DROPPABLE_XMP_PROPERTY.fullmatch(tag))


def _normalize_property(name: str, namespace: str, text: str) -> Iterator[Fact]:
    if "camera-raw" in namespace or "darktable" in namespace:
        yield Fact("editing settings", f"edit {name} {text}")
    elif name in ("GPSLatitude", "GPSLongitude") and (coordinate := _XMP_COORDINATE.fullmatch(text)):
        yield from _normalize_field(name, _format_angle(list(map(float, coordinate[1].split(",")))))
        yield from _normalize_field(f"{name}Ref", coordinate[2])
    elif number := None if _DESCRIPTIVE_FIELD.fullmatch(name) else _NUMBER.fullmatch(text):
        yield from _normalize_field(name, _format_number(float(number[1]) / int(number[2] or 1)))
    else:
        yield from _normalize_field(name, text)


def parse_iptc(content: bytes) -> Iterator[Fact]:
    """Yield the facts of the IPTC-IIM datasets in `content`. Raises `ValueError` if they are damaged."""
    if content.startswith((b"8BIM", b"Photoshop 3.0")):
        yield from parse_photoshop_resources(content)
        return
    offset, end, time_texts = 0, len(content.rstrip(b"\0")), dict[int, str]()
    while offset < end:
        marker, record, field, size = struct.unpack_from(">BBBH", content, offset)
        if marker != 0x1C or size >= 0x8000:
            raise ValueError(f"no standard IPTC dataset at offset {offset}")
        text, offset = _normalize_text(content[offset + 5 : offset + 5 + size]), offset + 5 + size
        if record == 2 and field in (*_IPTC_TIME_FIELDS, *_IPTC_TIME_FIELDS.values()):
            time_texts[field] = text
        elif text and (record, field) not in _DROPPABLE_IPTC_FIELDS:
            yield Fact(_CAPTION, text)
    for date_field, time_field in _IPTC_TIME_FIELDS.items():
        text = f"{time_texts.get(date_field, '')} {time_texts.get(time_field, '')}"
        yield from _normalize_field("DateCreated", text.strip())


def parse_photoshop_resources(content: bytes) -> Iterator[Fact]:
    """Yield the facts of the Photoshop image resources in `content`. Raises `ValueError` if they are damaged."""
    content = content.removeprefix(b"Photoshop 3.0\0")
    offset, end = 0, len(content.rstrip(b"\0"))
    while offset < end:
        if not (header := _PHOTOSHOP_RESOURCE.match(content, offset)):
            raise ValueError(f"no Photoshop resource at offset {offset}")
        resource_id, size_offset = int.from_bytes(header[1]), header.end() + (header[2][0] | 1)  # after a padded name
        (size,) = struct.unpack_from(">I", content, size_offset)
        if len(value := content[size_offset + 4 : size_offset + 4 + size]) < size:
            raise ValueError(f"Photoshop resource {resource_id} is truncated")
        offset = size_offset + 4 + size + size % 2
        if parser := _PHOTOSHOP_RESOURCE_PARSERS.get(resource_id):
            yield from collect_facts(parser, value)
        elif resource_id in _PHOTOSHOP_PATHS:
            yield hash_content("a clipping path", value)
        elif resource_id not in _DROPPABLE_PHOTOSHOP_RESOURCES and not _is_default_resource(resource_id, value):
            yield hash_content("Photoshop data", header[1] + value)


def _is_default_resource(resource_id: int, value: bytes) -> bool:
    """Return whether `value` is what Photoshop writes for no guides, one slice, square pixels or an unset flag."""
    if resource_id == 0x408:
        return value[12:] == bytes(4)
    if resource_id == 0x41A:
        count_offset = 24 + 2 * int.from_bytes(value[20:24])
        return value[count_offset : count_offset + 4] == (1).to_bytes(4)
    if resource_id == 0x428:
        return value[4:] == struct.pack(">d", 1)
    return not value.strip(b"\0")


def _normalize_field(name: str, text: str) -> Iterator[Fact]:
    """Yield the facts of the field `name`. Blank text and a rating of 0 record nothing."""
    if not text or (name in ("Rating", "RatingPercent") and text == "0"):
        return
    if _DESCRIPTIVE_FIELD.fullmatch(name):
        yield from parse_comment(text.encode())
    elif name.startswith("OffsetTime"):
        yield from [Fact(_TIME_ZONE, f"zone {text.replace(':', '')}")] if text.strip(": ") else []
    elif name.startswith("SubsecTime"):
        yield from [Fact(_DATE, f"fraction {text.rstrip('0')}")] if text.strip("0") else []
    elif _TIME_FIELD.fullmatch(name) and (time := _TIMESTAMP.fullmatch(text)):
        if (day := "".join(time.group(1, 2, 3))).strip("0"):
            yield Fact(_DATE, f"day {day}")
            yield from [Fact(_DATE, f"time {day} {time[4]}{time[5]}{time[6] or '00'}")] if time[4] else []
        yield from _normalize_field("SubsecTime", time[7] or "")
        yield from _normalize_field("OffsetTime", (time[8] or "").replace("Z", "+0000"))
    else:
        kind = next((kind for pattern, kind in _KINDS_BY_FIELD.items() if pattern.fullmatch(name)), "other metadata")
        yield Fact(kind, f"{name}={text}")


def _normalize_text(content: bytes) -> str:
    """Decode `content` as UTF-8, or else as Latin-1, and collapse its whitespace and NUL padding."""
    text = content.decode("latin-1")
    with suppress(UnicodeDecodeError):
        text = content.decode()
    return " ".join(text.replace("\0", " ").split())


def _format_number(number: float) -> str:
    """Keep integers whole, and 6 digits of other numbers, as programs round rationals differently."""
    return str(int(number)) if math.isfinite(number) and number == int(number) else f"{number:.6g}"


def _format_angle(parts: list[float]) -> str:
    """Format degrees, minutes and seconds as degrees, to about a meter."""
    return f"{convert_to_degrees(parts):.5f}"


_TIFF_TAG_PARSERS: dict[int, FactParser] = {
    700: parse_xmp,
    33723: parse_iptc,
    34377: parse_photoshop_resources,
    34675: parse_profile,
}
_PHOTOSHOP_RESOURCE_PARSERS: dict[int, FactParser] = {
    0x404: parse_iptc,
    0x40F: parse_profile,
    0x422: parse_exif,
    0x424: parse_xmp,
}
_RAW_PROFILE_PARSERS: dict[str, FactParser] = {
    "exif": parse_exif,
    "app1": parse_exif,
    "xmp": parse_xmp,
    "iptc": parse_iptc,
    "8bim": parse_photoshop_resources,
    "icc": parse_profile,
    "icm": parse_profile,
}
