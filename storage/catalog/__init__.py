"""The catalog: all that a library knows apart from previews and vectors, with one repository for each subject."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, delete, text, update

from .. import schema
from ..schema import state
from .codecs import CodecRepository
from .excluded_pairs import ExcludedPairRepository
from .files import FileRepository
from .images import ImageRepository
from .items import ItemRepository
from .listing import ImageListing
from .settings import SettingsRepository
from .tags import TagRepository


class Catalog:
    """The repositories of the library in `directory`, on one `connection`.

    Methods that write must be called inside `open_transaction`, on a catalog that `open_for_writing` returned.
    """

    def __init__(self, connection: Connection, directory: Path) -> None:
        self.connection, self.directory = connection, directory
        self.settings = SettingsRepository(connection)
        self.files = FileRepository(connection)
        self.items = ItemRepository(connection)
        self.images = ImageRepository(connection)
        self.tags = TagRepository(connection)
        self.codecs = CodecRepository(connection)
        self.excluded_pairs = ExcludedPairRepository(connection, directory)
        self.listing = ImageListing(connection)

    @contextmanager
    def open_transaction(self, *, changes_index: bool = False) -> Iterator[None]:
        """Commit the enclosed writes and increase the library's version, or roll them back on an exception.

        Args:
            changes_index: Whether active bases or their segments change, so that readers must load them again.
        """
        try:
            yield
            index_version = state.c.index_version + changes_index
            self.connection.execute(update(state).values(version=state.c.version + 1, index_version=index_version))
            self.connection.commit()
        except BaseException:
            self.connection.rollback()
            raise

    def reclaim_space(self) -> bool:
        """Release free pages and truncate the write-ahead log. Returns False if a reader still uses the log."""
        self.connection.commit()
        driver = self.connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        driver.executescript("PRAGMA incremental_vacuum; PRAGMA busy_timeout = 300")
        is_busy, _, _ = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        driver.execute("PRAGMA busy_timeout = 60000")
        return not is_busy

    def rewrite_text_tables(self) -> None:
        """Write the tables of keys and tags to fresh pages, and commit.

        `secure_delete` zeroes a deleted row, but not the stale copy that B-tree rebalancing sometimes leaves in the
        unused part of another page. Freeing every page of the table zeroes those too.
        """
        with self.open_transaction():
            for table in (schema.items, schema.tags, schema.tag_origins):
                self.connection.exec_driver_sql(f"CREATE TABLE rewritten AS SELECT * FROM {table.name}")
                self.connection.execute(delete(table))
                self.connection.exec_driver_sql(f"INSERT INTO {table.name} SELECT * FROM rewritten")
                self.connection.exec_driver_sql("DROP TABLE rewritten")

    def check_integrity(self) -> list[str]:
        """Return the first few faults that SQLite finds in the database file."""
        return [line for line in self.connection.scalars(text("PRAGMA integrity_check(5)")) if line != "ok"]
