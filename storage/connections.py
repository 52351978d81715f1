"""SQLite connections whose transactions are exactly SQLAlchemy's, DDL included."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

from sqlalchemy import Engine, NullPool, QueuePool, create_engine, event

NO_LOCKS_URI_QUERY = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
PRIVATE_WAL_INDEX_PRAGMA = "locking_mode = EXCLUSIVE"  # keeps the index in memory instead of in the -shm file
_BUSY_TIMEOUT_SECONDS = 60


def build_file_uri(path: PurePath) -> str:
    """Return the SQLite URI of `path`. SQLite accepts no host, so that of a Windows share goes into the path."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


def open_connection(uri: str, pragmas: Iterable[str] = ()) -> sqlite3.Connection:
    """Open `uri` in autocommit mode, for any thread, and run `pragmas`."""
    connection = sqlite3.connect(uri, _BUSY_TIMEOUT_SECONDS, uri=True, isolation_level=None, check_same_thread=False)
    if uri.endswith(NO_LOCKS_URI_QUERY):
        pragmas = [PRIVATE_WAL_INDEX_PRAGMA, *pragmas]
    for pragma in pragmas:
        connection.execute(f"PRAGMA {pragma}")
    return connection


def build_engine(creator: Callable[[], sqlite3.Connection], *, is_pooled: bool = False) -> Engine:
    """Return an engine on the connections of `creator`. Unless `is_pooled`, it keeps no file open."""
    options: dict[str, Any] = {"poolclass": QueuePool, "max_overflow": -1} if is_pooled else {"poolclass": NullPool}
    engine = create_engine("sqlite://", creator=creator, **options)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine
