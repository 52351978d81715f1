"""Directory traversal, from names and file status alone."""

import fnmatch
import logging
import os
import re
import stat
from collections import Counter, deque
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...media.formats import get_suffix, is_image_candidate, is_image_file
from ...utils.file_status import get_inode, get_size_and_times, is_cloud_only, is_marked_hidden
from ...utils.paths import SEPARATOR, is_within, join_path
from ...utils.text import escape_unprintable
from .exclusions import ExcludedPath, ExclusionSet
from .files import UNKNOWN_SIZE

_SYSTEM_DIRECTORY_NAMES = frozenset(
    b"@eadir|#recycle|#snapshot|@recycle|$recycle.bin|recycler|system volume information|lost+found|__macosx".split(
        b"|"
    )
)
# Everything in an Apple Photos package except the originals is a thumbnail or a rendering.
_APPLE_PHOTOS_DERIVATIVES = re.compile(rb"\.photoslibrary[/\\](?!(originals|Masters)$)[^/\\]+$")
QUARANTINE_DIRECTORY_NAME = ".eigenlens-holding"  # the directory that `tidy` moves files into


class FileEntry(NamedTuple):
    """The name and status of a file, or of its target if it is a symlink. `size` is `UNKNOWN_SIZE` if stat failed."""

    name: bytes
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    device: int
    is_link: bool
    is_cloud_only: bool = False


@dataclass
class DirectoryListing:
    """The image candidates of one directory.

    Attributes:
        directory: The absolute path.
        boundary_type: "link" for a symlink, "mount" for a mount point, else None.
        entries: The files, in name order.
        non_image_counts: The number of other files, by suffix.
        single_name: If set, only this name was looked up, and the listing says nothing about other files.
        error: Why the directory could not be listed.
    """

    directory: bytes
    boundary_type: str | None = None
    entries: list[FileEntry] = field(default_factory=list)
    non_image_counts: Counter[str] = field(default_factory=Counter)
    single_name: bytes | None = None
    error: str | None = None


class CrawlRules:
    """Decides which paths a crawl skips, besides hidden and system directories.

    Args:
        library_directory: The library's real path, which is skipped.
        excluded_paths: The paths that `forget` has excluded.
        globs: Patterns to skip, matched against the name, the path relative to the root and the absolute path.
    """

    def __init__(
        self, library_directory: bytes, excluded_paths: Iterable[ExcludedPath] = (), globs: Iterable[str] = ()
    ) -> None:
        self.exclusions = ExclusionSet(library_directory, excluded_paths)
        self._library_directory = library_directory
        patterns = [fnmatch.translate(glob.rstrip("/").removeprefix("./")) for glob in globs]
        self._excluded_pattern = re.compile("|".join(patterns)) if patterns else None

    def is_excluded(
        self,
        root: bytes,
        path: bytes,
        name: bytes,
        is_directory: bool,
        directory_entry: os.DirEntry[bytes] | None = None,
    ) -> bool:
        """Return whether a crawl skips a path. Its ancestors are not checked.

        Args:
            root: The root of the crawl.
            path: An absolute path below `root`.
            name: The last component of `path`.
            is_directory: Whether `path` is a directory.
            directory_entry: The `scandir` entry of `path`, which saves system calls.
        """
        if name.startswith(b".") or self.exclusions.is_excluded(path, directory_entry):
            return True
        if is_directory and (
            name.lower() in _SYSTEM_DIRECTORY_NAMES
            or path == self._library_directory
            or _APPLE_PHOTOS_DERIVATIVES.search(path)
            or is_marked_hidden(path)
        ):
            return True
        if self._excluded_pattern is None:
            return False
        full_path = os.fsdecode(path).replace(os.sep, "/")
        candidates = [os.fsdecode(name), full_path, full_path[len(os.fsdecode(root).rstrip(os.sep)) + 1 :]]
        return any(
            map(
                self._excluded_pattern.match, candidates + [f"{candidate}/" for candidate in candidates if is_directory]
            )
        )

    def is_reachable(self, root: bytes, path: bytes) -> bool:
        """Return whether a crawl of `root` would visit `path`."""
        if not is_within(path, root):
            return False
        ancestor = root
        for name in filter(None, path[len(root) :].split(SEPARATOR)):
            ancestor = join_path(ancestor, name)
            if self.is_excluded(root, ancestor, name, ancestor != path or os.path.isdir(ancestor)):
                return False
        return True


