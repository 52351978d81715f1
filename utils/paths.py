"""Paths as a library stores them: absolute, as the bytes of `os.fsencode`."""

import os
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

from ..errors import InputError

StrPath = str | os.PathLike[str]
SEPARATOR = os.fsencode(os.sep)


def is_within(path: bytes, directory: bytes) -> bool:
    """Return whether `path` is `directory` or lies below it. The file system is not consulted."""
    return path == directory or path.startswith(directory.rstrip(SEPARATOR) + SEPARATOR)


def is_within_any(path: bytes, directories: Iterable[bytes]) -> bool:
    """Return whether `path` is at or below any of `directories`."""
    return any(is_within(path, directory) for directory in directories)


def join_path(directory: bytes, name: bytes) -> bytes:
    """Return the path of the entry `name` in `directory`."""
    return directory.rstrip(SEPARATOR) + SEPARATOR + name


def get_absolute_path(path: StrPath) -> bytes:
    """Return `path` encoded and absolute, with `~` expanded but symbolic links unresolved.

    Raises:
        InputError: `path` is empty, or is neither a string nor path-like.
    """
    return os.fsencode(os.path.abspath(_expand_path(path)))


def resolve_path(path: StrPath) -> bytes:
    """Return `path` as a library stores it: encoded, absolute, with links resolved, and spelled as on disk.

    Raises:
        InputError: `path` is empty, or is neither a string nor path-like.
    """
    return os.fsencode(_match_disk_spelling(os.path.realpath(_expand_path(path))))


def _expand_path(path: StrPath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a file or directory is named by its path, not by {type(path).__name__}")
    if not os.fspath(path):
        raise InputError('the path is empty; the working directory is "."')
    return os.path.expanduser(path)


def _match_disk_spelling(path: str) -> str:
    """Return `path` as its directories list it, on file systems that ignore case and Unicode form, as macOS's do."""
    parent, name = os.path.split(path)
    if not name:
        return path
    parent, swapped_name = _match_disk_spelling(parent), unicodedata.normalize("NFD", name).swapcase()
    with suppress(OSError):
        if (
            swapped_name != name
            and os.path.samefile(os.path.join(parent, swapped_name), path)
            and name not in (names := os.listdir(parent))
        ):
            name = next((entry_name for entry_name in names if _fold_name(entry_name) == _fold_name(name)), name)
    return os.path.join(parent, name)


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
