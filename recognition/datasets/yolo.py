"""The YOLO text annotation format.

A row is a class id, then a box, a box with keypoints, or a polygon, then optionally a confidence and a track id. One
row does not always show which, so the format is inferred from all rows that share a class file.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from .annotations import (
    NORMALIZED_SIZE,
    ImageAnnotation,
    LabeledBox,
    SkipCallback,
    compute_bounding_box,
    convert_centered_box,
    is_inside_image,
    parse_coordinate,
)
from .yolo_config import YoloConfig, YoloConfigFinder, read_utf8

_MIN_ROW_FRACTION = 0.8  # of rows that must agree on a format, so that an invalid row does not change it
_MIN_TRACK_ROWS = 3  # this many triangles do not all end exactly on the image border
_KEYPOINT_MARGIN = 0.02  # fraction of the image size by which a keypoint may lie outside its box
_EXPECTED_ROW = "expected a class id, then the center x, y, width and height as fractions of the image"

_Values = Sequence[float]


class _Row(NamedTuple):
    image_path: Path
    location: str
    class_id: float
    values: _Values  # empty if the row is not numeric


class _RowFormat(NamedTuple):
    starts_with_box: bool = False
    starts_with_track_id: bool = False
    ends_with_track_id: bool = False


def read_yolo(
    files_by_image: Mapping[Path, Path], source: Path, record_skip: SkipCallback
) -> dict[Path, ImageAnnotation]:
    """Parse a dataset's YOLO files.

    Args:
        files_by_image: The text file of each image.
        source: The dataset directory. Class files are sought from each text file up to its parent.
        record_skip: Receives each image whose file is unreadable.

    Returns:
        The annotations by image, in normalized coordinates. Invalid rows are recorded in their `errors`.

    Raises:
        InputError: The class names or the row format are ambiguous, or a class file is malformed.
    """
    annotations, configs, rows_by_config_file = {}, {}, defaultdict[Path | None, list[_Row]](list)
    find_config = cache(YoloConfigFinder(source).find_config)
    for image_path, file in files_by_image.items():
        try:
            rows = _read_rows(file, image_path)
        except InputError as error:
            record_skip(image_path, str(error))
            continue
        annotations[image_path] = ImageAnnotation(image_size=NORMALIZED_SIZE)
        has_boxes = any(len(row.values) >= 4 for row in rows)
        config = find_config(file.parent, image_path.parent) if has_boxes else YoloConfig()
        configs[config.file] = config
        rows_by_config_file[config.file] += rows
    for config_file, rows in rows_by_config_file.items():
        row_format = _infer_row_format(rows, configs[config_file])
        for row in rows:
            annotations[row.image_path].add_object(
                row.location, partial(_parse_object, row, row_format, configs[config_file])
            )
    return annotations


def _read_rows(file: Path, image_path: Path) -> list[_Row]:
    rows = []
    for line_number, line in enumerate(read_utf8(file).splitlines(), 1):
        if line.strip():
            numbers = [0.0]
            with suppress(ValueError):
                numbers = list(map(parse_coordinate, line.split()))
            rows.append(_Row(image_path, f"{file.name}, line {line_number}", numbers[0], numbers[1:]))
    return rows


def _infer_row_format(rows: Sequence[_Row], config: YoloConfig) -> _RowFormat:
    if config.keypoint_value_count:
        return _RowFormat(starts_with_box=True)
    if long_rows := [row for row in rows if len(row.values) > 5]:
        row_format = _infer_long_row_format(long_rows, config)
    else:
        row_format = _RowFormat()
    rows = [row for row in rows if len(row.values) == 5]
    if _holds_for_most(rows, lambda values: values[0].is_integer() and _starts_with_box(values[1:])):
        return row_format._replace(starts_with_track_id=True)  # as in JDE and FairMOT
    if not _holds_for_most(rows, _starts_with_box) and _holds_for_most(
        rows, lambda values: _starts_with_box(values[1:])
    ):
        location = next(row.location for row in rows if not _starts_with_box(row.values))
        raise InputError(
            f"{location} is ambiguous: its box fits the image only if the confidence comes before it; "
            "move the confidence to the end of each row, or remove it"
        )
    return row_format


def _infer_long_row_format(rows: Sequence[_Row], config: YoloConfig) -> _RowFormat:
    """Distinguish polygons from boxes with further columns, in `rows` of six or more values."""

    def has_integer_column(index: int) -> bool:
        return _holds_for_most(rows, lambda values: values[index].is_integer())

    def has_track_ids(index: int) -> bool:
        return has_integer_column(index) and any(_is_track_id(row.values[index]) for row in rows)

    polygon_format = _RowFormat(ends_with_track_id=has_track_ids(-1))
    if config.has_polygons:
        return polygon_format
    if _holds_for_most(rows, _has_visibility_flags):
        return _RowFormat(starts_with_box=True)
    if _holds_for_most(rows, lambda values: len(values) == 6):
        has_constant_id = len(rows) >= _MIN_TRACK_ROWS and (has_integer_column(4) or has_integer_column(5))
        if has_track_ids(4) or has_track_ids(5) or (has_constant_id and _holds_for_most(rows, _starts_with_box)):
            return _RowFormat(starts_with_box=True)
    may_be_track_id = not polygon_format.ends_with_track_id and all(
        row.values[-1] == 1 and len(row.values) % 2 == 0 for row in rows
    )
    value_count = len(rows[len(rows) // 2].values)
    if may_be_track_id or _holds_for_most(
        rows, lambda values: len(values) == value_count and _may_have_keypoints(values) and not _is_rectangle(values)
    ):
        remedy = "remove the track ids" if may_be_track_id else "add `kpt_shape` to the dataset's YAML file"
        raise InputError(
            f"{rows[0].location} is ambiguous: its {len(rows[0].values)} values may be a polygon, or "
            f"{'end with a confidence and a track id' if may_be_track_id else 'a box with keypoints'}; {remedy}, "
            "or for polygons add `task: segment` beside `names` in the YAML file"
        )
    return polygon_format


def _holds_for_most(rows: Sequence[_Row], predicate: Callable[[_Values], bool]) -> bool:
    return bool(rows) and sum(predicate(row.values) for row in rows) >= _MIN_ROW_FRACTION * len(rows)


def _is_track_id(value: float) -> bool:
    """Return whether `value` is an integer that cannot be a normalized coordinate."""
    return value.is_integer() and value not in (0, 1)


def _starts_with_box(values: _Values) -> bool:
    return min(values[2:4]) > 0 and is_inside_image(convert_centered_box(values))


def _has_visibility_flags(values: _Values) -> bool:
    """Return whether a box is followed by (x, y, visibility) triples."""
    flags = values[6::3]
    return (
        (len(values) - 4) % 3 == 0
        and set(flags) <= {0, 1, 2}
        and (2 in flags or _may_have_keypoints(values, strides=(3,)))
    )


def _may_have_keypoints(values: _Values, strides: Sequence[int] = (2, 3)) -> bool:
    """Return whether a box is followed by points that are inside it or at (0, 0), and up to two other columns."""
    left, top, right, bottom = convert_centered_box(values)

    def is_keypoint(x: float, y: float) -> bool:
        return x == y == 0 or max(left - x, x - right, top - y, y - bottom) <= _KEYPOINT_MARGIN

    ends = {len(values), len(values) - 1, len(values) - (2 if values[-1].is_integer() else 1)}
    return _starts_with_box(values) and any(
        end > 4 and (end - 4) % stride == 0 and all(map(is_keypoint, values[4:end:stride], values[5:end:stride]))
        for stride in strides
        for end in ends
    )


def _is_rectangle(values: _Values) -> bool:
    """Return whether `values` start with four vertices whose diagonals bisect each other, as an oriented box's do."""
    return 8 <= len(values) <= 10 and all(
        abs(values[axis] + values[axis + 4] - values[axis + 2] - values[axis + 6]) < 0.005 for axis in (0, 1)
    )


