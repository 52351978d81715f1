"""Exclusive locks on the user's directories, shared by all libraries and processes on one machine.

The operating system releases them when the process dies. They leave no file behind.
"""

import errno
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

if sys.platform != "win32":
    import fcntl

_POLL_INTERVAL_SECONDS = 0.01
_WINDOWS_LOCK_NAME = ".eigenlens-lock"


@contextmanager
def lock_directories(directories: Iterable[Path], timeout_seconds: float) -> Iterator[None]:
    """Hold the locks of all `directories`, or of none while waiting, so that two callers cannot deadlock.

    Args:
        directories: Existing directories. Several paths to one directory take one lock.
        timeout_seconds: How long to wait for another holder.

    Raises:
        TimeoutError: Another holder has one of the locks after `timeout_seconds`.
        OSError: A directory is missing or cannot be opened.
    """
    by_identity = {((status := path.stat()).st_dev, status.st_ino): path for path in directories}
    deadline = time.monotonic() + timeout_seconds
    while True:
        with ExitStack() as locks:
            if all(_try_lock(by_identity[identity], locks) for identity in sorted(by_identity)):
                yield
                return
        if time.monotonic() >= deadline:
            raise TimeoutError(errno.ETIMEDOUT, "another process has locked the directory")
        time.sleep(_POLL_INTERVAL_SECONDS)


def _try_lock(directory: Path, locks: ExitStack) -> bool:
    if sys.platform == "win32":
        return _try_lock_file(directory, locks)
    descriptor = os.open(directory, os.O_RDONLY)
    locks.callback(os.close, descriptor)
    with suppress(OSError):  # NFS cannot lock a directory; there the check after each move is the only guard
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def _try_lock_file(directory: Path, locks: ExitStack) -> bool:
    """Windows cannot lock a directory, so lock a file in it, which filelock deletes there on release."""
    with suppress(PermissionError):  # no file can be moved out of a read-only directory
        try:
            locks.enter_context(FileLock(directory / _WINDOWS_LOCK_NAME, timeout=0))
        except Timeout:
            return False
    return True
