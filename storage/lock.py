"""The writer lock, which lets one process at a time change a library."""

import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import LibraryError
from ..results import WAIT_STAGE_PREFIX
from ..utils.text import escape_unprintable

log = logging.getLogger("eigenlens")
_LOCK_FILE_NAME, _OWNER_FILE_NAME = "writer.lock", "writer.txt"
_POLL_INTERVAL_SECONDS = 0.25


class LibraryBusyError(LibraryError):
    """Another writer holds the lock, and the caller chose not to wait."""


def describe_current_process() -> str:
    """Return this process's id, host and command, as `read_lock_owner` reports them."""
    command = escape_unprintable(" ".join([os.path.basename(sys.argv[0]), *sys.argv[1:2]]))
    return f"process {os.getpid()} on {socket.gethostname()} ({command})"


@contextmanager
def acquire_writer_lock(directory: Path, report: Callable[[str], None], wait: bool) -> Iterator[None]:
    """Hold the lock of the library in `directory`, calling `report` while it is taken.

    Raises:
        LibraryBusyError: It is taken, and `wait` is false.
    """
    lock, has_warned = FileLock(directory / _LOCK_FILE_NAME), False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=_POLL_INTERVAL_SECONDS if wait else 0)
        except Timeout:
            owner = _read_owner_file(directory) or "another process"
            if not wait:
                raise LibraryBusyError(f"{owner} is writing to {directory}") from None
            if not has_warned:
                log.warning("Waiting for %s, which is writing to this library.", owner)
            has_warned = True
            report(f"{WAIT_STAGE_PREFIX} {owner}")
    try:
        with suppress(OSError):  # a full disk must not keep `forget` from freeing space
            (directory / _OWNER_FILE_NAME).write_text(describe_current_process(), "utf-8")
        yield
    finally:
        (directory / _OWNER_FILE_NAME).unlink(missing_ok=True)
        lock.release()


def read_lock_owner(directory: Path) -> str | None:
    """Return the process that holds the lock of `directory`, if any, and clear the record of one that crashed.

    The lock is tested only while an owner is recorded, so asking never blocks a writer.
    """
    if owner := _read_owner_file(directory):
        try:
            with FileLock(directory / _LOCK_FILE_NAME, timeout=0):
                (directory / _OWNER_FILE_NAME).unlink(missing_ok=True)
        except OSError as error:
            return owner if isinstance(error, Timeout) else None
    return None


def _read_owner_file(directory: Path) -> str | None:
    with suppress(OSError):
        return escape_unprintable((directory / _OWNER_FILE_NAME).read_text("utf-8", "replace"))
    return None
