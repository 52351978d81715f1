"""Compares directory listings with the catalog's file records, without reading any file."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...results import SCAN_STAGE, PathProblem
from ...utils.paths import join_path
from ...utils.progress import ProgressReporter
from .crawler import DirectoryListing, FileEntry
from .files import UNKNOWN_SIZE, FileAsset, FileIndex, FileRecord

_MAX_CANDIDATES_PER_SIGNATURE = 32
_HAS_CHANGE_TIMES = os.name == "posix"  # on Windows, st_ctime is the creation time


class FileChange(NamedTuple):
    """A file that is new, or differs from its `old_record`. Its content may be one of `candidate_image_ids`."""

    directory: bytes
    entry: FileEntry
    old_record: FileRecord | None
    candidate_image_ids: tuple[int, ...] = ()

    @property
    def path(self) -> bytes:
        """The absolute path."""
        return join_path(self.directory, self.entry.name)

    @property
    def asset(self) -> FileAsset:
        """The version of the file that was listed."""
        return FileAsset(self.path, self.entry.size, self.entry.mtime_ns)

    @property
    def old_image_id(self) -> int | None:
        """The image that the file had when it was last indexed."""
        return self.old_record.image_id if self.old_record else None

    def to_record(self, image_id: int | None, skip_reason: str | None = None) -> FileRecord:
        """Return the file's new record, with `image_id` or `skip_reason`."""
        entry = self.entry
        status = entry.size, entry.mtime_ns, entry.ctime_ns, entry.inode
        return FileRecord(self.directory, entry.name, *status, image_id, skip_reason)


@dataclass
class DirectoryChanges:
    """The difference between the disk and the catalog. Dictionaries are keyed by path.

    Attributes:
        modified: New and changed files, which have to be read.
        renamed: Files that are known to be unchanged under a new path, each with its old record.
        missing: Recorded files that were not listed: deleted, moved or offline.
        out_of_scope: Those of `missing` that lie outside the scanned paths.
        unlistable: The error of each directory that could not be listed.
        boundaries: The new boundary type of each directory where it changed.
        skipped: Files that an earlier run skipped and that have not changed.
        unchanged_count: The number of indexed files that have not changed.
        cloud_only_count: The number of unindexed files that reading would download.
        passed_over: The number of non-image files, by suffix.
    """

    modified: list[FileChange] = field(default_factory=list)
    renamed: list[tuple[FileRecord, FileChange]] = field(default_factory=list)
    missing: dict[bytes, FileRecord] = field(default_factory=dict)
    out_of_scope: set[bytes] = field(default_factory=set)
    unlistable: dict[bytes, str] = field(default_factory=dict)
    boundaries: dict[bytes, str | None] = field(default_factory=dict)
    skipped: list[PathProblem] = field(default_factory=list)
    unchanged_count: int = 0
    cloud_only_count: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)


def detect_changes(
    index: FileIndex, scopes: Collection[bytes], listings: Iterable[DirectoryListing], report: ProgressReporter
) -> DirectoryChanges:
    """Compare a crawl with the catalog.

    Args:
        index: The catalog's file records.
        scopes: The paths that were crawled. Recorded files below them that are not listed count as missing.
        listings: The crawl.
        report: Receives the number of files seen.

    Returns:
        The difference.
    """
    changes, file_count = DirectoryChanges(), 0
    unvisited = {directory.path: directory for scope in scopes for directory in index.read_directories(scope)}
    for listing in listings:
        if listing.error:
            changes.unlistable[listing.directory] = listing.error
            continue
        if listing.single_name:
            records = [record] if (record := index.read_file(listing.directory, listing.single_name)) else []
        else:
            directory = unvisited.pop(listing.directory, None)
            records = index.read_directory_files(directory) if directory else []
            if listing.boundary_type != (directory and directory.boundary_type):
                changes.boundaries[listing.directory] = listing.boundary_type
        _compare_listing(changes, listing, {record.name: record for record in records})
        changes.passed_over.update(listing.non_image_counts)
        file_count += len(listing.entries)
        report(SCAN_STAGE, file_count)
    for directory in unvisited.values():
        changes.missing |= {record.path: record for record in index.read_directory_files(directory)}
    changes.modified = list(_resolve_links_and_renames(index, changes))
    changes.modified = list(_add_candidate_images(changes))
    return changes