def crawl_directories(
    scopes: Iterable[tuple[bytes, bytes]],
    roots: Collection[bytes],
    rules: CrawlRules,
    offline_paths: Container[bytes] = (),
) -> Iterator[DirectoryListing]:
    """List directory trees depth first, in name order. Symlinked directories come last, so that real paths win.

    Args:
        scopes: Each (root, path) to list. The path may be a single file.
        roots: All indexed roots. A symlink to a directory that one of them reaches is not followed.
        rules: The paths to skip.
        offline_paths: Directories that are not entered.

    Yields:
        One listing for each directory or single file, including those that cannot be listed.
    """
    pending_scopes, symlink_scopes = deque(scopes), deque[tuple[bytes, bytes]]()
    visited: set[tuple[int, int]] = set()
    while pending_scopes or symlink_scopes:
        root, path = (pending_scopes or symlink_scopes).popleft()
        if path in offline_paths:
            continue
        if not os.path.isdir(path):
            yield _list_single_file(path)
            continue
        listing, child_scopes = DirectoryListing(path), list[tuple[bytes, bytes]]()
        try:
            status = os.stat(path)
            if os.path.islink(path):
                listing.boundary_type, target = "link", os.path.realpath(path)
                if is_within(root, target) or any(rules.is_reachable(other_root, target) for other_root in roots):
                    continue
            elif status.st_dev != os.stat(os.path.dirname(path)).st_dev:
                listing.boundary_type = "mount"
            if status.st_ino and (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            with os.scandir(path) as directory_entries:
                for directory_entry in sorted(directory_entries, key=lambda directory_entry: directory_entry.name):
                    is_directory = _is_directory(directory_entry)
                    if rules.is_excluded(
                        root, directory_entry.path, directory_entry.name, is_directory, directory_entry
                    ):
                        continue
                    if is_directory:
                        (symlink_scopes if directory_entry.is_symlink() else child_scopes).append(
                            (root, directory_entry.path)
                        )
                    elif entry := _stat_file(directory_entry.path, directory_entry.name, directory_entry.is_symlink()):
                        listing.entries.append(entry)
                    elif not is_image_candidate(name := os.fsdecode(directory_entry.name)):
                        listing.non_image_counts[get_suffix(name)] += 1
        except OSError as error:
            yield DirectoryListing(path, error=f"cannot be listed: {error.strerror}")
            continue
        pending_scopes.extendleft(reversed(child_scopes))
        yield listing


def _is_directory(directory_entry: os.DirEntry[bytes]) -> bool:
    try:
        return directory_entry.is_dir()
    except OSError:  # a symlink loop
        return False


def _list_single_file(path: bytes) -> DirectoryListing:
    directory, name = os.path.split(path)
    try:
        entry = _stat_file(path, name, stat.S_ISLNK(os.lstat(path).st_mode))
    except (FileNotFoundError, NotADirectoryError):
        entry = None
    except OSError as error:
        return DirectoryListing(path, error=f"cannot be listed: {error.strerror}")
    return DirectoryListing(directory, entries=[entry] if entry else [], single_name=name)


def _stat_file(path: bytes, name: bytes, is_link: bool) -> FileEntry | None:
    if not is_image_candidate(os.fsdecode(name)):
        return None
    try:
        status = os.stat(path)
    except OSError as error:
        # If the directory of a symlink's target is missing too, it may be on an unmounted volume.
        is_deleted = isinstance(error, FileNotFoundError) and os.path.isdir(os.path.dirname(os.path.realpath(path)))
        return None if is_deleted else FileEntry(name, UNKNOWN_SIZE, 0, 0, 0, 0, is_link)
    return FileEntry(
        name, *get_size_and_times(status), get_inode(status), status.st_dev, is_link, is_cloud_only(status)
    )


def iter_image_paths(directory: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the absolute path of each image below `directory`, by the rules of indexing. Omissions are logged."""
    root = os.fsencode(os.path.abspath(directory))
    start = os.path.join(root, b"")  # with the separator, a symlinked root is followed
    for listing in crawl_directories([(root, start)], [os.path.realpath(root)], CrawlRules(b"")):
        cloud_only_count = sum(entry.is_cloud_only for entry in listing.entries)
        if problem := listing.error or (
            cloud_only_count and f"has {cloud_only_count:,} cloud-only files, which are skipped"
        ):
            logging.getLogger("eigenlens").warning("%s %s", escape_unprintable(os.fsdecode(listing.directory)), problem)
        paths = (
            os.fsdecode(join_path(listing.directory, entry.name))
            for entry in listing.entries
            if not entry.is_cloud_only
        )
        yield from filter(is_image_file, paths)
