"""Paths that `forget` has excluded, tracked across renames by their file status."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from ...utils.file_status import get_inode, get_size_and_times

_DIRECTORY_SIZE = -1  # the size recorded for a directory


class ExcludedPath(NamedTuple):
    """An excluded `path`, the same path relative to the library directory, and its last known status."""

    path: bytes
    relative_path: bytes | None = None
    inode: int | None = None
    size: int | None = None
    mtime_ns: int | None = None

    def with_current_status(self, library_directory: bytes) -> Self:
        """Return a copy with the path's current status, relative to `library_directory`; `self` if stat fails."""
        try:
            status = os.stat(self.path)
        except OSError:
            return self
        size, mtime_ns, _ = get_size_and_times(status)
        relative_path = None
        with suppress(ValueError):  # on another Windows drive
            relative_path = os.path.relpath(self.path, library_directory)
        size = _DIRECTORY_SIZE if stat.S_ISDIR(status.st_mode) else size
        return type(self)(self.path, relative_path, get_inode(status), size, mtime_ns)

    def is_moved_to(self, current: "ExcludedPath") -> bool:
        """Return whether `current` is this file or directory under another path.

        Two of inode, name and mtime must agree, as inodes are reused, names recur and copies keep their times.
        """
        if self.size is None or self.size != current.size:
            return False
        has_same_inode, has_same_mtime = (
            bool(self.inode) and self.inode == current.inode,
            self.mtime_ns == current.mtime_ns,
        )
        has_same_name = os.path.basename(self.path) == os.path.basename(current.path)
        if has_same_inode and (has_same_mtime or (has_same_name and self.size == _DIRECTORY_SIZE)):
            return True
        return has_same_name and has_same_mtime and not os.path.lexists(self.path)


class ExclusionSet:
    """Matches paths against the excluded ones.

    Args:
        library_directory: The library's real path.
        excluded_paths: The stored exclusions.

    Attributes:
        moved_paths: The new paths at which an excluded file or directory has been seen.
    """

    def __init__(self, library_directory: bytes, excluded_paths: Iterable[ExcludedPath] = ()) -> None:
        self.excluded_paths, self._library_directory = list(excluded_paths), library_directory
        self._paths = {path for exclusion in self.excluded_paths for path in self._list_candidate_paths(exclusion)}
        self.moved_paths = set(
            filter(os.path.exists, self._paths - {exclusion.path for exclusion in self.excluded_paths})
        )
        self._by_inode_or_name: dict[object, list[ExcludedPath]] = {}
        for exclusion in self.excluded_paths:
            for key in (exclusion.inode, os.path.basename(exclusion.path)):
                self._by_inode_or_name.setdefault(key, []).append(exclusion)

    def is_excluded(self, path: bytes, directory_entry: os.DirEntry[bytes] | None = None) -> bool:
        """Return whether `path` is excluded or links into an excluded path. Its `directory_entry` saves most stats."""
        if not self.excluded_paths:
            return False
        if path in self._paths:
            return True
        if directory_entry.is_symlink() if directory_entry else os.path.islink(path):
            target = os.path.realpath(path)
            while (parent := os.path.dirname(target)) != target:
                if self.find_exclusions(target):
                    return True
                target = parent
        elif (
            not directory_entry
            or directory_entry.name in self._by_inode_or_name
            or get_inode(directory_entry) in self._by_inode_or_name
        ) and self.find_exclusions(path):
            self.moved_paths.add(path)
            return True
        return False

    def find_exclusions(self, path: bytes) -> list[ExcludedPath]:
        """Return the exclusions that refer to `path`, under this or an earlier name."""
        current = ExcludedPath(path).with_current_status(self._library_directory)
        candidates = [
            exclusion
            for key in (current.inode, os.path.basename(path))
            for exclusion in self._by_inode_or_name.get(key, ())
        ]
        return [
            exclusion
            for exclusion in candidates
            if path in self._list_candidate_paths(exclusion) or exclusion.is_moved_to(current)
        ]

    def _list_candidate_paths(self, exclusion: ExcludedPath) -> list[bytes]:
        """Return the stored path, and its location if the library and the images have moved together."""
        relocated_paths = (
            [os.path.normpath(os.path.join(self._library_directory, exclusion.relative_path))]
            if exclusion.relative_path
            else []
        )
        return [exclusion.path, *relocated_paths]
