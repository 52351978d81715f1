"""An image's header and its EXIF, XMP and IPTC metadata, read without decoding its pixels."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from PIL import ExifTags, Image, IptcImagePlugin

from ..utils.tags import MAX_TAG_COUNT, MAX_TAG_LENGTH, normalize_tag
from .codecs.exif import compile_timestamp_pattern, convert_to_degrees, read_exif_tags
from .codecs.registry import open_image
from .codecs.xmp import parse_xmp_packet

_TAG = ExifTags.Base
_CAPTURE_TIME_TAGS = (_TAG.DateTimeOriginal, _TAG.DateTimeDigitized)
_MAIN_TAGS = (_TAG.Make, _TAG.Model, _TAG.XMLPacket, _TAG.DateTime, *_CAPTURE_TIME_TAGS)
_GPS_TAGS = (1, 2, 3, 4)  # the hemisphere and angle of the latitude, then of the longitude
_XMP_TIME_PROPERTIES = ("DateTimeOriginal", "DateCreated", "CreateDate")
_XMP_PROPERTY = re.compile("|".join((*_XMP_TIME_PROPERTIES, "Make", "Model", "subject")))
_XMP_TAG = re.compile(rf".*\}}(x[am]pmeta|RDF|Description|Bag|Seq|Alt|li|value|{_XMP_PROPERTY.pattern})")
_IPTC_KEYWORDS, _IPTC_DATE, _IPTC_TIME = (2, 25), (2, 55), (2, 60)
_TIMESTAMP = compile_timestamp_pattern(r"\D")
_METADATA_INFO_KEY = re.compile("exif|xmp|photoshop|Raw")
_PNG_METADATA_CHUNK = re.compile(rb"eXIf|XML:com\.adobe\.xmp|Raw profile type")
_PNG_TAIL_BYTES = 2**17  # searched for metadata that follows the pixels


@dataclass(frozen=True)
class ImageHeader:
    """Pillow's name for an image's format, and its width times its height."""

    format: str
    pixel_count: int


class ImageMetadata(NamedTuple):
    """The metadata that a library stores for an image. A field is None if it is absent or damaged.

    Attributes:
        taken: The capture time by the camera's clock, such as "2020-05-01T12:00:00".
        camera: The make and model.
        latitude: Degrees north.
        longitude: Degrees east.
        keywords: Distinct XMP or IPTC keywords, in file order.
    """

    taken: str | None = None
    camera: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    keywords: tuple[str, ...] = ()


def read_header(data: bytes) -> ImageHeader | None:
    """Return the header of the image file `data`, or None if it cannot be opened. `decode_image` reports why."""
    try:
        with open_image(data) as image:
            return ImageHeader(image.format or "", image.width * image.height)
    except Exception:  # decoders raise nearly every exception type
        return None


def read_capture_time(data: bytes) -> str | None:
    """Return the EXIF capture time of the image file `data`, such as "2020:05:01 12:00:00.25", or None.

    Unlike `ImageMetadata.taken` it includes the fraction of a second, which separates the frames of a burst.
    """
    if (image := _open_for_metadata(data, tail_bytes=len(data))) is None:
        return None
    values = read_exif_tags(image, ExifTags.IFD.Exif, _TAG.DateTimeOriginal, _TAG.SubsecTimeOriginal)
    time, fraction = ("" if value is None else str(value).strip("\0 ") for value in values)
    return f"{time}.{fraction}".rstrip(".") if time.strip("0: ") else None


def read_metadata(source: bytes | Image.Image) -> ImageMetadata:
    """Read the capture time, camera, GPS position and keywords of an image.

    Args:
        source: An image file's bytes, or an opened image.

    Returns:
        The metadata, preferring EXIF to XMP and XMP to IPTC. A damaged block is skipped, and the others are read.
    """
    image = source if isinstance(source, Image.Image) else _open_for_metadata(source)
    if image is None:
        return ImageMetadata()
    if image.format in ("JPEG", "PNG") and not any(map(_METADATA_INFO_KEY.match, map(str, image.info))):
        return ImageMetadata()
    make, model, xmp_packet, modification_time, *main_times = read_exif_tags(image, None, *_MAIN_TAGS)
    exif_times = read_exif_tags(image, ExifTags.IFD.Exif, *_CAPTURE_TIME_TAGS)
    xmp, iptc = _read_xmp_properties(image.info.get("xmp") or xmp_packet), _read_iptc_fields(image)
    times = [
        *(time for pair in zip(exif_times, main_times, strict=True) for time in pair),
        *(time for name in _XMP_TIME_PROPERTIES for time in xmp.get(name, ())),
        iptc and f"{_decode_text(iptc.get(_IPTC_DATE))} {_decode_text(iptc.get(_IPTC_TIME))}",
        modification_time if image.format == "RAW" else None,  # RAW files are not edited in place
    ]
    words = xmp.get("subject") or iptc.get(_IPTC_KEYWORDS) or []
    keywords = [
        normalize_tag(_decode_text(word))[:MAX_TAG_LENGTH] for word in (words if isinstance(words, list) else [words])
    ]
    return ImageMetadata(
        next(filter(None, map(_parse_time, filter(None, times))), None),
        _format_camera(
            _decode_text(make or xmp.get("Make", [""])[0]), _decode_text(model or xmp.get("Model", [""])[0])
        ),
        *_parse_position(*read_exif_tags(image, ExifTags.IFD.GPSInfo, *_GPS_TAGS)),
        tuple(filter(None, dict.fromkeys(keywords)))[:MAX_TAG_COUNT],
    )


def _open_for_metadata(data: bytes, tail_bytes: int = _PNG_TAIL_BYTES) -> Image.Image | None:
    """Open `data`, or return None. A PNG is decoded if its last `tail_bytes` hold metadata after the pixels."""
    try:
        image = open_image(data)
    except Exception:  # decoders raise nearly every exception type
        return None
    start = image.tile[0].offset if image.format == "PNG" and image.tile else None  # of the pixels
    if start is not None and _PNG_METADATA_CHUNK.search(data, max(len(data) - tail_bytes, start)):
        with suppress(Exception):
            image.load()
    return image


def _read_xmp_properties(packet: bytes | str | None) -> dict[str, list[str]]:
    properties: dict[str, list[str]] = {}
    if packet:
        with suppress(Exception):  # the packet may be invalid XML, or a tag of any type
            for name, _, text in parse_xmp_packet(packet, _XMP_TAG.fullmatch, _XMP_PROPERTY):
                properties.setdefault(name, []).append(text)
    return properties


def _read_iptc_fields(image: Any) -> dict[tuple[int, int], Any]:
    try:
        return IptcImagePlugin.getiptcinfo(image) or {}
    except Exception:  # Pillow raises nearly every exception type on damaged IPTC
        return {}


def _decode_text(value: object) -> str:
    if not value:
        return ""
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError as error:
            value = error.object.decode("cp1252", "replace")  # the default of older IPTC writers
    return str(value).partition("\0")[0].strip()


def _parse_time(value: object) -> str | None:
    if not (match := _TIMESTAMP.match(_decode_text(value))):
        return None
    year, month, day, hour, minute, second = map(int, match.groups("0")[:6])
    try:
        return datetime(year, month, day, hour, minute, second).isoformat()
    except ValueError:
        return None


def _format_camera(make: str, model: str) -> str | None:
    model_includes_make = model and model.casefold().startswith(make.partition(" ")[0].casefold())
    return " ".join((model if model_includes_make else f"{make} {model}").split())[:MAX_TAG_LENGTH] or None


def _parse_position(
    latitude_reference: object, latitude_parts: Any, longitude_reference: object, longitude_parts: Any
) -> tuple[float | None, float | None]:
    """Return the latitude and longitude, or two None if they are invalid or (0, 0), which means no GPS fix."""
    try:
        latitude = convert_to_degrees(latitude_parts) * (-1 if _decode_text(latitude_reference) == "S" else 1)
        longitude = convert_to_degrees(longitude_parts) * (-1 if _decode_text(longitude_reference) == "W" else 1)
    except (TypeError, ValueError, ArithmeticError):
        return None, None
    is_valid = abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude)  # false for NaN
    return (round(latitude, 6), round(longitude, 6)) if is_valid else (None, None)
