"""The site's duplicate groups, and the user's actions on them.

Only the search result is held in this process. Decisions, the order of the review and the undo history are in the
library, so they survive a restart and are shared by all server processes.
"""

import hashlib
import os
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from werkzeug.exceptions import Conflict

from ..errors import InputError, NotFoundError
from ..library import Library
from ..results import DuplicateGroup, DuplicateGroups, TidyReport
from ..storage.review import ReviewStore
from .jobs import Job, JobKind, JobManager
from .schemas import TidyRequest

_ACTION_TIMEOUT_SECONDS = 5.0
_MAX_STALE_GROUPS = 20  # the most that a request regroups itself while a search is running


def compute_key(*parts: str) -> int:
    """Return a 48-bit hash of `parts`. Requests name files and groups by such keys, never by path."""
    return int.from_bytes(hashlib.sha256(b"\0".join(map(os.fsencode, parts))).digest()[:6])


def compute_groups_key(groups: Iterable[DuplicateGroup]) -> int:
    """Return a key that changes with the paths and contents in `groups` that `tidy` acts on, but not with order."""
    descriptions = (
        repr((group.keep, group.keep_id, group.copies, group.copy_ids, group.exact)) for group in groups if group.copies
    )
    return compute_key(*sorted(descriptions))


class DuplicateReview:
    """Searches in the background, again after each change of the library. An action forms only its own group again.

    Args:
        library: The library to search.
        jobs: Runs the search.

    Attributes:
        store: The library's stored decisions.
    """

    def __init__(self, library: Library, jobs: JobManager) -> None:
        self._library, self._jobs = library, jobs
        self.store = ReviewStore(library.path)
        self._groups, self._searched_inputs = DuplicateGroups(), object()
        self._marks: set[tuple[int, int]] = set()
        self._keepers: set[str] = set()
        self._changed_ids: set[int] = set()  # since the running search began
        self._lock = threading.RLock()

    def get_groups(self, timeout_seconds: float) -> tuple[DuplicateGroups, bool]:
        """Start a search if the groups are outdated, and wait up to `timeout_seconds` for it.

        Returns:
            The groups, with the largest `spare_bytes` first, and whether they are complete. If they are not, they are
            the earlier groups whose files are still indexed.
        """
        self._apply_decisions()
        if self._searched_inputs != self._read_inputs():
            self._jobs.start_if_idle(JobKind.DUPLICATES, "Looking for duplicates", self._search_groups)
            self._jobs.wait_until_idle(JobKind.DUPLICATES, timeout_seconds)
        with self._lock:
            if self._searched_inputs == self._read_inputs():
                return self._groups, True
            return self._drop_stale_groups(), False

    def get_search_status(self) -> dict[str, Any]:
        """Return the fields of `schemas.JobStatus` for the background search."""
        return self._jobs.get_status(JobKind.DUPLICATES)

    def sort_for_review(self, groups: DuplicateGroups) -> DuplicateGroups:
        """Return `groups` in the order stored by `freeze_order`, followed by those that were found since."""
        positions = self.store.read_positions()

        def get_position(group: DuplicateGroup) -> float:
            return min(positions.get(image_id, float("inf")) for _, image_id, _ in group.list_members())

        return self._copy_problems(sorted(groups, key=get_position))

    def freeze_order(self) -> None:
        """Store the order in which the pages show the groups now, so that the next action cannot change it."""
        groups, _ = self.get_groups(0)
        self.store.append_positions(image_id for group in groups for _, image_id, _ in group.list_members())

    def choose_keeper(self, file_key: int, *, undo: bool = False) -> str:
        """Store a file as the `keep` of its group, in place of any earlier choice there.

        Args:
            file_key: `compute_key` of the file's path.
            undo: Delete the choice instead.

        Returns:
            The file's path.

        Raises:
            NotFoundError: No group has that file.
            Conflict: No group has it so far, and the search is still running.
        """
        for timeout_seconds in (0, _ACTION_TIMEOUT_SECONDS):
            groups, is_complete = self.get_groups(timeout_seconds)
            for group in groups:
                if path := next((path for path in group.reasons if compute_key(path) == file_key), None):
                    self.store.update_keepers(add=[] if undo else [path], remove=[path] if undo else group.reasons)
                    return path
        if not is_complete:
            raise Conflict("the search for duplicates is still running; retry when it has finished")
        raise NotFoundError(f"file={file_key} is not the key of a file in any group")

    def run_tidy(self, request: TidyRequest) -> TidyReport:
        """Plan, make or undo moves.

        Returns:
            The report of `Library.tidy` or `Library.undo_tidy`.

        Raises:
            InputError: `request` combines `undo` with another field, or has `shown` without `key`.
            Conflict: The groups are incomplete, or no longer have `request.key`.
        """
        if request.undo:
            if request.yes or request.derived or request.shown or request.key is not None:
                raise InputError("undo cannot be combined with yes, derived, shown or key")
            report = self._library.undo_tidy(last=request.undo == "last")
            self._searched_inputs = object()
            return report
        if request.shown and request.key is None:
            raise InputError("shown requires key, the key of the displayed group")
        groups = self._select_groups(request.key)
        if not request.shown:
            report = self._library.tidy(groups, yes=request.yes, derived=request.derived)
        else:
            shown_groups = [_restrict_copies(group, set(request.shown)) for group in groups]
            report = self._library.tidy(shown_groups, yes=request.yes, derived=True)
            selected_paths = {path for group in shown_groups for path in group.copies}
            unshown_paths = (path for group in groups for path in group.copies if path not in selected_paths)
            report = replace(report, derived=tuple(unshown_paths))
        if request.yes:
            self._regroup_images(_collect_ids(groups))
        return report

    def _select_groups(self, key: int | None) -> Sequence[DuplicateGroup]:
        """Return the one group with `key`, or all groups if `key` is theirs or None."""
        for timeout_seconds in (0, _ACTION_TIMEOUT_SECONDS):
            groups, is_complete = self.get_groups(timeout_seconds)
            if matches := [group for group in groups if group.copies and compute_groups_key([group]) == key]:
                return matches
        if key == compute_groups_key(groups) or (key is None and is_complete):
            return groups
        if not is_complete:
            raise Conflict("the search for duplicates is still running; retry when it has finished")
        raise Conflict("the groups have changed since they were shown, so nothing was moved; reload them")

    def _apply_decisions(self) -> None:
        """Form again the groups whose marks or keeper choices have changed, in this process or in another."""
        with self._lock:
            marks = {(image.id, other.id) for image, other in self._library.marked_different()}
            keepers = self.store.read_keepers()
            image_ids = {image_id for pair in marks ^ self._marks for image_id in pair}
            for path in keepers ^ self._keepers:
                with suppress(NotFoundError):
                    image_ids.add(self._library.id_of(path))
            self._regroup_images(image_ids)
            self._marks, self._keepers = marks, keepers

    def _read_inputs(self) -> object:
        return (
            self._library.get_version(),
            self._library.find_offline_directories(),
            self.store.read_preferred_directory(),
        )

    def _search_groups(self, job: Job) -> None:
        with self._lock:
            inputs, self._changed_ids = self._read_inputs(), set()
        groups = self._library.duplicates(progress=job.set_progress_or_cancel)
        with self._lock:
            self._groups, self._searched_inputs = groups, inputs
            self._regroup_images(self._changed_ids)

    def _regroup_images(self, image_ids: Collection[int]) -> None:
        with self._lock:
            self._changed_ids = self._changed_ids | set(image_ids)
            if image_ids and (self._groups or self._searched_inputs == self._read_inputs()):
                new_groups = self._library.duplicates(around=list(image_ids))
                replaced_ids = _collect_ids(new_groups) | set(image_ids)
                other_groups = [group for group in self._groups if not _collect_ids([group]) & replaced_ids]
                self._groups = self._copy_problems(
                    sorted([*other_groups, *new_groups], key=DuplicateGroup.get_sort_key)
                )

    def _copy_problems(self, groups: Iterable[DuplicateGroup]) -> DuplicateGroups:
        result = DuplicateGroups(groups)
        result.offline, result.skipped = self._groups.offline, self._groups.skipped
        return result

    def _drop_stale_groups(self) -> DuplicateGroups:
        """Return the groups whose files are all indexed, so that a move by another process hides no remainder."""
        images = self._library.get_many_details(_collect_ids(self._groups))
        files = {(image.id, path) for image in images for path in image.paths}

        def is_current(group: DuplicateGroup) -> bool:
            return all(member[1:] in files for member in group.list_members())

        stale_groups = [group for group in self._groups if not is_current(group)]
        if len(stale_groups) > _MAX_STALE_GROUPS:
            return self._copy_problems(filter(is_current, self._groups))
        self._regroup_images(_collect_ids(stale_groups))
        return self._groups


def _restrict_copies(group: DuplicateGroup, shown_keys: Collection[int]) -> DuplicateGroup:
    """Return `group` without the derived copies whose keys are not in `shown_keys`."""
    exact_paths = set(group.exact)
    ids_by_path = {
        path: image_id
        for path, image_id in zip(group.copies, group.copy_ids, strict=True)
        if path in exact_paths or compute_key(path) in shown_keys
    }
    return replace(group, copies=tuple(ids_by_path), copy_ids=tuple(ids_by_path.values()))


def _collect_ids(groups: Iterable[DuplicateGroup]) -> set[int]:
    return {image_id for group in groups for _, image_id, _ in group.list_members()}
