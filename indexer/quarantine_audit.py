"""Checks whether holding directories can be deleted: does every held file still have its `keep`?"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..errors import ImageError, NotFoundError
from ..media.original import OriginalImage
from ..results import PathProblem, QuarantineSummary
from ..search.duplicates.files import get_regular_file_status
from ..search.duplicates.relation import create_relation_function
from ..sources.local.crawler import QUARANTINE_DIRECTORY_NAME
from ..storage.database import Database
from .quarantine import JOURNAL_NAME, JournalEntry, QuarantineDirectory, read_stamp

_CACHE_SIZE = 100_000  # results per process, each valid until a file's stamp changes
_IGNORED_NAMES = {JOURNAL_NAME, ".DS_Store", "Thumbs.db", "desktop.ini"}


def audit_quarantines(database: Database, directories: Sequence[QuarantineDirectory]) -> tuple[QuarantineSummary, ...]:
    """Summarize holding directories, and name the files that deleting them would lose.

    A held file is redundant if the content of its `keep` is outside all holding directories, at the recorded path or
    at any indexed one; or if its `keep` was moved later and is redundant in turn.

    Args:
        database: The library, whose index finds a `keep` that was renamed.
        directories: All holding directories of the library, as a chain of moves may span several.

    Returns:
        One summary for each directory that holds a journaled file.
    """
    entries_by_directory = {directory: directory.read_entries() for directory in directories}
    entries = [entry for directory_entries in entries_by_directory.values() for entry in directory_entries]
    redundant_entries = _find_redundant_entries(database, [entry for entry in entries if not entry.pending])
    holdings = []
    for directory, directory_entries in entries_by_directory.items():
        only_copies = [_describe_entry(entry) for entry in directory_entries if entry not in redundant_entries]
        sizes = {}
        for entry in directory_entries:
            with suppress(OSError):
                sizes[entry.held_path] = entry.held_path.stat().st_size
        if sizes:
            unlisted_paths = (path for path in _walk_files(directory.path) if path not in sizes)
            only_copies += [PathProblem(str(path), "the journal has no entry for it") for path in unlisted_paths]
            holdings.append(QuarantineSummary(str(directory.path), len(sizes), sum(sizes.values()), tuple(only_copies)))
    return tuple(holdings)


def _describe_entry(entry: JournalEntry) -> PathProblem:
    if entry.pending:
        return PathProblem(str(entry.held_path), "its move has not been verified")
    return PathProblem(str(entry.held_path), f"the kept file {entry.keep_path} is missing, offline or changed")


def _find_redundant_entries(database: Database, entries: Sequence[JournalEntry]) -> set[JournalEntry]:
    """Start from the entries with a `keep` outside, and follow the chains backwards, so that a cycle proves nothing."""
    queue, unproven_by_keep = [], defaultdict(list)
    for entry in entries:
        if any(_is_outside(path) and _can_replace(path, entry) for path in _list_candidates(database, entry)):
            queue.append(entry)
        else:
            unproven_by_keep[entry.keep_digest or entry.keep_path].append(entry)
    redundant_entries = set(queue)
    for later_entry in queue:
        for entry in (*unproven_by_keep[later_entry.digest or ""], *unproven_by_keep[later_entry.original_path]):
            if entry not in redundant_entries and _can_replace(later_entry.held_path, entry):
                redundant_entries.add(entry)
                queue.append(entry)
    return redundant_entries


def _list_candidates(database: Database, entry: JournalEntry) -> Iterator[Path]:
    """Yield the recorded `keep`, then the indexed files with its content or with that of the held file."""
    yield entry.keep_path
    for digest in {entry.keep_digest, _read_digest(entry.held_path)}:
        paths: Sequence[str] = ()
        with suppress(NotFoundError), database.open_catalog() as catalog:
            if digest and (image_id := catalog.images.find_id(bytes.fromhex(digest))):
                paths = catalog.listing.require_details(image_id).paths
        yield from map(Path, paths)


def _is_outside(path: Path) -> bool:
    return QUARANTINE_DIRECTORY_NAME not in Path(os.path.realpath(path)).parts


def _can_replace(path: Path, entry: JournalEntry) -> bool:
    """Return whether the file at `path` has the content that made the held file of `entry` redundant."""
    with suppress(OSError, ImageError):
        if read_stamp(path) == entry.keep_stamp:
            return True
        if (digest := _read_digest(path)) is None:
            return False
        if digest == entry.keep_digest or digest == (held_digest := _read_digest(entry.held_path)):
            return True
        if entry.keep_digest is None and held_digest:  # an entry of release 0.2.0
            return _is_derived(entry.held_path, path, (held_digest, digest))
    return False


def _read_digest(path: Path) -> str | None:
    """Return None for a missing, unreadable or cloud-only file."""
    with suppress(OSError, ImageError):
        if get_regular_file_status(os.path.realpath(path)):
            return _compute_digest(path, read_stamp(path))
    return None


@lru_cache(_CACHE_SIZE)
def _compute_digest(path: Path, stamp: str) -> str:
    return OriginalImage(path).digest.hex()


@lru_cache(_CACHE_SIZE)
def _is_derived(copy_path: Path, keep_path: Path, digests: tuple[str, str]) -> bool:
    return create_relation_function()(OriginalImage(keep_path), OriginalImage(copy_path)).is_other_redundant


def _walk_files(directory: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(directory):
        yield from (Path(parent, name) for name in sorted(names) if name not in _IGNORED_NAMES)
