"""The results of earlier duplicate searches, in a SQLite file beside the library's database.

It is keyed by content digest, so it is never stale, and deleting it costs only time. As a separate file, it can be
written while another process holds the library's writer lock.
"""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import LibraryError
from .connections import build_file_uri, open_connection

CACHE_FILE_NAME = "duplicates.sqlite"
METHOD_VERSION = 2  # Increment this whenever a pair could be classified differently; that empties the cache.
_TABLES = {
    "searched": "digest BLOB PRIMARY KEY, by_patches",
    "links": "digest BLOB, other BLOB, is_copy, share, other_share, PRIMARY KEY (digest, other)",
    "relations": "digest BLOB, other BLOB, fields TEXT, PRIMARY KEY (digest, other)",
    "hashed": "digest BLOB, stamp TEXT, PRIMARY KEY (digest, stamp)",
}


class ImageLink(NamedTuple):
    """Two images that align, as copies or else as views, and the fraction of each that the other shows."""

    digest: bytes
    other_digest: bytes
    is_copy: bool
    overlap_fraction: float
    other_overlap_fraction: float


class DuplicateCache:
    """Reads and writes the cache's tables through `connection`. Images are identified by digest."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read_searched_digests(self, by_patches: bool) -> set[bytes]:
        """Return the digests that were searched; with `by_patches`, only those searched by local features."""
        return {
            row[0] for row in self._connection.execute("SELECT * FROM searched WHERE by_patches >= ?", [by_patches])
        }

    def read_links(self) -> list[ImageLink]:
        """Return every stored link."""
        return list(map(ImageLink._make, self._connection.execute("SELECT * FROM links")))

    def read_relations(self) -> dict[tuple[bytes, bytes], list[Any]]:
        """Return the fields of each `Relation`, by the digests of the kept image and the other."""
        return {
            (kept_digest, other_digest): json.loads(fields)
            for kept_digest, other_digest, fields in self._connection.execute("SELECT * FROM relations")
        }

    def read_verified_files(self) -> set[tuple[bytes, str]]:
        """Return each digest with the status stamp of a file that was read and found to have it."""
        return set(self._connection.execute("SELECT * FROM hashed"))

    def add_links(self, links: Iterable[ImageLink], searched: Iterable[bytes], by_patches: bool) -> None:
        """Store `links`, and record that the digests in `searched` were searched, `by_patches` or not."""
        self._insert_rows(links=links, searched=((digest, by_patches) for digest in searched))

    def add_relations(self, relations: dict[tuple[bytes, bytes], Any]) -> None:
        """Store the JSON-serializable fields of `relations`, keyed by pairs of digests."""
        self._insert_rows(relations=((*pair, json.dumps(fields)) for pair, fields in relations.items()))

    def add_verified_files(self, files: Iterable[tuple[bytes, str]]) -> None:
        """Store the (digest, status stamp) pairs of `files`."""
        self._insert_rows(hashed=files)

    def retain_digests(self, digests: Collection[bytes]) -> None:
        """Delete every row that mentions an image outside `digests`."""
        self._connection.create_function("is_gone", 1, lambda digest: digest not in digests)
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for table, columns in _TABLES.items():
                condition = "is_gone(digest) OR is_gone(other)" if "other BLOB" in columns else "is_gone(digest)"
                self._connection.execute(f"DELETE FROM {table} WHERE {condition}")

    def _insert_rows(self, **tables: Iterable[tuple[Any, ...]]) -> None:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for table, table_rows in tables.items():
                if rows := list(table_rows):
                    placeholders = ", ".join("?" * len(rows[0]))
                    self._connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({placeholders})", rows)


@contextmanager
def open_cache(library_directory: Path) -> Iterator[DuplicateCache]:
    """Open the cache for the duration of a `with` block. A damaged or outdated file is recreated.

    Args:
        library_directory: Where the file is. If it is read-only, an in-memory copy is used.

    Raises:
        LibraryError: A statement fails, as on a full disk.
    """
    file = library_directory / CACHE_FILE_NAME
    try:
        connection = _open_connection(
            build_file_uri(file) if os.access(library_directory, os.W_OK) else ":memory:", file
        )
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            file.unlink()
        connection = _open_connection(":memory:", file)
    with closing(connection):
        try:
            yield DuplicateCache(connection)
        except sqlite3.DatabaseError as error:
            raise LibraryError(f"cannot use {file} ({error}); free some space, or delete that file") from error


def _open_connection(uri: str, file: Path) -> sqlite3.Connection:
    connection = open_connection(uri, ["secure_delete = ON", "synchronous = NORMAL"])
    if uri == ":memory:":
        with suppress(sqlite3.DatabaseError), closing(open_connection(f"{build_file_uri(file)}?mode=ro")) as saved:
            saved.backup(connection)
    if connection.execute("PRAGMA user_version").fetchone() != (METHOD_VERSION,):
        tables = (f"DROP TABLE IF EXISTS {n}; CREATE TABLE {n} ({c}) WITHOUT ROWID;" for n, c in _TABLES.items())
        connection.executescript(f"BEGIN IMMEDIATE; {''.join(tables)} PRAGMA user_version = {METHOD_VERSION}; COMMIT")
    return connection
