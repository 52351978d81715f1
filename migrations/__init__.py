"""The library's formats, as Alembic revisions. A released one is never edited."""

import threading
from collections.abc import Callable

from sqlalchemy import Connection

# Every table that a revision after the first alters. A library that cannot be written is read with
# upgraded copies of these in memory.
CHANGED_TABLES = ("alembic_version", "bases", "embeddings", "forgotten", "keyed", "roots", "state")
_ALEMBIC_LOCK = threading.Lock()  # Alembic's `op` and `context` are process-wide, and shards migrate on threads


def run_migrations(
    connection: Connection, report: Callable[[str, int, int], None] = lambda *_: None, *, is_overlay: bool = False
) -> None:
    """Bring a database to the newest format.

    Args:
        connection: Its open transaction holds all changes.
        report: Called with a stage, and the steps done and in total.
        is_overlay: Only `CHANGED_TABLES` can be written, so rows are not marked for the next index run.
    """
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection, "report": report, "is_overlay": is_overlay})
    settings.set_main_option("script_location", f"{__name__}:")
    with _ALEMBIC_LOCK:
        command.upgrade(settings, "head")
