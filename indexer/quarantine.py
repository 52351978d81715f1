"""A holding directory: moved files under their former paths, and a journal of the moves.

An entry is on disk before its file moves, and its paths are relative, so a file can be restored after a crash at any
moment and wherever the drive is mounted. Nothing here overwrites a file or deletes its only name.
"""

import errno
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from ..results import PathProblem
from ..sources.local.crawler import QUARANTINE_DIRECTORY_NAME
from ..utils.files import write_atomically

JOURNAL_NAME = ".journal.jsonl"  # hidden, so that no indexed file has this path

Move = dict[str, str]  # the paths `from` and `to`


@dataclass(frozen=True)
class JournalEntry:
    """One move. Entries of release 0.2.0 have the first three fields only.

    Attributes:
        original_path: Where the file was.
        held_path: Where the file is in the holding directory.
        keep_path: The file that made it redundant.
        digest: The moved file's digest, in hexadecimal.
        keep_digest: The digest of `keep_path` at the time of the move.
        keep_stamp: What `read_stamp` returned for `keep_path` at that time.
        pending: Whether `keep_path` has yet to be verified after the move.
    """

    original_path: Path
    held_path: Path
    keep_path: Path
    digest: str | None = None
    keep_digest: str | None = None
    keep_stamp: str | None = None
    pending: bool = False


def read_stamp(path: str | Path) -> str:
    """Return a string that changes when the file at `path` is written, replaced, linked or unlinked.

    Raises:
        OSError: The file is missing.
    """
    status = os.stat(path)
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class QuarantineDirectory:
    """The holding directory in `parent`, for files at or below `parent`. Lock `parent` before changing it."""

    def __init__(self, parent: Path) -> None:
        self.parent, self.path = parent, parent / QUARANTINE_DIRECTORY_NAME
        self._journal_path = self.path / JOURNAL_NAME

    @classmethod
    def select_for_file(cls, file: Path, root: Path) -> Self:
        """Return the one in the highest directory up to `root` that is on the device of `file` and not across a link.

        Raises:
            OSError: `file` is missing.
        """
        parent, device = file.parent, file.stat().st_dev
        while root in parent.parents and not parent.is_symlink() and parent.parent.stat().st_dev == device:
            parent = parent.parent
        return cls(parent)

    def choose_held_path(self, file: Path) -> Path:
        """Return a free path for `file`: its own relative path, in a numbered subdirectory if that is taken."""
        directories = (self.path / f".{number}" if number > 1 else self.path for number in count(1))
        candidates = (directory / file.relative_to(self.parent) for directory in directories)
        return next(path for path in candidates if not os.path.lexists(path))

    def move_in(self, entry: JournalEntry) -> None:
        """Write `entry` to the journal, then move its file.

        Raises:
            OSError: The journal cannot be written, or the file cannot be moved.
        """
        self.path.mkdir(mode=0o700, exist_ok=True)  # the file may come from a directory that others cannot enter
        entry.held_path.parent.mkdir(parents=True, exist_ok=True)
        self.append_entry(entry)
        _move_file(entry.original_path, entry.held_path)

    def append_entry(self, entry: JournalEntry) -> None:
        """Write `entry` to disk. It supersedes earlier entries with the same `held_path`.

        Raises:
            OSError: The journal cannot be written.
        """
        with self._journal_path.open("a") as journal:
            journal.write(f"\n{self._serialize_entry(entry)}")  # on a new line, even after a truncated one
            journal.flush()
            os.fsync(journal.fileno())

    def restore_files(self, is_selected: Callable[[JournalEntry], bool]) -> Iterator[Move | PathProblem]:
        """Move back the files that satisfy `is_selected`, the latest first, and drop their entries.

        Yields:
            For each selected file, its move or the reason why it stays.
        """
        for entry in reversed(self.read_entries()):
            if is_selected(entry):
                try:
                    entry.original_path.parent.mkdir(parents=True, exist_ok=True)
                    _move_file(entry.held_path, entry.original_path)
                    yield {"from": str(entry.held_path), "to": str(entry.original_path)}
                except FileExistsError:
                    yield PathProblem(str(entry.held_path), f"another file is now at {entry.original_path}")
                except OSError as error:
                    yield PathProblem(str(entry.held_path), f"it cannot be moved: {error.strerror}")
        with suppress(OSError):  # entries whose files have left are ignored anyway
            self._compact_journal()

    def read_entries(self) -> list[JournalEntry]:
        """Return the entries of the files that are in the holding directory now, the oldest first."""
        entries = {}
        for line in self._journal_path.read_bytes().splitlines() if self._journal_path.is_file() else ():
            with suppress(ValueError, KeyError, TypeError):  # a truncated line, whose step never began
                entry = self._parse_entry(json.loads(line))
                entries[entry.held_path] = entry
        return [entry for entry in entries.values() if os.path.lexists(entry.held_path)]

    def _parse_entry(self, fields: dict[str, Any]) -> JournalEntry:
        if any(Path(fields[key]).anchor or ".." in Path(fields[key]).parts for key in ("from", "to")):
            raise ValueError("the entry names a path outside the directory")
        return JournalEntry(
            self.parent / fields["from"],
            self.path / fields["to"],
            self.parent / fields.get("kept", ""),  # absolute if it is not below `parent`
            fields.get("digest"),
            fields.get("kept_digest"),
            fields.get("kept_stamp"),
            fields.get("pending", False),
        )

    def _serialize_entry(self, entry: JournalEntry) -> str:
        is_below = entry.keep_path.is_relative_to(self.parent)
        fields = {
            "from": entry.original_path.relative_to(self.parent).as_posix(),
            "to": entry.held_path.relative_to(self.path).as_posix(),
            "kept": entry.keep_path.relative_to(self.parent).as_posix() if is_below else str(entry.keep_path),
            "digest": entry.digest,
            "kept_digest": entry.keep_digest,
            "kept_stamp": entry.keep_stamp,
            "pending": entry.pending,
        }
        return json.dumps({key: value for key, value in fields.items() if value})

    def _compact_journal(self) -> None:
        if entries := self.read_entries():
            with write_atomically(self._journal_path) as journal:
                journal.write("\n".join(map(self._serialize_entry, entries)).encode())
        else:
            self._journal_path.unlink(missing_ok=True)
        for directory, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):  # only an empty directory is removed
                os.rmdir(directory)


def _move_file(source: Path, target: Path) -> None:
    """Rename without replacing. A new hard link fails if `target` exists, where `rename` would overwrite it."""
    if os.name == "nt":  # `rename` never overwrites on Windows
        source.rename(target)
        return
    try:
        os.link(source, target)
    except FileExistsError:
        if target.is_symlink() or not source.samefile(target):  # else a move was interrupted between its two steps
            raise
    except OSError:  # a file system without hard links
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "File exists") from None
        source.rename(target)
        return
    try:
        source.unlink()
    except PermissionError:
        target.unlink()
        raise
