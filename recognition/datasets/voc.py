"""The Pascal VOC XML annotation format."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from ...errors import InputError
from .annotations import (
    ImageAnnotation,
    LabeledBox,
    normalize_label,
    parse_coordinate,
    parse_flag,
    parse_image_size,
    read_xml,
)


def read_voc(file: Path) -> ImageAnnotation:
    """Parse one image's VOC `file`. Invalid boxes are recorded in the result's `errors`.

    Raises:
        InputError: The file is unreadable, or is not Pascal VOC.
    """
    root = read_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: it does not start with <annotation>")
    try:
        image_size = parse_image_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
    except ValueError as error:
        raise InputError(f"{file} has an invalid <size>: {error}") from error
    annotation = ImageAnnotation(image_size=image_size, image_name=root.findtext("filename", "").strip())
    for number, node in enumerate(root.findall("object"), 1):
        annotation.add_object(f"{file.name}, object {number}", partial(_parse_object, node))
    return annotation


def _parse_object(node: ElementTree.Element) -> LabeledBox:
    coordinates = [node.findtext(f"bndbox/{coordinate}") for coordinate in ("xmin", "ymin", "xmax", "ymax")]
    if not all(coordinates):
        raise ValueError("bndbox lacks xmin, ymin, xmax or ymax")
    xmin, ymin, xmax, ymax = map(parse_coordinate, coordinates)
    return LabeledBox(
        normalize_label(node.findtext("name", "")),
        (xmin - 1, ymin - 1, xmax, ymax),  # VOC gives 1-based, inclusive pixel indices
        is_difficult=parse_flag("difficult", node.findtext("difficult")),
    )
