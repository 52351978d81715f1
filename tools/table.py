"""PCA of a CSV file's numeric columns: reading the table, fitting it, and writing the projections."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, filterfalse, islice, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..pca.basis import Basis
from ..pca.estimator import PCA
from ..utils.files import write_atomically
from ..utils.number_parsing import is_missing, is_number, parse_column
from ..utils.paths import StrPath
from ..utils.spreadsheet import Spreadsheet, SpreadsheetRow, read_spreadsheet
from ..utils.text import escape_csv_cell

Float64Array = NDArray[np.float64]

MAX_COVARIANCE_COLUMNS = 1000
_SAMPLE_ROWS = 200
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # a postal code or serial number, which must stay text
_SUMMARY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "(grand )?totals?|sum": np.sum,
    "average|avg|mean": np.mean,
    "median": np.median,
    "min(imum)?": np.min,
    "max(imum)?": np.max,
    r"sd|std?\.? ?dev|std|standard deviation": partial(np.std, ddof=1),
}


@dataclass(frozen=True)
class NumericTable:
    """A CSV file split into numeric and text columns.

    Attributes:
        columns: Names of the d numeric columns.
        values: Their (n, d) values.
        text_columns: The name and the n cells of each other column.
        notes: Warnings about how the file was read.
    """

    columns: list[str]
    values: Float64Array
    text_columns: list[tuple[str, Sequence[str]]]
    notes: list[str]


@dataclass(frozen=True)
class TableAnalysis:
    """The PCA of a table.

    Attributes:
        table: The input.
        scales: (d,) divisors applied to the columns before fitting.
        basis: The fit to the scaled columns.
        projections: (n, k) scores of the table's rows.
    """

    table: NumericTable
    scales: Float64Array
    basis: Basis
    projections: Float64Array

    @property
    def means(self) -> Float64Array:
        """(d,) column means, in the original units."""
        return np.asarray(self.basis.mean * self.scales)

    @property
    def component_names(self) -> list[str]:
        """The headings "PC1", "PC2" and so on."""
        return [f"PC{number}" for number in range(1, self.basis.rank + 1)]

    def compute_covariance(self) -> Float64Array | None:
        """Return the (d, d) covariance of the scaled columns, or None if d exceeds `MAX_COVARIANCE_COLUMNS`."""
        if len(self.scales) > MAX_COVARIANCE_COLUMNS:
            return None
        return np.atleast_2d(np.cov(self.table.values / self.scales, rowvar=False))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of `eigenlens pca table --json`, except the projections and the output path."""
        covariance = self.compute_covariance()
        return {
            "rows": len(self.projections),
            "columns": self.table.columns,
            "text_columns": [name for name, _ in self.table.text_columns],
            "means": self.means.tolist(),
            "scales": self.scales.tolist(),
            "covariance": None if covariance is None else covariance.tolist(),
            "eigenvalues": self.basis.variances.tolist(),
            "variance_shares": self.basis.variance_ratios.tolist(),
            "eigenvectors": self.basis.axes.tolist(),
        }

    def write_projections(self, path: StrPath) -> None:
        """Write the text columns, then one column per component, to `path` as UTF-8 CSV with decimal points."""
        names, text_columns = (
            [name for name, _ in self.table.text_columns],
            [cells for _, cells in self.table.text_columns],
        )
        with write_atomically(path) as file:
            stream = io.TextIOWrapper(file, "utf-8", newline="")
            writer = csv.writer(stream)
            writer.writerow([*map(escape_csv_cell, names), *self.component_names])
            for scores, *cells in zip(self.projections, *text_columns, strict=True):
                writer.writerow([*map(escape_csv_cell, cells), *scores.tolist()])
            stream.detach()


def analyze_table(table: NumericTable, components: float | None = None, *, standardize: bool = False) -> TableAnalysis:
    """Fit a PCA to a table's numeric columns.

    Args:
        table: The input.
        components: A number of components, a variance ratio between 0 and 1, or None for all.
        standardize: Scale each column to unit variance first.

    Returns:
        The fit and the projections.

    Raises:
        InputError: `components` is out of range.
    """
    scales = np.ones(len(table.columns))
    if standardize:
        scales = np.where(np.ptp(table.values, axis=0) > 0, table.values.std(axis=0, ddof=1), 1.0)
    scaled = table.values / scales
    basis = PCA(components).fit(scaled).basis_
    return TableAnalysis(table, scales, basis, basis.project_vectors(scaled))


