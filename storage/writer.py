"""Opens a library's catalog for writing, creating or migrating the library if necessary."""

import errno
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import LibraryError
from ..migrations import run_migrations
from ..utils.progress import ProgressReporter
from ..utils.text import escape_unprintable
from .catalog import Catalog
from .database import Database, build_disk_error
from .lock import acquire_writer_lock
from .schema import REVISION

log = logging.getLogger("eigenlens")

_LIBRARY_FILE_PATTERN = re.compile(
    r"\..*|(writer|tidy)\.(lock|txt)|.*\.mark|lost\+found|shards|(library|duplicates|review)\.sqlite.*"
    r"|[a-z]+-[0-9a-f]{12}\.faiss"
)
_PRAGMAS = (
    "page_size = 2048",  # a preview fills whole overflow pages, so little space is wasted
    "auto_vacuum = INCREMENTAL",
    "journal_mode = WAL",
    "synchronous = NORMAL",
    "secure_delete = ON",  # an erased preview must not remain in a free page
    "cache_size = -65536",
    "journal_size_limit = 33554432",
)


@contextmanager
def open_for_writing(database: Database, report: ProgressReporter, *, wait: bool = True) -> Iterator[Catalog]:
    """Take the writer lock and yield a writable catalog.

    Args:
        database: The library's database.
        report: Receives the progress of waiting and of a migration.
        wait: Wait for another writer, instead of raising `LibraryBusyError`.

    Raises:
        LibraryError: The library is read-only or newer, its directory holds other files, or the disk is full.
    """
    database.read_revision()  # refuses a newer library before anything is touched
    try:
        _create_directory(database)
        with acquire_writer_lock(database.directory, report, wait), database.translate_errors():
            _migrate_database(database, report)
            with database.get_write_engine((*_PRAGMAS, "foreign_keys = ON")).connect() as connection:
                yield (catalog := Catalog(connection, database.directory))
                catalog.excluded_pairs.store_pending_labels()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise build_disk_error(database.directory, error) from error
        raise


def _create_directory(database: Database) -> None:
    directory = database.directory
    if not database.path.exists():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not all(_LIBRARY_FILE_PATTERN.fullmatch(entry.name) for entry in directory.iterdir()):
            raise LibraryError(f"{directory} holds other files; a library needs a new or empty directory")
        with suppress(PermissionError):  # another user's directory, or a file system without modes
            directory.chmod(0o700)
    database.require_writable()


def _migrate_database(database: Database, report: ProgressReporter) -> None:
    """Use one transaction, so that a crash or a full disk leaves the old format intact.

    Foreign keys stay off: rebuilding a table with them on would delete its children.
    """
    if (revision := database.read_revision()) == REVISION:
        return
    if revision:
        log.warning("Upgrading %s from format %s to %s.", escape_unprintable(database.directory), revision, REVISION)
    with database.get_write_engine(_PRAGMAS).begin() as connection:
        run_migrations(connection, report)
