"""Parsing numbers as spreadsheets format them: decimal commas, thousands separators, currency and percent signs."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_MISSING_VALUES = frozenset({"", "-", "--", "?", ".", "\u2013", "\u2014", "na", "n/a", "nan", "none", "null"})
_FORMULA_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!|NV)")
_CURRENCY_AND_PADDING = re.compile(r"^'|[$\u00a3\u00a5\u20ac\u20b9]\s?|\s(?=[$\u00a3\u00a5\u20ac\u20b9%])")
_GROUP_SEPARATORS = " \u00a0\u2009\u202f'\u2019"
_PLAIN_NUMBERS = re.compile(r"[-+0-9.eE\n]*")


def _compile_number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    group = f"[{grouping}{_GROUP_SEPARATORS}]"
    integer_part = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*"
    return re.compile(rf"([-+]?)({integer_part})(?:[{decimal}](\d*))?([eE][-+]?\d+)?(%?)", re.ASCII)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty, a placeholder such as "n/a", or a formula error such as "#DIV/0!"."""
    return cell.lower() in _MISSING_VALUES or _FORMULA_ERROR.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Return whether `cell` parses as a number with either decimal mark."""
    return any(not math.isnan(parse_number(cell, decimal)) for decimal in _NUMBER_PATTERNS)


def parse_number(cell: str, decimal: str) -> float:
    """Return the value of `cell` with the `decimal` mark "." or ",", or NaN. "5%" is 0.05; "(5)" and "5-" are -5."""
    cell = _CURRENCY_AND_PADDING.sub("", cell.replace("\u2212", "-"))
    if cell.startswith("(") and cell.endswith(")"):
        cell = f"-{cell[1:-1]}"
    elif cell.endswith("-"):
        cell = f"-{cell[:-1]}"
    match = _NUMBER_PATTERNS[decimal].fullmatch(cell)
    if not match or not (match[2] or match[3]):
        return math.nan
    sign, integer_part, fraction, exponent, percent = match.groups("")
    value = float(f"{sign}{''.join(filter(str.isdigit, integer_part))}.{fraction}{exponent}")
    return value / 100 if percent else value


def parse_column(cells: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """Return the (n,) `parse_number` values of n `cells` with the `decimal` mark; vectorized if none is formatted."""
    text = "\n".join(cells)
    if decimal == ",":
        text = text.replace(".", "?").replace(",", ".")
    if _PLAIN_NUMBERS.fullmatch(text) and text.count("\n") == len(cells) - 1:
        try:
            return np.array(text.split("\n"), np.float64)
        except ValueError:
            pass
    values = {cell: parse_number(cell, decimal) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], np.float64)
