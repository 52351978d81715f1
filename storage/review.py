"""`review.sqlite`: the user's decisions about duplicates, and the history of `tidy`.

It is a database of its own, so that a decision is stored at once while the library's writer runs a long job.
Paths are stored as the bytes of `os.fsencode`.
"""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..errors import LibraryError
from ..utils.paths import is_within
from .connections import build_file_uri, open_connection

REVIEW_FILE_NAME = "review.sqlite"

_TABLES = (
    "keepers (path BLOB PRIMARY KEY)",
    "preferred_directory (path BLOB)",
    "positions (position INTEGER PRIMARY KEY, image_id INTEGER UNIQUE)",
    "moves (held_path BLOB PRIMARY KEY, original_path BLOB, action_id INTEGER)",
    "inherited_tags (held_path BLOB, original_path BLOB, keep_path BLOB, keep_digest BLOB, name TEXT, state TEXT)",
)
_INDEXES = (
    "moves_by_action ON moves (action_id)",
    "tags_by_digest ON inherited_tags (keep_digest)",
    "tags_by_held_path ON inherited_tags (held_path)",
)
_PATH_COLUMNS = {
    "keepers": ("path",),
    "preferred_directory": ("path",),
    "moves": ("held_path", "original_path"),
    "inherited_tags": ("held_path", "original_path", "keep_path"),
}


class InheritedTag(NamedTuple):
    """A user tag that a `keep` received from a moved copy.

    `state` is "pending" until a writer has added the tag, then "applied", and "revoked" once the copy is restored.
    """

    row_id: int
    keep_digest: bytes
    name: str
    state: Literal["pending", "applied", "revoked"]


