"""The index plan of local directories, which also follows renames and leaves offline volumes alone."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from ..results import PathProblem
from ..sources.local.change_detection import FileChange, detect_changes
from ..sources.local.crawler import crawl_directories
from ..sources.local.files import UNKNOWN_SIZE, FileRecord
from ..sources.local.offline_detection import find_offline_paths, overlaps_any
from ..storage.sessions import WriteSession
from ..utils.file_status import get_inode
from ..utils.paths import is_within_any
from .decoding import DecodedAsset, DecodeResult, DecodeTask, SkippedAsset
from .options import build_crawl_rules, update_exclusions
from .pipeline import RunTotals, move_sample_to_front
from .tag_transfer import TagTransfer


class DirectoryPlan:
    """Implements `IndexPlan`. The constructor crawls, compares, and commits what needs no reading.

    Args:
        session: The write session.
        paths: Files and directories below the library's roots, or None for all roots.
        totals: Receives the counts and problems.
    """

    def __init__(self, session: WriteSession, paths: Collection[bytes] | None, totals: RunTotals) -> None:
        self._catalog, self._files, self._totals = session.catalog, session.catalog.files, totals
        rules, roots = build_crawl_rules(session.catalog), self._files.read_roots()
        requested = _remove_nested_paths(roots if paths is None else paths)
        starts = [
            (root, path) for path in requested for root in roots if root != path and rules.is_reachable(root, path)
        ]
        starts += [(root, root) for root in roots if is_within_any(root, requested)]
        self._scopes = _remove_nested_paths([path for _, path in starts])
        self._offline_at_start = offline = find_offline_paths(self._files, self._scopes)
        listings = crawl_directories(
            [start for start in starts if not is_within_any(start[1], offline)], roots, rules, offline
        )
        self._changes = changes = detect_changes(self._files, self._scopes, listings, session.report)
        update_exclusions(session.catalog, rules.exclusions)

        self._tag_transfer = TagTransfer(session, changes, [*offline, *changes.unlistable])
        self._transient_failures: list[tuple[FileChange, str]] = []
        self._moved_paths: set[bytes] = set()  # missing files whose content was found elsewhere
        self._missing_by_image: dict[int | None, list[FileRecord]] = defaultdict(list)
        for record in changes.missing.values():
            self._missing_by_image[record.image_id].append(record)
        totals.counts.update(unchanged=changes.unchanged_count, cloud_only=changes.cloud_only_count)
        totals.skipped += changes.skipped
        totals.passed_over += changes.passed_over
        self._store_boundaries({path: kind for path, kind in changes.boundaries.items() if kind})
        self._store_renames()

    @property
    def task_count(self) -> int:
        """The number of files to read."""
        return len(self._changes.modified)

    def iter_tasks(self) -> Iterator[tuple[FileChange, DecodeTask]]:
        """Yield the new and changed files."""
        modified = self._changes.modified
        digests = self._catalog.images.read_digests({i for change in modified for i in change.candidate_image_ids})
        for change in move_sample_to_front(modified):
            yield change, DecodeTask(change.asset, tuple(digests[i] for i in change.candidate_image_ids))

    def record_results(
        self, results: Sequence[tuple[FileChange, DecodeResult]], image_ids: Mapping[bytes, int]
    ) -> None:
        """Store the file records of `results`. `image_ids` is keyed by digest."""
        counts, records = self._totals.counts, []
        for change, result in results:
            if not isinstance(result, SkippedAsset):
                image_id = image_ids[result.digest]
                records.append((change, change.to_record(image_id)))
                counts[self._classify_change(change, image_id)] += 1
                if isinstance(result, DecodedAsset):
                    self._tag_transfer.transfer_tags(change.path, image_id, result.image)
            elif result.is_transient:
                self._transient_failures.append((change, result.reason or ""))
            else:
                records.append((change, change.to_record(None, result.reason)))
                counts["removed"] += change.old_image_id is not None
                self._totals.skipped += [PathProblem(os.fsdecode(change.path), result.reason)] if result.reason else []
        self._upsert_files(records)

    def reconcile_missing(self) -> None:
        """Delete the records of deleted files, and record what is offline. A volume may have left during the run."""
        changes, files = self._changes, self._files
        offline = changes.unlistable | self._offline_at_start | find_offline_paths(files, self._scopes)

        def is_online(path: bytes) -> bool:
            return not is_within_any(path, offline)

        moved = [record for path, record in changes.missing.items() if path in self._moved_paths]
        retained_paths = self._moved_paths | changes.out_of_scope
        deleted = [record for path, record in changes.missing.items() if path not in retained_paths and is_online(path)]
        failures = [
            pair for pair in self._transient_failures if is_online(pair[0].path) and os.path.lexists(pair[0].path)
        ]
        was_offline = {path for path in files.read_offline_paths() if overlaps_any(path, self._scopes)}
        self._store_boundaries(
            {path: None for path, kind in changes.boundaries.items() if not kind and is_online(path)}
        )
        if (
            moved
            or deleted
            or failures
            or was_offline != offline.keys()
            or self._catalog.images.has_orphan_candidates()
        ):
            with self._catalog.open_transaction():
                files.delete_files(moved + deleted)
                self._store_transient_failures(failures)
                self._catalog.images.delete_orphans()
                files.update_offline_paths(was_offline, offline)
                if moved or deleted or changes.renamed:
                    files.delete_empty_directories()
                if moved or changes.renamed:
                    for path in self._delete_vacated_paths():
                        offline.pop(path, None)
        self._tag_transfer.prune_origins()
        self._store_root_inodes(
            root for root in files.read_roots() if is_online(root) and overlaps_any(root, self._scopes)
        )
        self._totals.counts["removed"] += sum(record.image_id is not None for record in deleted)
        self._totals.offline += [PathProblem(os.fsdecode(path), reason) for path, reason in sorted(offline.items())]

    def _classify_change(self, change: FileChange, image_id: int) -> str:
        if change.old_image_id:
            return "unchanged" if change.old_image_id == image_id else "updated"
        if origins := self._missing_by_image.get(image_id):
            self._moved_paths.add(origins.pop().path)
            return "moved"
        return "added"

    def _upsert_files(self, pairs: Sequence[tuple[FileChange, FileRecord]]) -> None:
        self._files.upsert_files([record for _, record in pairs], (change.old_image_id for change, _ in pairs))

    def _store_renames(self) -> None:
        if renamed := self._changes.renamed:
            with self._catalog.open_transaction():
                self._files.delete_files([origin for origin, _ in renamed])
                self._upsert_files([(change, change.to_record(origin.image_id)) for origin, change in renamed])
            self._totals.counts["moved"] += len(renamed)

    def _store_boundaries(self, boundary_types: Mapping[bytes, str | None]) -> None:
        if boundary_types:
            with self._catalog.open_transaction():
                self._files.set_boundaries(boundary_types)

    def _store_transient_failures(self, failures: Sequence[tuple[FileChange, str]]) -> None:
        """An indexed file that cannot be read now keeps its image. A new one is recorded, for the next run to retry."""
        self._totals.skipped += [PathProblem(os.fsdecode(change.path), reason) for change, reason in failures]
        unindexed = [(change, reason) for change, reason in failures if not change.old_image_id]
        self._upsert_files(
            [(change, change.to_record(None, reason)._replace(size=UNKNOWN_SIZE)) for change, reason in unindexed]
        )

    def _store_root_inodes(self, roots: Iterable[bytes]) -> None:
        """The inode distinguishes a root whose images were all replaced from another directory at its path."""
        stored_inodes = self._files.read_root_inodes()
        for root in roots:
            with suppress(FileNotFoundError):
                if (inode := get_inode(os.stat(root))) != stored_inodes[root]:
                    with self._catalog.open_transaction():
                        self._files.set_root_inode(root, inode)

    def _delete_vacated_paths(self) -> set[bytes]:
        """A path whose files were all found elsewhere is not offline and, if it no longer exists, not a root."""
        files, roots = self._files, self._files.read_roots()
        candidates = {*roots, *files.read_offline_paths()} - self._changes.unlistable.keys()
        vacated = {path for path in candidates if not files.contains_path(path)}
        files.update_offline_paths(vacated, {})
        files.replace_roots(root for root in roots if root not in vacated or os.path.exists(root))
        return vacated


def _remove_nested_paths(paths: Collection[bytes]) -> list[bytes]:
    """Return, sorted, the paths that lie below no other. Walking up each path avoids comparing all pairs."""
    path_set, outermost = set(paths), []
    for path in sorted(path_set):
        ancestor = path
        while (parent := os.path.dirname(ancestor)) != ancestor and parent not in path_set:
            ancestor = parent
        if parent == ancestor:
            outermost.append(path)
    return outermost