def _parse_object(row: _Row, row_format: _RowFormat, config: YoloConfig) -> LabeledBox:
    values = row.values
    if len(values) < 4 or not row.class_id.is_integer() or row.class_id < 0:
        raise ValueError(_EXPECTED_ROW)
    if config.keypoint_value_count and len(values) > 4 and not 0 <= len(values) - 4 - config.keypoint_value_count <= 2:
        raise ValueError(f"kpt_shape requires {config.keypoint_value_count} keypoint values, not {len(values) - 4}")
    if len(values) == 5 and row_format.starts_with_track_id:
        values = values[1:]
    elif len(values) > 5 and row_format.starts_with_box:
        values = values[:4]
    elif len(values) > 4 and values[-1].is_integer() and (row_format.ends_with_track_id or _is_track_id(values[-1])):
        values = values[:-1]
    if len(values) % 2:
        *values, confidence = values
        if not 0 <= confidence <= 1:
            raise ValueError(f"{confidence:g} is neither a confidence from 0 to 1 nor an integer track id")
    if not all(-1 <= value <= 2 for value in values):
        raise ValueError(_EXPECTED_ROW)
    if config.class_names is not None and row.class_id not in config.class_names:
        raise ValueError(f"class {row.class_id:g} has no name in {config.file}")
    return LabeledBox(
        str(int(row.class_id)) if config.class_names is None else config.class_names[int(row.class_id)],
        convert_centered_box(values) if len(values) == 4 else compute_bounding_box(values),
    )