class ReviewStore:
    """Reads and writes `review.sqlite`, one transaction per call. Threads and processes may share it.

    Every method raises `LibraryError` if the file cannot be used. A missing file reads as empty.

    Args:
        library_directory: The directory of the library.
    """

    def __init__(self, library_directory: Path) -> None:
        self._file = library_directory / REVIEW_FILE_NAME

    def read_keepers(self) -> set[str]:
        """Return the paths of the files that the user chose to keep."""
        return {os.fsdecode(path) for (path,) in self._select_rows("SELECT path FROM keepers")}

    def is_keeper(self, path: str) -> bool:
        """Return whether the user chose to keep the file at `path`."""
        return bool(self._select_rows("SELECT 1 FROM keepers WHERE path = ?", os.fsencode(path)))

    def update_keepers(self, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        """Delete the choices of the paths in `remove`, then store those in `add`."""
        with self._open_transaction() as connection:
            connection.executemany("DELETE FROM keepers WHERE path = ?", _bind_paths(remove))
            connection.executemany("INSERT OR IGNORE INTO keepers VALUES (?)", _bind_paths(add))

    def read_preferred_directory(self) -> str | None:
        """Return the directory whose file is kept among equal files, or None."""
        return next((os.fsdecode(path) for (path,) in self._select_rows("SELECT path FROM preferred_directory")), None)

    def set_preferred_directory(self, directory: str | None) -> None:
        """Replace the preferred directory; None clears it."""
        if directory == self.read_preferred_directory():
            return
        with self._open_transaction() as connection:
            connection.execute("DELETE FROM preferred_directory")
            if directory is not None:
                connection.execute("INSERT INTO preferred_directory VALUES (?)", [os.fsencode(directory)])

    def clear_choices(self) -> None:
        """Delete all keeper choices and the preferred directory."""
        if self._file.exists():
            with self._open_transaction() as connection:
                connection.execute("DELETE FROM keepers")
                connection.execute("DELETE FROM preferred_directory")

    def read_positions(self) -> dict[int, int]:
        """Return the position of each image in the review, keyed by image id."""
        return dict(self._select_rows("SELECT image_id, position FROM positions"))

    def append_positions(self, image_ids: Iterable[int]) -> None:
        """Give the next free positions to those of `image_ids` that have none."""
        positions = self.read_positions()
        if rows := [(image_id,) for image_id in image_ids if image_id not in positions]:
            with self._open_transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO positions (image_id) VALUES (?)", rows)

    def clear_positions(self) -> None:
        """Delete the stored order of the review."""
        if self._file.exists():
            with self._open_transaction() as connection:
                connection.execute("DELETE FROM positions")

    def record_action(self, moves: Iterable[dict[str, str]]) -> None:
        """Append one action to the undo history. Each of `moves` has the paths `from` and `to`."""
        with self._open_transaction() as connection:
            (action_id,) = connection.execute("SELECT coalesce(max(action_id), 0) + 1 FROM moves").fetchone()
            rows = ((os.fsencode(move["to"]), os.fsencode(move["from"]), action_id) for move in moves)
            connection.executemany("INSERT OR REPLACE INTO moves VALUES (?, ?, ?)", rows)

    def has_actions(self) -> bool:
        """Return whether the undo history has an action."""
        return bool(self._select_rows("SELECT 1 FROM moves LIMIT 1"))

    def read_last_action(self) -> set[str]:
        """Return the paths, in their holding directories, of the files that the latest action moved."""
        rows = self._select_rows("SELECT held_path FROM moves WHERE action_id = (SELECT max(action_id) FROM moves)")
        return {os.fsdecode(path) for (path,) in rows}

    def delete_moves(self, held_paths: Collection[str]) -> None:
        """Remove the files at `held_paths` from the undo history."""
        if held_paths:
            with self._open_transaction() as connection:
                connection.executemany("DELETE FROM moves WHERE held_path = ?", _bind_paths(held_paths))

    def add_inherited_tags(self, move: dict[str, str], keep_path: str, keep_digest: bytes, names: list[str]) -> None:
        """Record that `move` passes the tags `names` to the file at `keep_path`, whose digest is `keep_digest`."""
        if names:
            paths = [os.fsencode(path) for path in (move["to"], move["from"], keep_path)]
            with self._open_transaction() as connection:
                rows = ((*paths, keep_digest, name) for name in names)
                connection.executemany("INSERT INTO inherited_tags VALUES (?, ?, ?, ?, ?, 'pending')", rows)

    def revoke_inherited_tags(self, moves: Iterable[tuple[str, str]]) -> None:
        """Mark as revoked the tags that were passed on by `moves`, each a held path and an original path."""
        if (rows := [tuple(map(os.fsencode, paths)) for paths in moves]) and self._file.exists():
            with self._open_transaction() as connection:
                statement = "UPDATE inherited_tags SET state = 'revoked' WHERE held_path = ? AND original_path = ?"
                connection.executemany(statement, rows)

    def read_inherited_tags(self, keep_digest: bytes) -> list[InheritedTag]:
        """Return the tags, in any state, that the image with `keep_digest` has inherited."""
        statement = "SELECT rowid, keep_digest, name, state FROM inherited_tags WHERE keep_digest = ?"
        return list(map(InheritedTag._make, self._select_rows(statement, keep_digest)))

    def read_unapplied_digests(self) -> list[bytes]:
        """Return the digests of the images that have a pending or revoked tag."""
        rows = self._select_rows("SELECT DISTINCT keep_digest FROM inherited_tags WHERE state != 'applied'")
        return [digest for (digest,) in rows]

    def confirm_inherited_tags(self, tags: Iterable[InheritedTag]) -> None:
        """Record that a writer has added the pending `tags` and removed the revoked ones."""
        with self._open_transaction() as connection:
            for tag in tags:
                if tag.state == "revoked":
                    connection.execute("DELETE FROM inherited_tags WHERE rowid = ?", [tag.row_id])
                else:
                    statement = "UPDATE inherited_tags SET state = 'applied' WHERE rowid = ? AND state = 'pending'"
                    connection.execute(statement, [tag.row_id])

    def erase_paths(self, path: bytes) -> None:
        """Delete every row that names `path` or a path below it, and overwrite its bytes in the file."""
        if self._file.exists():
            with self._open_transaction() as connection:
                connection.create_function("is_within", 2, is_within)
                for table, columns in _PATH_COLUMNS.items():
                    for column in columns:
                        connection.execute(f"DELETE FROM {table} WHERE is_within({column}, ?)", [path])

    def relocate_paths(self, old_directory: bytes, new_directory: bytes) -> None:
        """Rewrite the paths at or below `old_directory` to lie at or below `new_directory`."""
        if self._file.exists():
            with self._open_transaction() as connection:
                connection.create_function("is_within", 2, is_within)
                connection.create_function("relocate", 1, lambda path: new_directory + path[len(old_directory) :])
                for table, columns in _PATH_COLUMNS.items():
                    for column in columns:
                        update = f"UPDATE OR REPLACE {table} SET {column} = relocate({column})"
                        connection.execute(f"{update} WHERE is_within({column}, ?)", [old_directory])

    def _select_rows(self, statement: str, *parameters: object) -> list[Any]:
        if not self._file.exists():
            return []
        with self._open_connection() as connection:
            has_tables = connection.execute("SELECT 1 FROM sqlite_master").fetchone()
            return connection.execute(statement, parameters).fetchall() if has_tables else []

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._open_connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            for kind, definitions in (("TABLE", _TABLES), ("INDEX", _INDEXES)):
                for definition in definitions:
                    connection.execute(f"CREATE {kind} IF NOT EXISTS {definition}")
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(open_connection(build_file_uri(self._file), ["secure_delete = ON"])) as connection:
                yield connection
        except sqlite3.Error as error:
            raise LibraryError(f"cannot use {self._file}: {error}") from error


def _bind_paths(paths: Iterable[str]) -> Iterator[tuple[bytes]]:
    return zip(map(os.fsencode, paths))