def _compare_listing(changes: DirectoryChanges, listing: DirectoryListing, records: dict[bytes, FileRecord]) -> None:
    for entry in listing.entries:
        record = records.pop(entry.name, None)
        if entry.is_cloud_only:
            is_indexed = record is not None and record.image_id is not None
            if record and is_indexed and (record.size, record.mtime_ns) == (entry.size, entry.mtime_ns):
                changes.unchanged_count += 1
            else:
                changes.cloud_only_count += 1
        elif (
            record is None
            or (record.size, record.mtime_ns, record.ctime_ns) != (entry.size, entry.mtime_ns, entry.ctime_ns)
            or entry.size == UNKNOWN_SIZE
        ):
            changes.modified.append(FileChange(listing.directory, entry, record))
        elif record.image_id is not None:
            changes.unchanged_count += 1
        elif record.skip_reason is not None:
            changes.skipped.append(PathProblem(os.fsdecode(record.path), record.skip_reason))
    changes.missing |= {record.path: record for record in records.values()}


def _resolve_links_and_renames(index: FileIndex, changes: DirectoryChanges) -> Iterator[FileChange]:
    """Yield the modified files that are neither another link to an indexed file nor a proven rename.

    A file is indexed under one path: a real one in preference to a symlink, then one that is already recorded. A
    rename is trusted only if the change time is equal too, as when a parent directory was renamed. No program can
    set that time, so a new or edited file on a reused inode never has it. All other files are hashed.
    """
    records_by_inode: dict[int, list[FileRecord]] = defaultdict(list)
    for record in index.find_by_inodes({change.entry.inode for change in changes.modified} - {0}):
        records_by_inode[record.inode].append(record)
    superseded_paths = {change.old_record.path for change in changes.modified if change.old_record}
    paths_by_identity: dict[tuple[int, ...], list[bytes]] = defaultdict(list)
    for change in sorted(changes.modified, key=lambda change: (change.entry.is_link, change.old_record is None)):
        entry = change.entry
        claimed_paths = paths_by_identity[entry.device, entry.inode, entry.size, entry.mtime_ns] if entry.inode else []
        aliases = [
            record
            for record in records_by_inode.get(entry.inode, ())
            if (record.size, record.mtime_ns) == (entry.size, entry.mtime_ns) and record.path != change.path
        ]
        vacated = [alias for alias in aliases if alias.path in changes.missing or _is_replaced_by(alias.path, change)]
        is_extra_link = any(
            alias not in vacated and alias.path not in superseded_paths and _is_same_file(alias.path, change.path)
            for alias in aliases
        )
        if is_extra_link or any(_is_same_file(path, change.path) for path in claimed_paths):
            if change.old_record:
                changes.missing[change.path] = change.old_record
            continue
        claimed_paths.append(change.path)
        vacated = [alias for alias in vacated if alias.path not in superseded_paths]
        if origin := next((alias for alias in vacated if _HAS_CHANGE_TIMES and alias.ctime_ns == entry.ctime_ns), None):
            changes.missing.pop(origin.path, None)
            superseded_paths.add(origin.path)
            changes.renamed.append((origin, change))
            continue
        changes.out_of_scope |= {alias.path for alias in vacated if alias.path not in changes.missing}
        changes.missing |= {alias.path: alias for alias in vacated}
        yield change


def _is_replaced_by(recorded_path: bytes, change: FileChange) -> bool:
    """Return whether a path outside the scanned scopes was renamed, or is only a symlink to the changed file."""
    return not os.path.lexists(recorded_path) or (
        os.path.islink(recorded_path) and not change.entry.is_link and _is_same_file(recorded_path, change.path)
    )


def _is_same_file(first_path: bytes, second_path: bytes) -> bool:
    try:
        return os.path.samefile(first_path, second_path)
    except OSError:
        return False


def _add_candidate_images(changes: DirectoryChanges) -> Iterator[FileChange]:
    """A file with the size of a missing or changed one may be that file, which a hash can prove without decoding."""
    old_records = [*changes.missing.values(), *(change.old_record for change in changes.modified if change.old_record)]
    ids_by_signature: dict[tuple[int, object], list[int]] = defaultdict(list)
    for record in old_records:
        if record.image_id:
            for value in (record.path, record.inode, record.mtime_ns, record.name, None):
                ids_by_signature[record.size, value].append(record.image_id)
    for change in changes.modified:
        if ids_by_signature:
            entry = change.entry
            image_ids = {
                image_id
                for value in (change.path, entry.inode, entry.mtime_ns, entry.name, None)
                for image_id in ids_by_signature.get((entry.size, value), [])[:_MAX_CANDIDATES_PER_SIGNATURE]
            }
            change = change._replace(candidate_image_ids=tuple(image_ids))
        yield change
