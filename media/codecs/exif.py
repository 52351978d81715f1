"""Looking up EXIF tags, and the value formats that EXIF shares with XMP and IPTC.

Lookups use Pillow, which skips what it cannot parse. `tiff.parse_tiff` accounts for every byte instead.
"""

import re
from collections.abc import Iterable
from typing import Any

from PIL import ExifTags, Image

# The transpose that displays an image upright, by its EXIF orientation.
ORIENTATION_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def compile_timestamp_pattern(date_separator: str) -> re.Pattern[str]:
    """Return the pattern of a timestamp in which the regular expression `date_separator` may divide the date.

    Its groups are the year, month, day, hour, minute, second, fraction of a second and time zone.
    """
    date = rf"(\d{{4}}){date_separator}?(\d\d){date_separator}?(\d\d)"
    return re.compile(date + r"(?:[T ](\d\d):?(\d\d):?(\d\d)?(?:\.(\d+))?(Z|[+-]\d\d:?\d\d)?)?")


def read_exif_tags(image: Image.Image, ifd: int | None, *tags: int) -> list[Any]:
    """Look up EXIF tags without decoding pixels.

    Args:
        image: An opened image. EXIF that follows the pixels of a PNG file is visible only once it is loaded.
        ifd: An `ExifTags.IFD`, or None for the main directory.
        *tags: The tag numbers.

    Returns:
        The value of each tag, with None for an absent tag. All are None if the directory is damaged.
    """
    try:
        exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()  # PNG's override decodes
        directory = exif if ifd is None else exif.get_ifd(ifd)
        return list(map(directory.get, tags))
    except Exception:  # Pillow raises nearly every exception type on damaged EXIF
        return [None] * len(tags)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of the loaded `image`, or 1 if the tag is absent or damaged."""
    if "exif" not in image.info and "xmp" not in image.info and image.format == "JPEG":
        return 1
    (orientation,) = read_exif_tags(image, None, ExifTags.Base.Orientation)
    try:
        return int(orientation)
    except (TypeError, ValueError, ArithmeticError):
        return 1


def convert_to_degrees(parts: Iterable[float]) -> float:
    """Return the angle whose `parts` are degrees, minutes and seconds, in degrees."""
    return float(sum(float(part) / 60**index for index, part in enumerate(parts)))
