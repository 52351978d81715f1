"""The types and helpers that all annotation formats share."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ...errors import InputError
from ...media.boxes import Box
from ...media.image import decode_image

Size = tuple[float, float]
SkipCallback = Callable[[Path, str], None]  # receives a file, and the reason why it or a part of it is skipped

NORMALIZED_SIZE = 1.0, 1.0  # the image size that normalized coordinates refer to
IMAGE_DIRECTORY_NAMES = {"images", "jpegimages", "imgs", "img"}
ANNOTATION_DIRECTORY_NAMES = {"annotations", "annots", "labels", "xmls", "xml"}
_MAX_ASPECT_RATIO_ERROR = 0.03
_MAX_OVERHANG = 0.02  # fraction of the image size
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*?\sencoding\s*=\s*["']([\w.:-]+)["']""")


class LabeledBox(NamedTuple):
    """An annotated object. Crowds and difficult objects are neither positives nor background.

    Attributes:
        label: The class name.
        box: (left, top, right, bottom).
        is_crowd: The box encloses many objects of the class.
        is_difficult: The box encloses one object that a detector need not find.
    """

    label: str
    box: Sequence[float]
    is_crowd: bool = False
    is_difficult: bool = False


@dataclass
class ImageAnnotation:
    """The annotation of one image.

    Attributes:
        objects: The boxes that could be parsed.
        image_size: The (width, height) that the coordinates refer to, if the format states it.
        errors: A message for each box that could not be parsed.
        image_name: The image's path as the annotation file gives it, if it does.
    """

    objects: list[LabeledBox] = field(default_factory=list)
    image_size: Size | None = None
    errors: list[str] = field(default_factory=list)
    image_name: str = field(default="", compare=False)

    def add_object(self, location: str, parse_object: Callable[[], LabeledBox]) -> None:
        """Append the result of `parse_object`, or record its failure in `errors`, prefixed with `location`."""
        try:
            labeled_box = parse_object()
            if not labeled_box.label:
                raise ValueError("it has no label")
            self.objects.append(labeled_box)
        except (ValueError, TypeError, OverflowError) as error:
            self.errors.append(f"{location}: {error}")
        except LookupError as error:
            self.errors.append(f"{location}: missing key {error}")


def normalize_label(text: str) -> str:
    """Return `text` in Unicode NFC, with each run of whitespace collapsed to one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def parse_coordinate(value: object) -> float:
    """Return `value` as a number, with a decimal point or comma.

    Raises:
        ValueError: `value` is not a finite number.
    """
    if not math.isfinite(number := float(str(value).replace(",", "."))):
        raise ValueError(f"{value} is not a finite number")
    return number


def parse_flag(name: str, value: object) -> bool:
    """Return the boolean `value` of the attribute `name`, given as a number or text. None and "" are false.

    Raises:
        ValueError: `value` is neither true nor false.
    """
    text = str(value).strip().lower()
    if text in ("1", "1.0", "true", "yes"):
        return True
    if text in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    raise ValueError(f"{name} must be 0 or 1, not {value!r:.60}")


def parse_image_size(width: object, height: object) -> Size | None:
    """Return (`width`, `height`) as numbers, or None if either is absent or not positive.

    Raises:
        ValueError: A value is not a number.
    """
    size = parse_coordinate(width or 0), parse_coordinate(height or 0)
    return size if min(size) > 0 else None


def convert_centered_box(values: Sequence[float]) -> Box:
    """Return (left, top, right, bottom) for `values` that start with (center x, center y, width, height)."""
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def compute_bounding_box(coordinates: Sequence[float]) -> Box:
    """Return the (left, top, right, bottom) of the vertices in `coordinates`, which are x1, y1, x2, y2 and so on."""
    return [reduce(coordinates[axis::2]) for reduce in (min, max) for axis in (0, 1)]


def is_inside_image(box: Box, image_size: Size = NORMALIZED_SIZE) -> bool:
    """Return whether `box` overhangs an image of `image_size` by at most 2% on each side."""
    return all(-_MAX_OVERHANG <= edge / image_size[index % 2] <= 1 + _MAX_OVERHANG for index, edge in enumerate(box))


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) of the image at `path`, after EXIF orientation.

    Raises:
        ImageError: The image cannot be decoded.
    """
    decoded = decode_image(path, area=64)
    return decoded.width, decoded.height


def scale_box(box: Box, annotated_size: Size | None, image_size: Size) -> Box:
    """Convert `box` from an image of `annotated_size`, if that is known, to pixels of an image of `image_size`.

    Raises:
        InputError: The aspect ratios differ, and `annotated_size` is not `NORMALIZED_SIZE`.
    """
    width, height = annotated_size or image_size
    scales = image_size[0] / width, image_size[1] / height
    if annotated_size != NORMALIZED_SIZE and abs(scales[0] / scales[1] - 1) > _MAX_ASPECT_RATIO_ERROR:
        raise InputError(
            f"the image is {image_size[0]} x {image_size[1]} after EXIF orientation, "
            f"but its annotation is for {width:g} x {height:g}; it was rotated or cropped after annotation"
        )
    return [edge * scales[index % 2] for index, edge in enumerate(box)]


def resolve_path(annotation_file: Path, relative_path: str) -> Path:
    """Resolve `relative_path` against the directory of `annotation_file`, accepting Windows separators."""
    path = annotation_file.parent / relative_path
    return path if os.path.lexists(path) else annotation_file.parent / relative_path.replace("\\", "/")


def read_xml(file: Path) -> ElementTree.Element:
    """Return the root element of `file`, decoded with its declared encoding.

    Raises:
        InputError: The file is unreadable, is not in that encoding, or is not well-formed.
    """
    try:
        content = file.read_bytes()
        declaration = _XML_ENCODING.match(content)  # expat itself supports no multi-byte encoding such as GBK
        return ElementTree.fromstring(content.decode(declaration[1].decode()) if declaration else content)
    except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:
        raise InputError(f"{file} cannot be read as XML: {error}") from error
