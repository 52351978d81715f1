"""A library's SQLite database: its format revision, its read connections and its errors."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path

from sqlalchemy import Connection, Engine, event, insert
from sqlalchemy.exc import DBAPIError

from ..errors import LibraryError
from . import schema
from .catalog import Catalog
from .connections import NO_LOCKS_URI_QUERY, build_engine, build_file_uri, open_connection
from .overlay import MigrationOverlay

DATABASE_FILE_NAME = "library.sqlite"
_ALLOCATION_ERRORS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_SHMOPEN,
    sqlite3.SQLITE_IOERR_SHMSIZE,
    sqlite3.SQLITE_CANTOPEN,  # no free inode
)


class Database:
    """The database of the library in `directory`. Threads may share it.

    A library that does not exist yet reads as empty, and one of an older format reads as upgraded.
    """

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / DATABASE_FILE_NAME
        self._read_engine: Engine | None = None
        self._unpooled_engines: dict[tuple[str, tuple[str, ...]], Engine] = {}
        self._overlay, self._lock = MigrationOverlay(), threading.Lock()

    @property
    def is_writable(self) -> bool:
        """Whether this process may write to the directory and the file."""
        return os.access(self.directory, os.W_OK) and (os.access(self.path, os.W_OK) or not self.path.exists())

    def require_writable(self) -> None:
        """Raise `LibraryError` unless `is_writable`."""
        if not self.is_writable:
            raise LibraryError(f"{self.directory} is read-only: it can be searched, but not changed")

    @contextmanager
    def open_catalog(self) -> Iterator[Catalog]:
        """Open the catalog in a read transaction, which sees one committed state. Raises `LibraryError` on failure."""
        with self.translate_errors(), self._get_read_engine().connect() as connection:
            yield Catalog(connection, self.directory)

    def read_revision(self) -> str | None:
        """Return the stored format's revision, or None if there is no library yet.

        Raises:
            LibraryError: The path is not a library, or a newer release has written it.
        """
        if self.directory.exists() and not self.directory.is_dir():
            raise LibraryError(f"{self.directory} is a file, and a library is a directory")
        if not self.path.exists():
            return None
        with self.translate_errors(), self._get_unpooled_engine(self._choose_read_uri()).connect() as connection:
            table_names = connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars().all()
            if not table_names:
                return None
            if "alembic_version" not in table_names:
                raise LibraryError(f"{self.path} is not an eigenlens library")
            revision = str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar())
        if not revision.isdecimal() or int(revision) > int(schema.REVISION):
            raise LibraryError(f"{self.directory} was written by a newer eigenlens; upgrade eigenlens to open it")
        return revision

    def get_write_engine(self, pragmas: tuple[str, ...]) -> Engine:
        """Return an unpooled engine whose connections run `pragmas`."""
        return self._get_unpooled_engine(self._build_uri(), pragmas)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn SQLite's errors into a `LibraryError` that names the library and the remedy."""
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            primary_code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if primary_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise build_disk_error(self.directory, cause) from error
            if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                remedy = "restore a backup, or index into a new library"
                raise LibraryError(f"{self.path} is damaged ({cause}); {remedy}") from error
            raise LibraryError(f"cannot use {self.path}: {cause}") from error

    def close(self) -> None:
        """Close the pooled connections. The next read opens new ones."""
        with self._lock:
            if self._read_engine:
                self._read_engine.dispose()
            self._read_engine = None
            self._overlay.close()

    def _get_read_engine(self) -> Engine:
        with self._lock:
            if self._read_engine is None:
                if (revision := self.read_revision()) is None:
                    return _get_empty_library_engine()
                uri = self._choose_read_uri()
                if revision != schema.REVISION:
                    return self._overlay.get_engine(uri)
                self._overlay.close()
                if uri != self._build_uri():  # not cached, so that locking resumes as soon as there is free space
                    return self._get_unpooled_engine(uri)
                self._read_engine = build_engine(partial(open_connection, uri), is_pooled=self.is_writable)
            return self._read_engine

    def _get_unpooled_engine(self, uri: str, pragmas: tuple[str, ...] = ()) -> Engine:
        """The engine holds no file open, and is cached for its compiled statements."""
        if (key := (uri, pragmas)) not in self._unpooled_engines:
            self._unpooled_engines.setdefault(key, build_engine(partial(open_connection, *key)))
        return self._unpooled_engines[key]

    def _build_uri(self) -> str:
        """Without write access, SQLite cannot create its log files. While they are missing, no writer is active."""
        uri = build_file_uri(self.path)
        if self.is_writable:
            return uri
        if not self._has_log_file("wal"):
            return f"{uri}?immutable=1"
        return f"{uri}?{'mode=ro' if self._has_log_file('shm') else NO_LOCKS_URI_QUERY}"

    def _choose_read_uri(self) -> str:
        """Return `_build_uri()`, or a URI that needs no free space if SQLite cannot allocate its shared log index.

        Allocation fails only while no other connection is open, so no writer is active at that moment.
        """
        uri = self._build_uri()
        try:
            with closing(open_connection(uri)) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode not in _ALLOCATION_ERRORS:
                raise
            return f"{build_file_uri(self.path)}?{NO_LOCKS_URI_QUERY if self._has_log_file('wal') else 'immutable=1'}"
        return uri

    def _has_log_file(self, suffix: str) -> bool:
        return self.path.with_name(f"{DATABASE_FILE_NAME}-{suffix}").exists()


def build_disk_error(directory: Path, cause: BaseException) -> LibraryError:
    """Return the error for a full or failing disk under the library `directory`, as reported by `cause`."""
    return LibraryError(
        f"the disk that holds {directory} is full or failing ({cause}). "
        "The library is intact: free some space and run the command again"
    )


@cache
def _get_empty_library_engine() -> Engine:
    engine = build_engine(partial(open_connection, ":memory:"))

    @event.listens_for(engine, "engine_connect")
    def create_tables(connection: Connection) -> None:
        schema.metadata.create_all(connection, checkfirst=False)
        values = {"version": 0, "index_version": 0, "features": "visual", "exclude_patterns": []}
        connection.execute(insert(schema.state).values(values))

    return engine
