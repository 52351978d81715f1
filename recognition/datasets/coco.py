"""The COCO JSON annotation format."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import InputError
from .annotations import (
    ImageAnnotation,
    LabeledBox,
    SkipCallback,
    normalize_label,
    parse_coordinate,
    parse_flag,
    parse_image_size,
    resolve_path,
)


def read_coco(file: Path, record_skip: SkipCallback) -> list[ImageAnnotation] | None:
    """Parse a COCO `file`. Invalid boxes are recorded in their image's `errors`.

    Args:
        file: The JSON file.
        record_skip: Receives each invalid image, each image that shares its id, and each orphan annotation.

    Returns:
        An annotation for each image id, with its `image_name`; None if the JSON has no `images` and `annotations`.

    Raises:
        InputError: The file is unreadable or malformed.
    """
    labels_by_category = defaultdict(set)
    try:
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
            return None
        for category in content["categories"]:
            labels_by_category[_normalize_id(category["id"])].add(normalize_label(str(category["name"])))
        image_entries, object_entries = list(content["images"]), list(content["annotations"])
    except (ValueError, TypeError, LookupError, OSError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as COCO: {error!r}") from error

    def parse_object(entry: dict[str, Any]) -> LabeledBox:
        labels = sorted(labels_by_category[_normalize_id(entry["category_id"])])
        if len(labels) != 1:
            problem = f"is ambiguous: both {labels[0]} and {labels[1]} have it" if labels else "is not in categories"
            raise ValueError(f"category_id {entry['category_id']} {problem}")
        if not isinstance(bbox := entry["bbox"], list) or len(bbox) != 4:
            raise ValueError(f"bbox must be [left, top, width, height], not {bbox!r:.60}")
        left, top, width, height = map(parse_coordinate, bbox)
        is_crowd, *ignore_flags = (parse_flag(key, entry.get(key)) for key in ("iscrowd", "ignore", "difficult"))
        return LabeledBox(labels[0], (left, top, left + width, top + height), is_crowd, any(ignore_flags))

    images_by_id = _parse_images(file, image_entries, record_skip)
    for number, entry in enumerate(object_entries, 1):
        fields = entry if isinstance(entry, dict) else {}
        location = f"annotation {fields.get('id', f'number {number}')}"
        if images := images_by_id.get(_normalize_id(fields.get("image_id"))):
            images[0].add_object(f"{file.name}, {location}", partial(parse_object, fields))
        else:
            record_skip(file, f"{location}: no image has the image_id {fields.get('image_id')!r:.60}")
    annotations = []
    for image_id, images in images_by_id.items():
        names = list(dict.fromkeys(image.image_name for image in images))
        if len(names) == 1:
            annotations.append(images[0])
            continue
        for name in names:
            record_skip(
                resolve_path(file, name),
                f"ambiguous: {file.name} gives the id {image_id} to both {names[0]} and {names[1]}; "
                "give each image a unique id",
            )
    return annotations


def _parse_images(file: Path, entries: list[Any], record_skip: SkipCallback) -> dict[str, list[ImageAnnotation]]:
    """Return an empty annotation for each valid entry of `images`, grouped by id."""
    images_by_id = defaultdict(list)
    for number, entry in enumerate(entries, 1):
        try:
            image_id, name = _normalize_id(entry["id"]), str(entry["file_name"])
            image_size = parse_image_size(entry.get("width"), entry.get("height"))
        except (ValueError, TypeError, LookupError) as error:
            record_skip(file, f"image number {number} needs an id, a file_name and a numeric size: {error}")
        else:
            images_by_id[image_id].append(ImageAnnotation(image_size=image_size, image_name=name))
    return images_by_id


def _normalize_id(value: object) -> str:
    """Return one key for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
