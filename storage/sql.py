"""Building blocks for SQL statements."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam, func, insert, select
from sqlalchemy.sql.expression import SelectBase

from ..utils.arrays import Ids
from ..utils.paths import SEPARATOR


def build_in_clause(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """Return `column IN (...)` for the values of `bind_ids` or `bind_strings`, whose number has no limit."""
    return column.in_(select(func.json_each(bindparam("members")).table_valued("value").c.value))


def bind_ids(ids: Iterable[int]) -> dict[str, str]:
    """Return the parameter of `build_in_clause` for `ids`, which may be numpy integers."""
    return {"members": json.dumps(list(map(int, ids)))}


def bind_strings(strings: Iterable[str]) -> dict[str, str]:
    """Return the parameter of `build_in_clause` for `strings`."""
    return {"members": json.dumps(list(strings))}


def build_subtree_clause(column: ColumnElement[bytes], directory: bytes) -> ColumnElement[bool]:
    """Return the condition that the path in `column` is `directory` or below it.

    It is a range comparison of bytes, because LIKE has wildcards and ignores case.
    """
    stem = directory.rstrip(SEPARATOR)
    return (column == directory) | ((column >= stem + SEPARATOR) & (column < stem + bytes([SEPARATOR[0] + 1])))


def upsert_rows(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert or replace whole `rows` of `table` on `connection`. Tuples bind faster than dictionaries."""
    if rows:
        connection.exec_driver_sql(str(insert(table).prefix_with("OR REPLACE").compile(connection)), rows)


def read_id_array(connection: Connection, query: SelectBase) -> Ids:
    """Run the one-column `query` on `connection` and return its non-null values.

    They are fetched as one string, which is several times as fast as a row for each.
    """
    text = connection.scalar(select(func.group_concat(query.subquery().c[0])))
    return np.fromstring(text or "", np.int64, sep=",")


def count_rows(connection: Connection, query: Select[Any]) -> int:
    """Return the number of rows that `query` selects on `connection`."""
    return int(connection.execute(select(func.count()).select_from(query.subquery())).scalar_one())
