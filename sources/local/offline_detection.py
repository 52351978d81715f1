"""Distinguishes a volume that is unmounted or replaced from files that were deleted."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from ...media.formats import is_image_file
from ...results import PathProblem
from ...utils.file_status import get_inode
from ...utils.paths import is_within, is_within_any, join_path
from .crawler import QUARANTINE_DIRECTORY_NAME, CrawlRules, FileEntry, crawl_directories
from .files import FileIndex, FileRecord

_SAMPLE_SIZE = 50  # recorded files that are checked before the whole directory is crawled


def overlaps_any(path: bytes, scopes: Collection[bytes]) -> bool:
    """Return whether `path` contains, or is contained in, any of `scopes`."""
    return any(is_within(path, scope) or is_within(scope, path) for scope in scopes)


def find_offline_paths(index: FileIndex, scopes: Collection[bytes]) -> dict[bytes, str]:
    """Check the roots, mount points and linked directories in `index` that overlap `scopes`.

    Returns:
        The reason for each one that is offline now, keyed by path.
    """
    root_inodes = index.read_root_inodes()
    reasons: dict[bytes, str] = {}
    for path, boundary_type in sorted({**dict.fromkeys(root_inodes), **index.read_boundaries()}.items()):
        needs_check = overlaps_any(path, scopes) and not is_within_any(path, reasons)
        if needs_check and (reason := _get_offline_reason(index, path, boundary_type, root_inodes.get(path))):
            reasons[path] = reason
    return reasons


def list_offline_directories(index: FileIndex) -> tuple[PathProblem, ...]:
    """Return every root, mount point and linked directory in `index` that is offline now."""
    reasons = find_offline_paths(index, list(index.read_root_inodes()))
    return tuple(PathProblem(os.fsdecode(path), reason) for path, reason in reasons.items())


def _get_offline_reason(index: FileIndex, path: bytes, boundary_type: str | None, inode: int | None) -> str | None:
    sample = list(index.iter_image_files(path, _SAMPLE_SIZE))
    is_deleted_link = boundary_type == "link" and not os.path.lexists(path)
    if not sample or os.path.isfile(path) or is_deleted_link:
        return None
    try:
        with os.scandir(path):
            is_same_directory = (
                not boundary_type and not os.path.ismount(os.fsdecode(path)) and get_inode(os.stat(path)) == inode
            )
    except FileNotFoundError:
        return "missing; is its drive attached?"
    except OSError as error:
        return f"cannot be listed: {error.strerror}"
    if _is_any_unchanged(sample) or os.path.isdir(join_path(path, os.fsencode(QUARANTINE_DIRECTORY_NAME))):
        return None
    if next(_iter_image_entries(path), None) is None:
        return "empty of images; is its drive attached?"
    if is_same_directory:
        return None
    signatures = {(file.size, value) for file in index.iter_image_files(path) for value in (file.name, file.mtime_ns)}
    if any(
        {(entry.size, entry.name), (entry.size, entry.mtime_ns)} & signatures for entry in _iter_image_entries(path)
    ):
        return None
    return "contains none of the indexed images; is another drive attached?"


def _is_any_unchanged(records: Sequence[FileRecord]) -> bool:
    for record in records:
        with suppress(OSError):
            status = os.stat(record.path)
            if (status.st_size, status.st_mtime_ns) == (record.size, record.mtime_ns):
                return True
    return False


def _iter_image_entries(path: bytes) -> Iterator[FileEntry]:
    for listing in crawl_directories([(path, join_path(path, b""))], [], CrawlRules(b"")):
        for entry in listing.entries:
            if entry.is_cloud_only or is_image_file(os.fsdecode(join_path(listing.directory, entry.name))):
                yield entry
