"""Moves copies into holding directories, and back. Nothing is ever deleted."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from ..errors import InputError, LibraryError, NotFoundError
from ..media.original import OriginalImage
from ..results import Details, DuplicateGroup, PathProblem, Progress, ProgressCallback, TidyReport
from ..search.duplicates.dependents import DependentIndex
from ..search.duplicates.exact_copy import find_attribute_loss, is_exact_copy
from ..search.duplicates.files import FILE_CHANGED_REASON, get_regular_file_status, is_managed
from ..sources.local.crawler import QUARANTINE_DIRECTORY_NAME
from ..sources.local.offline_detection import list_offline_directories
from ..storage.database import Database
from ..storage.review import ReviewStore
from ..utils.files import write_atomically
from ..utils.paths import is_within
from .directory_lock import lock_directories
from .inherited_tags import select_tags_to_inherit
from .quarantine import JournalEntry, Move, QuarantineDirectory, read_stamp
from .quarantine_audit import audit_quarantines

LOCK_TIMEOUT_SECONDS = 30.0

Outcome = Move | PathProblem


class _RefusedError(Exception):
    """A copy must stay where it is. The message is the reason."""


@dataclass(frozen=True)
class _Copy:
    path: str
    image_id: int
    group: DuplicateGroup
    is_exact: bool


class Tidier:
    """One run of `tidy` or of its undo.

    The library lists its holding directories in `tidy.txt`. Those in its roots are also found without that list.
    The methods that move files raise `LibraryError` if the library is read-only.

    Args:
        database: The library's database, which is only read.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._list_path = database, database.directory / "tidy.txt"
        self._store = ReviewStore(database.directory)
        with database.open_catalog() as catalog:
            self._roots, self._offline = catalog.files.read_roots(), list_offline_directories(catalog.files)
        self._lock_timeout_seconds = LOCK_TIMEOUT_SECONDS

    def plan_moves(self, groups: Sequence[DuplicateGroup], *, derived: bool) -> TidyReport:
        """Report what `move_copies` would do with `groups` and `derived`. No file is moved."""
        copies, derived_paths = _select_copies(groups, derived)
        outcomes = [self._catch_refusal(self._plan_move, copy) for copy in copies]
        return self._build_report(outcomes, derived_paths)

    def move_copies(self, groups: Sequence[DuplicateGroup], progress: ProgressCallback, *, derived: bool) -> TidyReport:
        """Move copies into holding directories, as one action of the undo history.

        Args:
            groups: The groups whose `exact` copies move.
            progress: Called before each move.
            derived: Move the other `copies` too.

        Returns:
            The moves, and the copies that stayed.
        """
        copies, derived_paths = _select_copies(groups, derived)
        dependents = DependentIndex(map(os.fsdecode, self._roots), [copy.path for copy in copies])
        outcomes: list[Outcome] = []
        with self._lock_library():
            try:
                for index, copy in enumerate(copies):
                    progress(Progress("Moving copies", index, len(copies)))
                    outcomes.append(self._catch_refusal(partial(self._move_copy, dependents=dependents), copy))
            finally:
                if moves := _select_moves(outcomes):
                    self._store.record_action(moves)
        return self._build_report(outcomes, derived_paths)

    def roll_back_interrupted_moves(self) -> list[Move]:
        """Restore the files whose process died between their move and its verification, and return those moves."""
        with self._lock_library():
            return _select_moves(self._restore_files(lambda entry: entry.pending))

    def undo_moves(self, original_paths: Iterable[str] | None) -> TidyReport:
        """Restore the files that were at the absolute `original_paths`, or all files if that is None."""
        selected_paths = None if original_paths is None else set(map(Path, original_paths))
        with self._lock_library():
            outcomes = self._restore_files(
                lambda entry: selected_paths is None or entry.original_path in selected_paths
            )
        return self._build_report(outcomes)

    def undo_last_action(self) -> TidyReport:
        """Restore the files of the latest action. Those that cannot be restored yet stay in the undo history."""
        with self._lock_library():
            held_paths = self._store.read_last_action()
            outcomes = self._restore_files(lambda entry: str(entry.held_path) in held_paths)
            held_paths -= {
                outcome.path if isinstance(outcome, PathProblem) else outcome["from"] for outcome in outcomes
            }
            offline_paths = set(filter(self._is_offline, held_paths))
            outcomes += [PathProblem(path, "its drive is offline") for path in sorted(offline_paths)]
            outcomes += [PathProblem(path, "it is no longer held") for path in sorted(held_paths - offline_paths)]
            self._store.delete_moves(held_paths - offline_paths)
        return self._build_report(outcomes)

    def _catch_refusal(self, step: Callable[[_Copy], Move], copy: _Copy) -> Outcome:
        try:
            return step(copy)
        except (_RefusedError, InputError) as error:
            return PathProblem(copy.path, str(error))
        except OSError as error:
            return PathProblem(copy.path, f"it cannot be moved: {error.strerror}")

    def _plan_move(self, copy: _Copy) -> Move:
        self._check_policy(copy)
        return {"from": copy.path, "to": str(self._select_holding(copy.path).choose_held_path(Path(copy.path)))}

    def _move_copy(self, copy: _Copy, dependents: DependentIndex) -> Move:
        self._check_policy(copy)
        path, keep_path, holding = Path(copy.path), Path(copy.group.keep), self._select_holding(copy.path)
        with self._lock_directories([holding.parent, path.parent, keep_path.parent]):
            image, keep_image = self._verify_files(copy, dependents)
            tag_names = select_tags_to_inherit(self._store, image, keep_image)
            held_path, keep_stamp = holding.choose_held_path(path), read_stamp(keep_path)
            entry = JournalEntry(path, held_path, keep_path, image.digest, keep_image.digest, keep_stamp, pending=True)
            move = {"from": copy.path, "to": str(held_path)}
            self._register_holding(holding)
            self._store.add_inherited_tags(move, copy.group.keep, bytes.fromhex(keep_image.digest), tag_names)
            try:
                holding.move_in(entry)
                # A union mount can go on serving a moved file from its cache, but then its stamp has changed.
                if not self._has_content(copy.group.keep, keep_image) or read_stamp(keep_path) != keep_stamp:
                    raise _RefusedError(f"the file to keep, {keep_path}, changed or disappeared during the move")
                holding.append_entry(replace(entry, pending=False))
            except BaseException as error:
                self._store.revoke_inherited_tags([(move["to"], move["from"])])
                for outcome in list(holding.restore_files(lambda other: other.held_path == held_path)):
                    if isinstance(outcome, PathProblem):
                        raise _RefusedError(f"its move failed, and it is at {held_path}: {outcome.reason}") from error
                raise
        return move

    def _check_policy(self, copy: _Copy) -> None:
        """Raise `_RefusedError` for the reasons that need no file's content."""
        keep_path = copy.group.keep
        if not os.path.exists(copy.path):
            raise _RefusedError(FILE_CHANGED_REASON)
        if not os.path.exists(keep_path):
            raise _RefusedError(f"the file to keep, {keep_path}, has changed or gone")
        if os.path.samefile(copy.path, keep_path) or read_stamp(copy.path) == read_stamp(keep_path):
            raise _RefusedError(f"it is the same file as {keep_path}")
        if os.stat(copy.path).st_dev != os.stat(keep_path).st_dev and not copy.group.keep_selected:
            raise _RefusedError(
                f"the file to keep, {keep_path}, is on another device; prefer its directory or choose it, to allow that"
            )
        if self._store.is_keeper(copy.path):
            raise _RefusedError("it was chosen as a file to keep")

    def _verify_files(self, copy: _Copy, dependents: DependentIndex) -> tuple[Details, Details]:
        """Read both files now, and return the images of the copy and of `keep`, or raise `_RefusedError`."""
        keep_path = copy.group.keep
        image, keep_image = self._read_image(copy.image_id), self._read_image(copy.group.keep_id)
        if not image or not self._has_content(copy.path, image):
            raise _RefusedError(FILE_CHANGED_REASON)
        if not keep_image or not self._has_content(keep_path, keep_image):
            raise _RefusedError(f"the file to keep, {keep_path}, has changed or gone")
        if reason := dependents.find_dependent(copy.path):
            raise _RefusedError(reason)
        if loss := find_attribute_loss(copy.path, keep_path):
            raise _RefusedError(f"it {loss}")
        if copy.is_exact and image.digest != keep_image.digest and not is_exact_copy(copy.path, keep_path):
            raise _RefusedError(f"it is not an exact copy of {keep_path}")
        return image, keep_image

    def _read_image(self, image_id: int) -> Details | None:
        try:
            with self._database.open_catalog() as catalog:
                return catalog.listing.require_details(image_id)
        except NotFoundError:
            return None

    def _has_content(self, path: str, image: Details) -> bool:
        """Return whether `path` is a regular file, outside other programs' packages, with the bytes of `image`."""
        try:
            is_eligible = get_regular_file_status(path) and not is_managed(path)
        except OSError:
            return False
        return bool(is_eligible and OriginalImage.find_by_digest([path], bytes.fromhex(image.digest)))

    def _restore_files(self, is_selected: Callable[[JournalEntry], bool]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for holding in self._list_holdings():
            entries = holding.read_entries()
            selected_entries = list(filter(is_selected, entries))
            if selected_entries or not entries:  # an empty holding directory is removed
                try:
                    with self._lock_directories([holding.parent]):
                        outcomes += holding.restore_files(is_selected)
                except OSError as error:
                    reason = f"it cannot be moved: {error.strerror}"
                    outcomes += [PathProblem(str(entry.held_path), reason) for entry in selected_entries]
        moves = _select_moves(outcomes)
        self._store.revoke_inherited_tags((move["from"], move["to"]) for move in moves)
        self._store.delete_moves([move["from"] for move in moves])
        return outcomes

    def _is_offline(self, held_path: str) -> bool:
        is_in_offline_root = any(Path(held_path).is_relative_to(directory.path) for directory in self._offline)
        return is_in_offline_root or not os.path.isdir(held_path.partition(QUARANTINE_DIRECTORY_NAME)[0])

    def _select_holding(self, path: str) -> QuarantineDirectory:
        root = min((root for root in self._roots if is_within(os.fsencode(path), root)), key=len, default=path)
        return QuarantineDirectory.select_for_file(Path(path), Path(os.fsdecode(root)))

    def _register_holding(self, holding: QuarantineDirectory) -> None:
        if (parent := str(holding.parent)) not in (parents := self._read_registered_parents()):
            with write_atomically(self._list_path) as file:
                file.write("\n".join(map(json.dumps, [*parents, parent])).encode())

    def _read_registered_parents(self) -> list[str]:
        return list(map(json.loads, self._list_path.read_bytes().splitlines())) if self._list_path.exists() else []

    def _list_holdings(self) -> list[QuarantineDirectory]:
        parents = dict.fromkeys([*self._read_registered_parents(), *map(os.fsdecode, self._roots)])
        return [holding for holding in map(QuarantineDirectory, map(Path, parents)) if os.path.isdir(holding.path)]

    def _lock_library(self) -> FileLock:
        if not self._database.is_writable:
            raise LibraryError(f"tidy needs write access to the library, and {self._database.directory} is read-only")
        return FileLock(self._database.directory / "tidy.lock")

    @contextmanager
    def _lock_directories(self, directories: Iterable[Path]) -> Iterator[None]:
        try:
            with lock_directories(directories, self._lock_timeout_seconds):
                yield
        except TimeoutError:
            self._lock_timeout_seconds = 0  # a run waits once, not once for each file
            raise

    def _build_report(self, outcomes: Sequence[Outcome], derived_paths: Sequence[str] = ()) -> TidyReport:
        return TidyReport(
            moves=tuple(_select_moves(outcomes)),
            skipped=tuple(outcome for outcome in outcomes if isinstance(outcome, PathProblem)),
            offline=self._offline,
            holdings=audit_quarantines(self._database, self._list_holdings()),
            derived=tuple(derived_paths),
        )


def _select_copies(groups: Iterable[DuplicateGroup], derived: bool) -> tuple[list[_Copy], list[str]]:
    """Return the copies to move, and the paths of the derived copies that stay."""
    copies, derived_paths = [], []
    for group in groups:
        exact_paths = set(group.exact)
        for path, image_id in zip(group.copies, group.copy_ids, strict=True):
            if derived or path in exact_paths:
                copies.append(_Copy(path, image_id, group, path in exact_paths))
            else:
                derived_paths.append(path)
    return copies, derived_paths


def _select_moves(outcomes: Iterable[Outcome]) -> list[Move]:
    return [outcome for outcome in outcomes if not isinstance(outcome, PathProblem)]
