"""Reads a library of an older format that cannot be upgraded now, as on read-only media.

The tables that migrations change are copied into memory and migrated there. The file is attached behind them, and
SQLite resolves every other table in it.
"""

import secrets
import sqlite3
from contextlib import closing
from functools import partial

from sqlalchemy import Engine

from ..migrations import CHANGED_TABLES, run_migrations
from .connections import NO_LOCKS_URI_QUERY, PRIVATE_WAL_INDEX_PRAGMA, build_engine, open_connection


class MigrationOverlay:
    """Caches the migrated view of one library until that changes. The caller serializes its use."""

    def __init__(self) -> None:
        self._cached: tuple[int, Engine] | None = None

    def get_engine(self, file_uri: str) -> Engine:
        """Return an engine that reads the database at `file_uri` in today's format."""
        with closing(open_connection(file_uri)) as connection:
            (version,) = connection.execute("SELECT version FROM state").fetchone()
        if self._cached is None or self._cached[0] != version:
            self._cached = version, _migrate_in_memory(file_uri)
        return self._cached[1]

    def close(self) -> None:
        """Release the in-memory tables."""
        self._cached = None


def _migrate_in_memory(file_uri: str) -> Engine:
    memory_uri = f"file:{secrets.token_hex(8)}?mode=memory&cache=shared"
    anchor = _connect_with_attached_file(memory_uri, file_uri)
    query = "SELECT type, tbl_name, sql FROM stored.sqlite_master WHERE sql NOT NULL ORDER BY type DESC"
    for object_type, table_name, definition in anchor.execute(query).fetchall():
        if table_name in CHANGED_TABLES:
            anchor.execute(definition)
            if object_type == "table":
                anchor.execute(f"INSERT INTO main.{table_name} SELECT * FROM stored.{table_name}")
    # The engine refers to `anchor`, because a memory database exists only while a connection to it is open.
    engine = build_engine(partial(_connect_with_attached_file, memory_uri, file_uri, anchor))
    with engine.begin() as connection:
        run_migrations(connection, is_overlay=True)
    return engine


def _connect_with_attached_file(memory_uri: str, file_uri: str, anchor: object = None) -> sqlite3.Connection:
    connection = open_connection(
        memory_uri, [PRIVATE_WAL_INDEX_PRAGMA] if file_uri.endswith(NO_LOCKS_URI_QUERY) else []
    )
    connection.execute("ATTACH ? AS stored", [file_uri if "?" in file_uri else f"{file_uri}?mode=ro"])
    return connection
