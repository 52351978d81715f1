"""Which of the library's files hold their images now. The index is not trusted: each file is hashed once."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...media.original import OriginalImage
from ...results import Details, PathProblem, Progress, ProgressCallback
from ...storage.duplicate_cache import DuplicateCache
from ...utils.extended_attributes import read_extended_attributes
from ...utils.paths import is_within, is_within_any
from .dependents import DependentIndex
from .files import FILE_CHANGED_REASON, DiskFile, get_regular_file_status, is_managed

_HASH_BATCH_SIZE = 64


@dataclass(frozen=True)
class KeepPreferences:
    """Directories to `prefer` and files to `keep`, as stored paths, and the directories that are `offline`."""

    preferred_directories: Collection[bytes] = ()
    keep_paths: Collection[bytes] = ()
    offline_directories: tuple[PathProblem, ...] = ()


class _IndexedFile(NamedTuple):
    """A file that the index lists for an image. `key` is the digest, and a stamp that any change would alter."""

    image_id: int
    file: DiskFile
    key: tuple[bytes, str]


def verify_files(
    images: Sequence[Details],
    roots: Sequence[str],
    cache: DuplicateCache,
    preferences: KeepPreferences,
    report: ProgressCallback,
) -> tuple[dict[int, list[DiskFile]], list[PathProblem]]:
    """Inspect the files of some images, and hash those whose status has changed since they were last hashed.

    Args:
        images: The stored images.
        roots: The directory trees to search for links and documents that depend on the files.
        cache: Records which files were hashed.
        choices: The user's preferences, and the offline directories.
        report: Receives the progress.

    Returns:
        The files that may be listed, by image id and best first; and those that have changed or gone.
    """
    inspected = list(_inspect_files(images, roots, preferences))
    indexed_files, verified_keys = (
        [item for item in inspected if isinstance(item, _IndexedFile)],
        cache.read_verified_files(),
    )
    unverified = [indexed for indexed in indexed_files if indexed.key not in verified_keys]
    with ThreadPoolExecutor(2) as threads:
        for start in range(0, len(unverified), _HASH_BATCH_SIZE):
            report(Progress("Checking files", start, len(unverified)))
            batch = unverified[start : start + _HASH_BATCH_SIZE]
            matches = threads.map(
                lambda indexed: OriginalImage.find_by_digest([indexed.file.path], indexed.key[0]) is not None, batch
            )
            keys = [indexed.key for indexed, is_match in zip(batch, matches, strict=True) if is_match]
            cache.add_verified_files(keys)
            verified_keys.update(keys)
    files_by_id, problems = defaultdict(list), [item for item in inspected if isinstance(item, PathProblem)]
    for indexed in sorted(indexed_files, key=lambda indexed: indexed.file.sort_key):
        if indexed.key in verified_keys:
            files_by_id[indexed.image_id].append(indexed.file)
        else:
            problems.append(PathProblem(indexed.file.path, FILE_CHANGED_REASON))
    return files_by_id, problems


def _inspect_files(
    images: Sequence[Details], roots: Sequence[str], preferences: KeepPreferences
) -> Iterator[_IndexedFile | PathProblem]:
    dependents = DependentIndex(roots, (path for image in images for path in image.paths), use_cache=True)
    offline_paths = [os.fsencode(problem.path) for problem in preferences.offline_directories]
    for image in images:
        indexed_files = []
        for path in image.paths:
            if any(is_within(os.fsencode(path), offline) for offline in offline_paths) or is_managed(path):
                continue
            try:
                if status := get_regular_file_status(path):
                    file = _inspect_file(path, status, dependents, preferences)
                    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
                    indexed_files.append((_IndexedFile(image.id, file, (bytes.fromhex(image.digest), stamp)), status))
            except OSError:
                yield PathProblem(path, FILE_CHANGED_REASON)
        yield from _merge_aliases(indexed_files)


def _inspect_file(
    path: str, status: os.stat_result, dependents: DependentIndex, preferences: KeepPreferences
) -> DiskFile:
    stored_path = os.fsencode(path)
    return DiskFile(
        path=path,
        reclaimable_bytes=0 if status.st_nlink > 1 else status.st_size,
        mtime_ns=status.st_mtime_ns,
        device=status.st_dev,
        dependent=dependents.find_dependent(path),
        extended_attributes=read_extended_attributes(path),
        is_preferred=is_within_any(stored_path, preferences.preferred_directories),
        is_chosen=stored_path in preferences.keep_paths,
    )


def _merge_aliases(indexed_files: list[tuple[_IndexedFile, os.stat_result]]) -> list[_IndexedFile]:
    """Return the best of `indexed_files` by `DiskFile.sort_key` for each file, however many links or mounts lead to it.

    An overlay or union mount reports its own `st_dev`, and perhaps its own `st_ino`, but passes the name and the
    times through. Copying a file cannot set its `st_ctime_ns`, so a backup differs in that.
    """
    merged: list[_IndexedFile] = []
    index_by_inode: dict[tuple[int, int | str], int] = {}
    index_by_stamp: dict[tuple[str, int, int], int] = {}
    for indexed, status in sorted(indexed_files, key=lambda pair: pair[0].file.sort_key):
        inode_key = status.st_dev, status.st_ino or os.path.realpath(indexed.file.path)
        stamp_key = os.path.basename(indexed.file.path), status.st_mtime_ns, status.st_ctime_ns
        index = index_by_inode.get(inode_key, index_by_stamp.get(stamp_key))
        if index is None or (inode_key not in index_by_inode and merged[index].file.device == status.st_dev):
            index = len(merged)
            merged.append(indexed)
        elif indexed.file.dependent:
            merged[index] = merged[index]._replace(file=replace(merged[index].file, dependent=indexed.file.dependent))
        index_by_inode[inode_key] = index
        index_by_stamp.setdefault(stamp_key, index)
    return merged
