"""Pairs of images that the user has labelled as distinct.

A label must be saved at once, even while another process holds the writer lock. So it is first an empty file whose
name encodes it, and the next writer moves it into the database.
"""

import time
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from ..schema import excluded_pairs
from ..sql import upsert_rows

DigestPair = tuple[bytes, bytes]  # in ascending order


class PendingLabel(NamedTuple):
    """The file at `path` says that `pair` is excluded or, unless `is_excluded`, no longer is."""

    path: Path
    pair: DigestPair
    is_excluded: bool


def write_pending_label(library_directory: Path, pair: DigestPair, *, is_excluded: bool) -> None:
    """Record in `library_directory` whether `pair` `is_excluded`. It needs no lock."""
    labels = list_pending_labels(library_directory)
    latest_ns = max((int(label.path.name.partition("-")[0]) for label in labels), default=0)
    name = f"{max(time.time_ns(), latest_ns + 1):020}-{pair[0].hex()}-{pair[1].hex()}-{is_excluded:d}.mark"
    (library_directory / name).touch()


def list_pending_labels(library_directory: Path) -> list[PendingLabel]:
    """Return the labels in `library_directory` that no writer has stored yet, oldest first."""
    labels = []
    for path in sorted(library_directory.glob("[0-9]*-*-*-[01].mark")):
        _, low, high, flag = path.stem.split("-")
        labels.append(PendingLabel(path, (bytes.fromhex(low), bytes.fromhex(high)), flag == "1"))
    return labels


class ExcludedPairRepository:
    """Reads and writes the pairs of the library in `directory`, on `connection`."""

    def __init__(self, connection: Connection, directory: Path) -> None:
        self._connection, self._directory = connection, directory

    def read_pairs(self) -> set[DigestPair]:
        """Return the excluded pairs. Call it first in a read transaction, or it may miss a label being stored."""
        labels = list_pending_labels(self._directory)  # before the table, because a writer deletes them after commit
        states = dict.fromkeys(map(tuple, self._connection.execute(select(excluded_pairs))), True)
        states |= {label.pair: label.is_excluded for label in labels}
        return {pair for pair, is_excluded in states.items() if is_excluded}

    def store_pending_labels(self) -> None:
        """Move the pending labels into the database and commit. They affect no search, so the version stays."""
        for path, (low, high), is_excluded in list_pending_labels(self._directory):
            self._connection.execute(delete(excluded_pairs).filter_by(low=low, high=high))
            upsert_rows(self._connection, excluded_pairs, [(low, high)] if is_excluded else [])
            self._connection.commit()
            path.unlink()
