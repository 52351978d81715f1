"""CSV parsing for spreadsheet exports, which may have title rows, blank columns and any of four delimiters."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .paths import StrPath

MAX_BYTES = 250_000_000
_DELIMITERS = "\t;|,"  # ties go to the earlier one, since commas are common inside cells
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=([^\r\n])"?(?=[\r\n])', re.I)  # Excel's optional first line
_SAMPLE_ROWS = 200


class SpreadsheetRow(NamedTuple):
    """A row's starting `line` in the file, from 1, and its `cells`, stripped of surrounding whitespace."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Spreadsheet:
    """A parsed CSV file.

    Attributes:
        rows: One or more rows of equal length, without blank rows and columns.
        titles: The rows above the table.
        delimiter: The cell separator.
    """

    rows: list[SpreadsheetRow]
    titles: list[SpreadsheetRow]
    delimiter: str


def read_spreadsheet(path: StrPath, encoding: str = "utf-8-sig") -> Spreadsheet:
    """Read a table whose cells are separated by commas, semicolons, tabs or vertical bars.

    Args:
        path: The CSV file.
        encoding: Its text encoding, which is never guessed.

    Returns:
        The table and its title rows.

    Raises:
        InputError: The file is unreadable, empty, larger than `MAX_BYTES`, not in `encoding`, or misquoted.
    """
    text = _read_text(path, encoding)
    if directive := _SEPARATOR_DIRECTIVE.match(text):
        text, delimiter = text[directive.end() :], directive[1]
    else:
        sample = text[:2_000_000]
        delimiter = max(
            _DELIMITERS, key=lambda candidate: (_count_regular_rows(sample, candidate), candidate in sample)
        )
    try:
        rows = list(_parse_rows(text, delimiter))
    except InputError as error:
        raise InputError(f"{path}, {error}") from error
    if not rows:
        raise InputError(f"{path} is empty")
    title_count = _count_title_rows(rows)
    return Spreadsheet(_align_columns(rows[title_count:]), rows[:title_count], delimiter)


def _read_text(path: StrPath, encoding: str) -> str:
    try:
        with Path(path).open("rb") as file:
            too_large = Path(path).stat().st_size > MAX_BYTES
            data = b"" if too_large else file.read(MAX_BYTES + 1)  # a pipe reports no size
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if too_large or len(data) > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB")
    hint = "save it as CSV in UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16"
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise InputError(f"{encoding!r} is not a known encoding; give --encoding one like cp1252") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding.removesuffix('-sig')} text; {hint}") from error
    if "\0" in text:
        raise InputError(f"{path} contains NUL bytes; {hint}")
    return text.removeprefix("\ufeff")


def _parse_rows(text: str, delimiter: str) -> Iterator[SpreadsheetRow]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for raw_cells in reader:
            if any(cells := list(map(str.strip, raw_cells))):
                yield SpreadsheetRow(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line_number}: a quoted cell does not end where it should ({error})") from error


def _count_regular_rows(text: str, delimiter: str) -> int:
    """Count the leading rows that `delimiter` splits into their most common number of cells, if above one.

    `csv.Sniffer` is no substitute: it fails on title rows and ragged rows, and splits `1;6,0` at the comma.
    """
    widths: Counter[int] = Counter()
    with suppress(InputError):
        for _, cells in islice(_parse_rows(text, delimiter), _SAMPLE_ROWS):
            if len(cells) > 1 and not any(cell.count('"') % 2 for cell in cells):
                widths[len(cells)] += 1
    return max(widths.values(), default=0)


def _count_title_rows(rows: list[SpreadsheetRow]) -> int:
    """Count the leading titles: single cells at the left, or narrower rows followed by a blank line."""
    filled_columns = [[index for index, cell in enumerate(row.cells) if cell] for row in rows[:_SAMPLE_ROWS]]
    width = Counter(len(columns) for columns in reversed(filled_columns)).most_common(1)[0][0]
    if width == 1:
        width = max(map(len, filled_columns))
    title_count = 0
    for index, columns in enumerate(filled_columns[:-1]):
        if len(columns) >= width:
            break
        next_columns = filled_columns[index + 1]
        is_single_cell = index == title_count and len(columns) == 1 and (width > 2 or columns[0] <= next_columns[0])
        is_separated = rows[index + 1].line > rows[index].line + 1 and len(columns) < len(next_columns) - 1
        if is_single_cell or is_separated:
            title_count = index + 1
    return title_count


def _align_columns(rows: list[SpreadsheetRow]) -> list[SpreadsheetRow]:
    width = max(len(row.cells) for row in rows)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    used_columns = [index for index in range(width) if any(row.cells[index] for row in rows)]
    if len(used_columns) == width:
        return rows
    return [SpreadsheetRow(line_number, [cells[index] for index in used_columns]) for line_number, cells in rows]
