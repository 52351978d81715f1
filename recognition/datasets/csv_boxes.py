"""The box columns of a CSV file: their meaning, their units and their decimal mark."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from ...errors import InputError
from ...media.boxes import Box
from ...utils.number_parsing import is_missing, parse_number
from ...utils.spreadsheet import SpreadsheetRow
from .annotations import NORMALIZED_SIZE, Size, convert_centered_box, is_inside_image, parse_image_size, read_image_size

_TOP_LEFT_HEADERS = (("left", "top"), ("xmin", "ymin"), ("x1", "y1"), ("xtl", "ytl"), ("minx", "miny"), ("x", "y"))
_BOTTOM_RIGHT_HEADERS = (("right", "bottom"), ("xmax", "ymax"), ("x2", "y2"), ("xbr", "ybr"), ("maxx", "maxy"))
_CENTER_HEADERS = (("xcenter", "ycenter"), ("centerx", "centery"), ("cx", "cy"), ("xc", "yc"))
_SIZE_HEADERS = (("w", "h"), ("width", "height"))
_IMAGE_SIZE_HEADERS = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("imgw", "imgh"))
_BOX_PREFIXES = ("bbox", "box", "roi", "")
_MAX_FRACTION = 1.5  # a normalized box may overhang its image


class BoxColumns:
    """Parses the boxes of one CSV file.

    Attributes:
        columns: The indices of the box and image size columns; empty if the file has no boxes.
    """

    def __init__(
        self,
        file: Path,
        headers: Sequence[str],
        rows: Sequence[SpreadsheetRow],
        delimiter: str,
        get_image_path: Callable[[SpreadsheetRow], Path],
    ) -> None:
        """Infer the format of the boxes.

        Args:
            file: The CSV file, for error messages.
            headers: The column names, in lower case and without punctuation.
            rows: The rows below the headers.
            delimiter: The cell separator.
            get_image_path: Returns the image of a row.

        Raises:
            InputError: The decimal mark, or the meaning of the columns x and y, is ambiguous.
        """

        def find_columns(pairs: Sequence[tuple[str, str]], prefixes: Sequence[str] = _BOX_PREFIXES) -> list[int]:
            candidates = ([prefix + name for name in pair] for prefix, pair in product(prefixes, pairs))
            return next((list(map(headers.index, names)) for names in candidates if {*names} <= {*headers}), [])

        top_left, bottom_right = find_columns(_TOP_LEFT_HEADERS), find_columns(_BOTTOM_RIGHT_HEADERS)
        center, box_size = find_columns(_CENTER_HEADERS), find_columns(_SIZE_HEADERS)
        self._has_corners = bool(top_left and bottom_right)
        self._is_centered = bool(center) and not self._has_corners
        columns = top_left + bottom_right if self._has_corners else (center or top_left) + box_size
        self._box_columns = columns if len(columns) == 4 else []
        size_columns = find_columns(_IMAGE_SIZE_HEADERS, [""]) or find_columns(_SIZE_HEADERS[::-1], [""])
        self._size_columns = size_columns if self._box_columns and not {*size_columns} & {*columns} else []
        self.columns = self._box_columns + self._size_columns
        self._header_count = max((index + 1 for index, header in enumerate(headers) if header), default=0)
        self._delimiter = delimiter
        self._decimal_mark = _detect_decimal_mark(file, rows, self.columns, delimiter)
        parsed_rows = [(row, self._parse_cells(row, self._box_columns)) for row in rows if self._box_columns]
        parsed_rows = [(row, values) for row, values in parsed_rows if all(map(math.isfinite, values))]
        self._is_normalized = 2 * sum(max(values) <= _MAX_FRACTION for _, values in parsed_rows) > len(parsed_rows)
        if self._size_columns and self._has_corners and not find_columns(_IMAGE_SIZE_HEADERS, [""]):
            box_size_count = sum(self._has_box_size(row, values) for row, values in parsed_rows)
            self._size_columns = [] if 2 * box_size_count > len(parsed_rows) else self._size_columns
        has_unspecified_origin = self._box_columns and re.fullmatch("(b?box|roi)?x", headers[self._box_columns[0]])
        if has_unspecified_origin and not self._has_corners and self._may_be_centered(parsed_rows, get_image_path):
            row, values = parsed_rows[0]
            raise InputError(
                f"{file}, line {row.line} is ambiguous: x = {values[0]:g} and y = {values[1]:g} may be the box's "
                "corner or its center; rename these columns to left and top, or to x_center and y_center"
            )

    def has_box(self, row: SpreadsheetRow) -> bool:
        """Return whether any box cell of `row` has a value."""
        return not all(is_missing(row.cells[column]) for column in self._box_columns)

    def parse_box(self, row: SpreadsheetRow) -> tuple[Box | None, Size | None]:
        """Return the (left, top, right, bottom) box of `row`, and the image size that it refers to; None if absent.

        Raises:
            ValueError: The cells are not a box in the file's format.
        """
        if not self.has_box(row):
            return None, None
        cells = [row.cells[column] for column in self._box_columns]
        if self._delimiter == "," and any(map(str.isdigit, row.cells[self._header_count :])):
            raise ValueError("it has more cells than the header; quote the numbers that have decimal commas")
        values = self._parse_cells(row, self._box_columns)
        if not all(map(math.isfinite, values)):
            raise ValueError(f"a box must be four numbers such as 12{self._decimal_mark}5, not {' '.join(cells)}")
        if self._is_normalized != (max(values) <= _MAX_FRACTION):
            unit = "fractions of the image" if self._is_normalized else "pixels"
            raise ValueError(f"the box {' '.join(cells)} is not in {unit}, as the other rows are")
        return self._convert_box(values), self._parse_image_size(row)

    def _parse_cells(self, row: SpreadsheetRow, columns: Sequence[int]) -> list[float]:
        return [parse_number(row.cells[column], self._decimal_mark) for column in columns]

    def _convert_box(self, values: Sequence[float]) -> Box:
        if self._is_centered:
            return convert_centered_box(values)
        return values if self._has_corners else (*values[:2], values[0] + values[2], values[1] + values[3])

    def _parse_image_size(self, row: SpreadsheetRow) -> Size | None:
        if self._is_normalized:
            return NORMALIZED_SIZE
        if all(is_missing(row.cells[column]) for column in self._size_columns):
            return None
        if not all(map(math.isfinite, size := self._parse_cells(row, self._size_columns))):
            cells = " x ".join(row.cells[column] for column in self._size_columns)
            raise ValueError(f"the image size must be two numbers, not {cells}")
        return parse_image_size(*size)

    def _has_box_size(self, row: SpreadsheetRow, corners: Sequence[float]) -> bool:
        """Return whether the width and height columns of `row` measure its box, inclusively or not."""
        size = self._parse_cells(row, self._size_columns)
        return all(abs(corners[axis + 2] - corners[axis] - size[axis]) <= 1.01 for axis in (0, 1))

    def _may_be_centered(
        self,
        parsed_rows: Sequence[tuple[SpreadsheetRow, list[float]]],
        get_image_path: Callable[[SpreadsheetRow], Path],
    ) -> bool:
        """Return whether all boxes fit their images as centers, and are normalized or do not all fit as corners."""
        get_size, has_overhang = cache(read_image_size), False
        for row, values in parsed_rows:
            with suppress(ValueError):  # invalid rows and images are reported when they are used
                image_size = self._parse_image_size(row) or get_size(get_image_path(row))
                if not is_inside_image(convert_centered_box(values), image_size):
                    return False
                has_overhang |= not is_inside_image(self._convert_box(values), image_size)
        return self._is_normalized or has_overhang


def _detect_decimal_mark(file: Path, rows: Sequence[SpreadsheetRow], columns: Sequence[int], delimiter: str) -> str:
    """Return the decimal mark under which more cells are numbers; raise `InputError` if a tie matters."""
    cells = [(row.line, row.cells[column]) for row in rows for column in columns if not row.cells[column].isdigit()]
    point_count, comma_count = (sum(not math.isnan(parse_number(cell, mark)) for _, cell in cells) for mark in ".,")
    if point_count == comma_count:
        for line_number, cell in cells:
            is_plain = "," not in cell and delimiter == ","
            if not is_plain and abs(parse_number(cell, ".") - parse_number(cell, ",")) > 0:
                raise InputError(
                    f"{file}, line {line_number} is ambiguous: {cell!r} may have a decimal mark or a thousands mark; "
                    "write the boxes without thousands marks, and with other than three decimals"
                )
    return "," if comma_count > point_count else "."