def read_table(
    path: StrPath,
    *,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    header: bool | None = None,
    text: Collection[str] = (),
) -> NumericTable:
    """Read a CSV file. A column that is mostly numbers must be all numbers, unless `text` names it.

    Args:
        path: The file.
        encoding: Its text encoding.
        decimal: The decimal mark, "." or ","; detected if None.
        header: Whether the first row holds column names; detected if None.
        text: Names of columns to pass through as text.

    Returns:
        The table, without trailing summary rows.

    Raises:
        InputError: The file is unreadable or ambiguous, a number is missing or invalid, or there is too little data.
    """
    sheet = read_spreadsheet(path, encoding)
    try:
        return _parse_table(sheet, decimal, header, text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse_table(sheet: Spreadsheet, decimal: str | None, header: bool | None, text: Collection[str]) -> NumericTable:
    rows, notes = sheet.rows, []
    if header or (header is None and _has_header(sheet)):
        header_cells, rows = rows[0].cells, rows[1:]
    else:
        header_cells = [""] * len(rows[0].cells)
        notes.append(f"There is no header: row {rows[0].line} is read as data (see --header).")
    names = [name or f"column {number}" for number, name in enumerate(header_cells, 1)]
    if unknown_names := set(text) - set(names):
        raise InputError(f"no column is named {min(unknown_names)!r}; the columns are {', '.join(names[:30])}")
    if len(rows) < 2:
        raise InputError(f"PCA needs at least two rows of numbers, got {len(rows)}")
    columns = list(zip(*(row.cells for row in rows), strict=True))
    numeric_indices = [index for index, cells in enumerate(columns) if names[index] not in text and _is_numeric(cells)]
    if numeric_indices[:1] == [0] and any(header_cells) and not header_cells[0] and _is_row_index(columns[0]):
        numeric_indices.remove(0)
    if not numeric_indices:
        raise InputError("no column holds numbers; are the cells separated by commas, semicolons or tabs?")
    numeric_names, cells = [names[index] for index in numeric_indices], [columns[index] for index in numeric_indices]
    values = _parse_numeric_columns(cells, numeric_names, rows, decimal, sheet.delimiter)
    data_row_count = _count_data_rows(rows, values)
    notes += [f"Row {row.line} sums up those above, and is left out." for row in rows[data_row_count:]]
    values = values[:data_row_count]
    text_indices = sorted(set(range(len(names))) - set(numeric_indices))
    return NumericTable(
        numeric_names, values, [(names[index], columns[index][: len(values)]) for index in text_indices], notes
    )


def _count_data_rows(rows: Sequence[SpreadsheetRow], values: Float64Array) -> int:
    """Return the row count without trailing rows that are labeled as totals or means and have matching values."""
    summary_functions = [
        [
            function
            for pattern, function in _SUMMARY_FUNCTIONS.items()
            if any(re.fullmatch(rf"({pattern})\.?:?", cell, re.I) for cell in row.cells)
        ]
        for row in rows[-8:]
    ]
    trailing_summaries = list(takewhile(bool, reversed(summary_functions)))
    for count in range(max(len(rows) - len(trailing_summaries), 2), len(rows)):
        expected = summary_functions[count - len(rows)][0](values[:count], axis=0)
        if np.isclose(expected, values[count], rtol=1e-2, atol=0).any():
            return count
    return len(rows)


def _is_row_index(cells: Sequence[str]) -> bool:
    """Return whether `cells` are distinct integers, like the unnamed index column that pandas and R write."""
    return all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _is_numeric(cells: Sequence[str]) -> bool:
    # Falls back to all cells if the sample is blank.
    sampled_cells = chain(cells[:: len(cells) // _SAMPLE_ROWS + 1], cells)
    sample = list(islice(filterfalse(is_missing, sampled_cells), min(len(cells), _SAMPLE_ROWS)))
    if not sample or (all(map(str.isdigit, sample)) and any(map(_IDENTIFIER.fullmatch, sample))):
        return False
    return 2 * sum(map(is_number, sample)) >= len(sample)


def _has_header(sheet: Spreadsheet) -> bool:
    """Return whether the first row has text above numeric columns; raise `InputError` if it is ambiguous."""
    first_row, other_rows = sheet.rows[0], sheet.rows[1:_SAMPLE_ROWS]
    if not other_rows:
        return True
    columns = list(zip(first_row.cells, zip(*(row.cells for row in other_rows), strict=True), strict=True))
    numeric_flags = [_is_numeric(cells) for _, cells in columns]
    first_values = [
        first_cell
        for (first_cell, _), is_numeric in zip(columns, numeric_flags, strict=True)
        if is_numeric and not is_missing(first_cell)
    ]
    number_count = sum(map(is_number, first_values))
    if not number_count:
        return True
    if number_count == len(first_values):
        text_columns = [column for column, is_numeric in zip(columns, numeric_flags, strict=True) if not is_numeric]
        if any(first_cell in cells for first_cell, cells in text_columns if first_cell):
            return False
        if not (text_columns or sheet.titles or _is_arithmetic_series(first_values)):
            return False
    elif not is_number(first_row.cells[0]) and not is_missing(first_row.cells[0]) and numeric_flags[0]:
        return True
    raise InputError(f"row {first_row.line} could be a header or data; say which with --header or --no-header")


def _is_arithmetic_series(cells: Sequence[str]) -> bool:
    """Return whether `cells` are evenly increasing integers, such as years or wavelengths."""
    if len(cells) < 3 or not all(cell.isascii() and cell.isdigit() and len(cell) < 9 for cell in cells):
        return False
    steps = np.diff([int(cell) for cell in cells])
    return bool(steps[0] > 0 and (steps == steps[0]).all() and (len(cells) > 4 or int(cells[0]) > 1800))


def _parse_numeric_columns(
    columns: Sequence[Sequence[str]], names: list[str], rows: list[SpreadsheetRow], decimal: str | None, delimiter: str
) -> Float64Array:
    """Parse all columns with one decimal mark; raise `InputError` for the first ambiguous or invalid cell."""

    def locate_cells(invalid_mask: NDArray[np.bool_]) -> Iterator[tuple[str, str]]:
        for row, column in np.argwhere(invalid_mask):
            yield f"row {rows[row].line}, column {names[column]!r}", columns[column][row]

    decimal = (
        decimal or _detect_decimal_mark([cells[:_SAMPLE_ROWS] for cells in columns]) or _detect_decimal_mark(columns)
    )
    values = _parse_columns(columns, decimal or ("," if delimiter == ";" else "."))
    if decimal is None:
        ambiguous_mark = "." if delimiter == ";" else ","
        ambiguous_mask = np.array([[ambiguous_mark in cell for cell in cells] for cells in columns]).T
        for location, cell in locate_cells(ambiguous_mask & ~np.isnan(values)):
            raise InputError(
                f"{location}: {cell!r} could have a decimal mark or a thousands mark; "
                "say which the file uses with --decimal . or --decimal ,"
            )
    invalid_mask = ~np.isfinite(values)
    for location, cell in locate_cells(invalid_mask):
        suffix = f" (and {invalid_mask.sum() - 1} more)" if invalid_mask.sum() > 1 else ""
        if is_missing(cell):
            raise InputError(f"{location}: a number is missing{suffix}; fill it in, or remove the row")
        raise InputError(
            f"{location}: {cell[:60]!r} is not a number like the others{suffix}; "
            "correct it, or pass the column through with --text"
        )
    return values


def _parse_columns(columns: Sequence[Sequence[str]], decimal: str) -> Float64Array:
    return np.column_stack([parse_column(cells, decimal) for cells in columns])


def _detect_decimal_mark(columns: Sequence[Sequence[str]]) -> str | None:
    """Return the decimal mark under which more cells parse, or None for a tie."""
    point_failures, comma_failures = (np.count_nonzero(np.isnan(_parse_columns(columns, mark))) for mark in ".,")
    return None if point_failures == comma_failures else "." if point_failures < comma_failures else ","
