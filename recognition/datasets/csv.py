"""CSV files of image paths, labels and optional boxes."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from ...errors import InputError
from ...media.formats import IMAGE_SUFFIXES, get_suffix
from ...utils.spreadsheet import SpreadsheetRow, read_spreadsheet
from .annotations import (
    ImageAnnotation,
    LabeledBox,
    SkipCallback,
    normalize_label,
    parse_flag,
    read_image_size,
    resolve_path,
    scale_box,
)
from .classification import ClassificationDataset
from .csv_boxes import BoxColumns

_LABEL_HEADERS = ("label", "class", "classname", "labelname", "classid", "category", "person", "subject")
_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image", "picture", "photo")
_FLAG_HEADERS = ("iscrowd", "difficult")


class _AnnotationTable:
    """The `rows` of a CSV file below its headers, with the path, label, flag and box columns inferred."""

    def __init__(self, file: Path, encoding: str) -> None:
        spreadsheet = read_spreadsheet(file, encoding)
        self._file, self.rows = file, spreadsheet.rows
        headers = [re.sub(r"[\W_]", "", cell.casefold()) for cell in self.rows[0].cells]
        self._path_column = _find_path_column(file, self.rows, headers)
        if _is_image_path(file, self.rows[0].cells[self._path_column]):
            headers = [""] * len(headers)
        else:
            self.rows = self.rows[1:]
        self.box_columns = BoxColumns(file, headers, self.rows, spreadsheet.delimiter, self.get_path)
        self._flag_columns = {name: headers.index(name) for name in _FLAG_HEADERS if name in headers}
        known_columns = {self._path_column, *self.box_columns.columns, *self._flag_columns.values()}
        other_columns = [column for column in range(len(headers)) if column not in known_columns]
        label_columns = [column for name in _LABEL_HEADERS for column in other_columns if headers[column] == name]
        if not label_columns and len(other_columns) != 1:
            raise InputError(f"cannot tell which column of {file} holds the labels; add the headers path and label")
        self._label_column = (label_columns or other_columns)[0]

    def has_path(self, row: SpreadsheetRow) -> bool:
        return bool(row.cells[self._path_column])

    def get_path(self, row: SpreadsheetRow) -> Path:
        return resolve_path(self._file, row.cells[self._path_column])

    def get_label(self, row: SpreadsheetRow) -> str:
        return normalize_label(row.cells[self._label_column])

    def parse_object(self, row: SpreadsheetRow, annotation: ImageAnnotation) -> LabeledBox:
        """Return the object in `row`. The first one of an image sets the `image_size` of its `annotation`."""
        box, image_size = self.box_columns.parse_box(row)
        if box is None:
            raise ValueError(f"a row of {self.get_label(row)} has no left, top, right and bottom")
        if annotation.objects and image_size != annotation.image_size:
            raise ValueError("its image width and height differ from those in an earlier row of the image")
        annotation.image_size = image_size
        flags = {name: parse_flag(name, row.cells[column]) for name, column in self._flag_columns.items()}
        return LabeledBox(self.get_label(row), box, *(flags.get(name, False) for name in _FLAG_HEADERS))


def load_csv_dataset(file: Path, encoding: str = "utf-8-sig") -> ClassificationDataset:
    """Load a dataset, inferring the path, label and box columns.

    Args:
        file: The absolute path of the CSV file. Relative image paths are resolved against its directory.
        encoding: The file's text encoding.

    Returns:
        The dataset, with one item per usable row, and the other rows in `skipped`. Boxes are in pixels, so an image
        is decoded if its box is normalized or its row states an image size.

    Raises:
        InputError: The file is unreadable, its columns are ambiguous, or no row is usable.
    """
    table, dataset, get_size = _AnnotationTable(file, encoding), ClassificationDataset(), cache(read_image_size)
    for row in table.rows:
        path, label = table.get_path(row), table.get_label(row)
        if not table.has_path(row):
            dataset.record_skip(file, f"line {row.line} has no path")
        elif not label:
            dataset.record_skip(path, f"line {row.line} has no label")
        else:
            try:
                box, image_size = table.box_columns.parse_box(row)
                dataset.add_item(path, label, scale_box(box, image_size, get_size(path)) if box and image_size else box)
            except ValueError as error:
                dataset.record_skip(path, f"line {row.line}: {error}")
    if not dataset.items:
        cause = f"; first error: {dataset.skipped[0]['reason']}" if dataset.skipped else ""
        raise InputError(f"{file} has no row with a path, a label and a valid or empty box{cause}")
    return dataset


def read_csv_annotations(file: Path, encoding: str, record_skip: SkipCallback) -> dict[Path, ImageAnnotation]:
    """Read the boxes of a CSV file. A row with only a path is a background image.

    Args:
        file: The absolute path of the CSV file.
        encoding: Its text encoding.
        record_skip: Receives each row without a path.

    Returns:
        The annotations by image path. Invalid rows are recorded in their `errors`.

    Raises:
        InputError: The file is unreadable, or its columns are ambiguous.
    """
    table, annotations = _AnnotationTable(file, encoding), defaultdict[Path, ImageAnnotation](ImageAnnotation)
    for row in table.rows:
        if not table.has_path(row):
            record_skip(file, f"line {row.line} has no path")
            continue
        annotation = annotations[table.get_path(row)]
        if table.get_label(row) or table.box_columns.has_box(row):
            annotation.add_object(f"{file.name}, line {row.line}", partial(table.parse_object, row, annotation))
    return annotations


def _find_path_column(file: Path, rows: Sequence[SpreadsheetRow], headers: list[str]) -> int:
    """Return the column with the most existing files, then the most image suffixes, then a known header."""

    def score_column(column: int) -> tuple[int, int, bool]:
        cells = [row.cells[column] for row in rows[:100]]
        existing_count = sum(os.path.isfile(resolve_path(file, cell)) for cell in cells)
        return existing_count, sum(_is_image_path(file, cell) for cell in cells), headers[column] in _PATH_HEADERS

    column = max(range(len(headers)), key=score_column)
    if not any(score_column(column)):
        raise InputError(f"no column of {file} contains image paths; it needs a column of paths and one of labels")
    return column


def _is_image_path(file: Path, cell: str) -> bool:
    return get_suffix(cell) in IMAGE_SUFFIXES or os.path.isfile(resolve_path(file, cell))
