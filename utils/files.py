"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .paths import StrPath


@contextmanager
def write_atomically(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a temporary binary file, which is synced and renamed to `path` if the block ends without an exception.

    If `path` is a symbolic link, its target is replaced. An existing file's permissions are kept.

    Raises:
        OSError: The file cannot be created, written or renamed.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # a new file, or a file system without permissions
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
