"""The catalog's record of local directories: roots, directories, files, and excluded and offline paths."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, update

from ...errors import NotFoundError
from ...sources.local.exclusions import ExcludedPath
from ...sources.local.files import DirectoryRecord, FileRecord
from ...utils.paths import SEPARATOR, StrPath, get_absolute_path, is_within_any, resolve_path
from ..filters import select_files_at
from ..schema import directories, excluded_paths, files, offline_paths, orphan_candidates, roots
from ..sql import bind_ids, build_in_clause, build_subtree_clause, upsert_rows

_SELECT_RECORDS = select(directories.c.path, *list(files.c)[1:]).join_from(files, directories)
_SELECT_IN_DIRECTORY = select(*list(files.c)[1:]).where(files.c.directory_id == bindparam("directory"))
_SELECT_FILE = _SELECT_RECORDS.where(directories.c.path == bindparam("directory"), files.c.name == bindparam("file"))
_SELECT_DIRECTORY_ID = select(directories.c.id).where(directories.c.path == bindparam("directory"))


class FileRepository:
    """Reads and writes these records on `connection`. It implements `FileIndex`. Paths are absolute bytes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    # Paths

    def contains_path(self, path: bytes) -> bool:
        """Return whether a file is recorded at or below `path`."""
        return self._connection.execute(select_files_at(path).limit(1)).first() is not None

    def normalize_path(self, path: StrPath) -> bytes:
        """Return a user's `path` as it is stored: resolved, unless it was indexed through a symlink below a root."""
        absolute_path = get_absolute_path(path)
        return absolute_path if self.contains_path(absolute_path) else resolve_path(path)

    def normalize_existing_path(self, path: StrPath) -> bytes:
        """Like `normalize_path`, but raises `NotFoundError` if `path` is neither on disk nor in the library."""
        stored_path = self.normalize_path(path)
        if not (os.path.exists(stored_path) or self.contains_path(stored_path)):
            raise NotFoundError(f"there is no {os.fspath(path)!r}, on disk or in the library")
        return stored_path

    # Roots, and excluded and offline paths

    def read_roots(self) -> list[bytes]:
        """Return the roots, sorted."""
        return list(self._connection.scalars(select(roots.c.path).order_by(roots.c.path)))

    def read_root_inodes(self) -> dict[bytes, int | None]:
        """Return the last known inode of each root, keyed by path."""
        return dict(self._connection.execute(select(roots)).all())

    def replace_roots(self, paths: Iterable[bytes]) -> None:
        """Make `paths` the roots. Those that were roots keep their inodes."""
        inodes = self.read_root_inodes()
        self._connection.execute(delete(roots))
        upsert_rows(self._connection, roots, [(path, inodes.get(path)) for path in paths])

    def set_root_inode(self, path: bytes, inode: int) -> None:
        """Record the `inode` of the root `path`."""
        upsert_rows(self._connection, roots, [(path, inode)])

    def read_excluded_paths(self) -> list[ExcludedPath]:
        """Return the paths that `forget` has excluded, sorted."""
        return list(
            map(ExcludedPath._make, self._connection.execute(select(excluded_paths).order_by(excluded_paths.c.path)))
        )

    def add_excluded_paths(self, exclusions: Sequence[ExcludedPath]) -> None:
        """Insert or update `exclusions`."""
        upsert_rows(self._connection, excluded_paths, exclusions)

    def delete_excluded_paths(self, paths: Collection[bytes]) -> None:
        """Lift the exclusion of `paths`."""
        self._connection.execute(delete(excluded_paths).where(excluded_paths.c.path.in_(paths)))

    def read_offline_paths(self) -> dict[bytes, str]:
        """Return the reason for each directory that was offline in the latest run, sorted by path."""
        return dict(self._connection.execute(select(offline_paths).order_by(offline_paths.c.path)).all())

    def update_offline_paths(self, online_paths: Collection[bytes], reasons: Mapping[bytes, str]) -> None:
        """Clear `online_paths`, then record each path of `reasons` as offline."""
        self._connection.execute(delete(offline_paths).where(offline_paths.c.path.in_(online_paths)))
        upsert_rows(self._connection, offline_paths, list(reasons.items()))

    # Directories

    def read_directories(self, path: bytes) -> list[DirectoryRecord]:
        """Return the directories at or below `path`."""
        query = select(directories).where(build_subtree_clause(directories.c.path, path))
        return list(map(DirectoryRecord._make, self._connection.execute(query)))

    def read_boundaries(self) -> dict[bytes, str]:
        """Return the boundary type of each mount point and linked directory, keyed by path."""
        query = select(directories.c.path, directories.c.boundary_type).where(directories.c.boundary_type.is_not(None))
        return dict(self._connection.execute(query).all())

    def set_boundaries(self, boundary_types: Mapping[bytes, str | None]) -> None:
        """Record `boundary_types`, which are keyed by directory."""
        for path, directory_id in self.ensure_directories(boundary_types).items():
            query = update(directories).where(directories.c.id == directory_id)
            self._connection.execute(query.values(boundary_type=boundary_types[path]))

    def ensure_directories(self, paths: Iterable[bytes]) -> dict[bytes, int]:
        """Return the id of each of `paths`, inserting those that are new and their ancestors up to the root."""
        root_paths = self.read_roots()

        def ensure_directory(path: bytes) -> int:
            if (directory_id := self._connection.scalar(_SELECT_DIRECTORY_ID, {"directory": path})) is None:
                parent = os.path.dirname(path)
                if parent != path and is_within_any(parent, root_paths):
                    ensure_directory(parent)
                directory_id = self._connection.execute(insert(directories), {"path": path}).lastrowid
            return int(directory_id)

        return {path: ensure_directory(path) for path in dict.fromkeys(paths)}

    def move_directories(self, new_paths: Mapping[int, bytes]) -> None:
        """Give directories their `new_paths`, which are keyed by id."""
        query = update(directories).where(directories.c.id == bindparam("directory")).values(path=bindparam("target"))
        for prefix in (b"\0", b""):  # in two passes, because one directory's new path may be another's old one
            rows = [{"directory": directory_id, "target": prefix + path} for directory_id, path in new_paths.items()]
            self._connection.execute(query, rows)

    def delete_empty_directories(self) -> None:
        """Delete the directories that have no file at or below them."""
        has_files = exists().where(files.c.directory_id == directories.c.id)
        query = select(directories.c.id, directories.c.path, has_files).order_by(directories.c.path.desc())
        nonempty_parents, empty_ids = set[bytes](), []
        for directory_id, path, is_nonempty in self._connection.execute(query):
            if is_nonempty or path in nonempty_parents:
                nonempty_parents.add(path.rpartition(SEPARATOR)[0] or SEPARATOR)
            else:
                empty_ids.append(directory_id)
        self._connection.execute(delete(directories).where(build_in_clause(directories.c.id)), bind_ids(empty_ids))

    # Files

    def read_directory_files(self, directory: DirectoryRecord) -> list[FileRecord]:
        """Return the files directly in `directory`."""
        rows = self._connection.execute(_SELECT_IN_DIRECTORY, {"directory": directory.id}).all()
        return [FileRecord(directory.path, *row) for row in rows]

    def read_file(self, directory: bytes, name: bytes) -> FileRecord | None:
        """Return the file `name` in `directory`, if it is recorded."""
        row = self._connection.execute(_SELECT_FILE, {"directory": directory, "file": name}).first()
        return FileRecord._make(row) if row else None

    def read_files(self, path: bytes) -> list[FileRecord]:
        """Return the file at `path`, or all files below it."""
        return list(map(FileRecord._make, self._connection.execute(select_files_at(path))))

    def iter_image_files(self, path: bytes, limit: int | None = None) -> Iterator[FileRecord]:
        """Yield up to `limit` of the files at or below `path` that have an image."""
        query = select_files_at(path).where(files.c.image_id.is_not(None)).limit(limit)
        return map(FileRecord._make, self._connection.execute(query))

    def find_by_inodes(self, inodes: Iterable[int]) -> list[FileRecord]:
        """Return the files that have an image and one of `inodes`."""
        query = _SELECT_RECORDS.where(build_in_clause(files.c.inode), files.c.image_id.is_not(None))
        return list(map(FileRecord._make, self._connection.execute(query, bind_ids(inodes))))

    def read_skipped_files(self) -> list[FileRecord]:
        """Return the files that could not be indexed."""
        query = _SELECT_RECORDS.where(files.c.image_id.is_(None), files.c.skip_reason.is_not(None))
        return sorted(map(FileRecord._make, self._connection.execute(query)))

    def count_image_files(self, path: bytes | None = None) -> int:
        """Return the number of files that have an image, at or below `path` or in the whole library."""
        query = select(files) if path is None else select_files_at(path)
        return int(self._connection.scalar(query.with_only_columns(func.count(files.c.image_id))) or 0)

    def count_by_directory(self) -> list[tuple[int, bytes, int]]:
        """Return each directory's id, its path, and the number of files directly in it that have an image."""
        query = select(directories.c.id, directories.c.path, func.count(files.c.image_id))
        return list(self._connection.execute(query.outerjoin_from(directories, files).group_by(directories.c.id)))

    def find_repeated_image_ids(self) -> list[int]:
        """Return the images that more than one file refers to."""
        query = select(files.c.image_id).group_by(files.c.image_id).having(func.count(files.c.image_id) > 1)
        return list(self._connection.scalars(query))

    def upsert_files(self, records: Sequence[FileRecord], replaced_image_ids: Iterable[int | None] = ()) -> None:
        """Store `records`. The `replaced_image_ids` that those files had become orphan candidates."""
        directory_ids = self.ensure_directories(record.directory for record in records)
        upsert_rows(self._connection, orphan_candidates, [(image_id,) for image_id in replaced_image_ids if image_id])
        upsert_rows(self._connection, files, [(directory_ids[record.directory], *record[1:]) for record in records])

    def delete_files(self, records: Sequence[FileRecord]) -> None:
        """Delete `records`. Their images become orphan candidates."""
        if records:
            is_file = files.c.directory_id == _SELECT_DIRECTORY_ID.scalar_subquery(), files.c.name == bindparam("file")
            rows = [{"directory": record.directory, "file": record.name} for record in records]
            self._connection.execute(delete(files).where(*is_file), rows)
            image_ids = [(record.image_id,) for record in records if record.image_id]
            upsert_rows(self._connection, orphan_candidates, image_ids)
