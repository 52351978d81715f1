"""The "CVAT for images" XML annotation format."""

import math
from collections import Counter
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from ...errors import InputError
from ...media.boxes import Box
from .annotations import (
    ImageAnnotation,
    LabeledBox,
    SkipCallback,
    compute_bounding_box,
    convert_centered_box,
    normalize_label,
    parse_coordinate,
    parse_flag,
    parse_image_size,
    read_xml,
)

_AREA_SHAPES = {"box", "polygon", "ellipse", "mask"}


def read_cvat(file: Path, record_skip: SkipCallback) -> list[ImageAnnotation] | None:
    """Parse a CVAT `file`. Rotated boxes, polygons, ellipses and masks give their bounding boxes.

    Args:
        file: The XML file.
        record_skip: Receives each invalid image, and each type of shape that has no area.

    Returns:
        An annotation for each image, with its `image_name`; None if the root element is not <annotations>.

    Raises:
        InputError: The file is unreadable, or is a "CVAT for video" export.
    """
    root = read_xml(file)
    if root.tag != "annotations":
        return None
    if root.find("track") is not None:
        raise InputError(f'{file} contains video tracks; export it as "CVAT for images"')
    annotations, unsupported_counts = [], Counter[str]()
    for image_number, image in enumerate(root.findall("image"), 1):
        try:
            image_size = parse_image_size(image.get("width"), image.get("height"))
            annotation = ImageAnnotation(image_size=image_size, image_name=image.attrib["name"])
        except (ValueError, KeyError) as error:
            record_skip(file, f"image {image_number} needs a name, and a numeric width and height: {error}")
            continue
        annotations.append(annotation)
        for number, shape in enumerate(image, 1):
            if shape.tag in _AREA_SHAPES and shape.get("outside") != "1":
                annotation.add_object(f"{file.name}, {shape.tag} {number}", partial(_parse_shape, shape))
            elif shape.tag not in {*_AREA_SHAPES, "tag"}:  # a tag labels the whole image
                unsupported_counts[shape.tag] += 1
    for tag, count in unsupported_counts.items():
        record_skip(file, f"<{tag}> shapes are not read as boxes ({count:,} in the file)")
    return annotations


def _parse_shape(shape: ElementTree.Element) -> LabeledBox:
    attributes = {node.get("name", "").lower().replace("_", ""): node.text for node in shape.findall("attribute")}
    flags = (parse_flag(name, attributes.get(name)) for name in ("iscrowd", "difficult"))
    return LabeledBox(normalize_label(shape.get("label", "")), _parse_box(shape), *flags)


def _parse_box(shape: ElementTree.Element) -> Box:
    def parse_attributes(*names: str) -> list[float]:
        return [parse_coordinate(shape.attrib[name]) for name in names]

    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.attrib["points"].split(";")]
        return compute_bounding_box([parse_coordinate(value) for x, y in points for value in (x, y)])
    if shape.tag == "mask":
        left, top, width, height = parse_attributes("left", "top", "width", "height")
        return left, top, left + width, top + height
    angle = math.radians(parse_coordinate(shape.get("rotation", 0)))  # about the center
    cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
        width = 2 * math.hypot(radius_x * cosine, radius_y * sine)
        return convert_centered_box((x, y, width, 2 * math.hypot(radius_x * sine, radius_y * cosine)))
    left, top, right, bottom = parse_attributes("xtl", "ytl", "xbr", "ybr")
    width, height = right - left, bottom - top
    return convert_centered_box(
        (left + width / 2, top + height / 2, width * cosine + height * sine, width * sine + height * cosine)
    )
