"""Finds the symbolic links and documents in directory trees. A repeated scan reads only what has changed."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from ...media.formats import get_suffix
from ...sources.local.crawler import QUARANTINE_DIRECTORY_NAME
from ...utils.file_status import is_cloud_only
from ...utils.paths import is_within
from .references import DOCUMENT_SUFFIXES, ReferenceFinder, normalize_path, read_name_endings

# Timestamps are as coarse as 2 seconds, so a second change so soon after the first may not alter them.
MIN_CACHED_AGE_NS = 3_000_000_000
_SKIPPED_DIRECTORY_NAMES = frozenset(
    {QUARANTINE_DIRECTORY_NAME, ".git", ".hg", ".svn", ".snapshot", ".snapshots", ".zfs"}
)
_SHARED_SCANNER_COUNT = 4
_Value = TypeVar("_Value")


class _Listing(NamedTuple):
    """The paths of the entries of one directory that a scan needs."""

    directories: list[str]
    links: list[str]
    documents: list[str]


class _StatusCache(Generic[_Value]):
    """Caches `read(path)` while the file's status is unchanged. Entries that one scan does not use are dropped."""

    def __init__(self, read: Callable[[str], _Value]) -> None:
        self._read = read
        self._entries: dict[str, tuple[tuple[int, ...], _Value]] = {}
        self._previous_entries = self._entries

    def start_scan(self) -> None:
        self._previous_entries, self._entries = self._entries, {}

    def get_value(self, path: str, status: os.stat_result) -> _Value:
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        entry = self._entries.get(path) or self._previous_entries.get(path)
        if entry is None or entry[0] != stamp:
            is_recent = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < MIN_CACHED_AGE_NS
            entry = stamp, self._read(path)
            if is_recent:
                return entry[1]
        self._entries[path] = entry
        return entry[1]


class ReferrerScanner:
    """Scans some directory trees, and the files beside their roots, where a site's pages are.

    Hidden and excluded files count too. A repeated scan takes one `stat` for each directory and document, and reads
    only those that have changed and the documents that contain the name of a requested image.

    Args:
        roots: The absolute paths of the trees.
    """

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots
        self._listings, self._name_endings = _StatusCache(_list_directory), _StatusCache(read_name_endings)

    def find_referrers(self, real_paths: set[str]) -> dict[str, str]:
        """Find a link or document that depends on each image. Unreadable directories and documents are skipped.

        Args:
            real_paths: The images, with symbolic links resolved.

        Returns:
            A clause that names the link or document, keyed by `normalize_path` of each image that has one.
        """
        finder, referrers = ReferenceFinder(real_paths), dict[str, str]()
        self._listings.start_scan()
        self._name_endings.start_scan()
        for listing in self._walk_directories():
            for link_path in listing.links:
                if (target := os.path.realpath(link_path)) in real_paths:
                    referrers.setdefault(normalize_path(target), f"{link_path} links to it")
            for document_path in listing.documents:
                with suppress(OSError):
                    if not stat.S_ISREG((status := os.stat(document_path)).st_mode) or is_cloud_only(status):
                        continue
                    if finder.may_match(self._name_endings.get_value(document_path, status)):
                        for path in finder.find_referenced_paths(document_path):
                            referrers.setdefault(path, f"{document_path} refers to it")
        return referrers

    def _walk_directories(self) -> Iterator[_Listing]:
        """Yield each directory once. Linked directories are entered last, unless they contain a root."""
        pending, linked, visited = sorted(self._roots, reverse=True), list[str](), set[str]()
        while pending or linked:
            directory = (pending or linked).pop()
            if (real_path := os.path.realpath(directory)) not in visited:
                visited.add(real_path)
                yield (listing := self._get_listing(directory))
                pending += listing.directories
                linked += filter(self._is_linked_tree, listing.links)
        yield from map(self._get_listing, sorted({os.path.dirname(root) for root in self._roots} - visited))

    def _get_listing(self, directory: str) -> _Listing:
        try:
            return self._listings.get_value(directory, os.stat(directory))
        except OSError:
            return _Listing([], [], [])

    def _is_linked_tree(self, link_path: str) -> bool:
        if not os.path.isdir(link_path):
            return False
        target = os.fsencode(os.path.realpath(link_path))
        return not any(is_within(os.fsencode(root), target) for root in self._roots)


@lru_cache(_SHARED_SCANNER_COUNT)
def get_shared_scanner(roots: tuple[str, ...]) -> ReferrerScanner:
    """Return this process's scanner for `roots`, which keeps its cache between calls."""
    return ReferrerScanner(roots)


def _list_directory(directory: str) -> _Listing:
    listing = _Listing([], [], [])
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name in _SKIPPED_DIRECTORY_NAMES:
                continue
            if entry.is_symlink():
                listing.links.append(entry.path)
            if entry.is_dir(follow_symlinks=False):
                listing.directories.append(entry.path)
            elif get_suffix(entry.name) in DOCUMENT_SUFFIXES:
                listing.documents.append(entry.path)
    return listing
