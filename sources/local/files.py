"""A local file as an asset, and what the catalog records about files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ...errors import ImageError
from ...media.formats import is_image_file
from ...media.image import read_image_bytes
from ...utils.file_status import get_size_and_times
from ...utils.paths import join_path
from ..base import CHANGED_WHILE_READING, Asset, AssetUnavailableError, NotAnImageError

UNKNOWN_SIZE = -1  # of a file that could not be examined or read; the next run tries it again


@dataclass(frozen=True, slots=True)
class FileAsset(Asset):
    """The file at `path`, as long as it has this `size` and `mtime_ns`."""

    path: bytes
    size: int
    mtime_ns: int

    @property
    def label(self) -> str:
        """The path."""
        return os.fsdecode(self.path)

    def read_content(self) -> bytes:
        """Return the file's bytes. The errors are those of `Asset.read_content`."""
        try:
            if not is_image_file(self.label):
                raise NotAnImageError
            data = read_image_bytes(self.label)
            if get_size_and_times(os.stat(self.path))[:2] != (self.size, self.mtime_ns):
                raise AssetUnavailableError(CHANGED_WHILE_READING)
        except ImageError as error:
            if isinstance(error.__cause__, OSError) and error.__cause__.errno is not None:
                raise AssetUnavailableError(str(error)) from error
            raise
        except OSError as error:
            raise AssetUnavailableError(f"cannot be read: {error.strerror}") from error
        return data


class FileRecord(NamedTuple):
    """A file as it was last indexed. Without an `image_id`, it was skipped for `skip_reason`, or is not an image."""

    directory: bytes
    name: bytes
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    image_id: int | None
    skip_reason: str | None

    @property
    def path(self) -> bytes:
        """The absolute path."""
        return join_path(self.directory, self.name)


class DirectoryRecord(NamedTuple):
    """An indexed directory. `boundary_type` is "mount" or "link" where another volume may be attached."""

    id: int
    path: bytes
    boundary_type: str | None


class FileIndex(Protocol):
    """The catalog queries that change detection and offline detection need. Paths are absolute."""

    def read_root_inodes(self) -> dict[bytes, int | None]:
        """Return the last known inode of each root, keyed by path."""

    def read_boundaries(self) -> dict[bytes, str]:
        """Return the boundary type of each mount point and linked directory, keyed by path."""

    def read_directories(self, path: bytes) -> list[DirectoryRecord]:
        """Return the directories at or below `path`."""

    def read_directory_files(self, directory: DirectoryRecord) -> list[FileRecord]:
        """Return the files directly in `directory`."""

    def read_file(self, directory: bytes, name: bytes) -> FileRecord | None:
        """Return the file `name` in `directory`, if it is recorded."""

    def iter_image_files(self, path: bytes, limit: int | None = None) -> Iterator[FileRecord]:
        """Yield up to `limit` of the files at or below `path` that have an image."""

    def find_by_inodes(self, inodes: Iterable[int]) -> list[FileRecord]:
        """Return the files that have an image and one of `inodes`."""
