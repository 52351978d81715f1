"""Versioned files of named arrays: ZIP archives of `.npy` members, with checksums and without pickle."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import EigenlensError
from .paths import StrPath


class _UnsupportedVersionError(Exception):
    pass


def write_archive(file: BinaryIO, members: Mapping[str, bytes | NDArray[Any] | None], *, deflate: bool = False) -> None:
    """Write an archive.

    Args:
        file: A binary file open for writing.
        members: Contents by name, in order. An array is stored as `NAME.npy`, bytes as `NAME`, and None is skipped.
        deflate: Compress the arrays.
    """
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED if deflate else zipfile.ZIP_STORED) as archive:
        for name, content in members.items():
            if isinstance(content, bytes):
                archive.writestr(zipfile.ZipInfo(name), content)
            elif content is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=content.nbytes > 1 << 30) as member:
                    np.lib.format.write_array(member, np.asarray(content, order="C"), allow_pickle=False)


class ArrayArchiveReader:
    """Validating reader of an open ZIP `archive`. `open_archive` translates the errors that its methods raise."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def check_version(self, version: int, max_version: int) -> None:
        """Raise unless the format `version` is between 1 and `max_version`."""
        require_valid(version >= 1)
        if version > max_version:
            raise _UnsupportedVersionError(version)

    def read_bytes(self, name: str, max_bytes: int = 0) -> bytes:
        """Return the content of the member `name`.

        Raises:
            KeyError: There is no such member.
            ValueError: It would decompress to more than both its stored size and `max_bytes` plus a 1 KiB header.
        """
        member = self._archive.getinfo(name)
        require_valid(member.file_size <= max(member.compress_size, max_bytes + 1024), f"{name} is too large")
        return self._archive.read(name)

    def read_array(
        self, name: str, *shape: int | None, dtype: DTypeLike = np.float32, max_bytes: int = 0
    ) -> NDArray[Any]:
        """Read the member `name`.npy.

        Args:
            name: The member's name, without the suffix.
            *shape: The expected length of each axis; None accepts any positive length.
            dtype: The expected dtype.
            max_bytes: Size limit of a compressed member, as in `read_bytes`.

        Returns:
            A read-only array.

        Raises:
            KeyError: There is no such member.
            ValueError: It is too large, has another shape or dtype, or contains NaN or infinity.
        """
        buffer = io.BytesIO(content := self.read_bytes(f"{name}.npy", max_bytes))
        np.lib.format.read_magic(buffer)
        stored_shape, fortran_order, stored_dtype = np.lib.format.read_array_header_1_0(buffer)
        require_valid(
            stored_dtype == dtype
            and all(length and expected in (length, None) for length, expected in zip(stored_shape, shape, strict=True))
        )
        values = np.frombuffer(content, stored_dtype, offset=buffer.tell()).reshape(
            stored_shape, order="F" if fortran_order else "C"
        )
        require_valid(stored_dtype.kind != "f" or np.isfinite(values).all())
        return values


def require_valid(condition: object, reason: str = "its parts do not fit together") -> None:
    """Raise `ValueError(reason)` unless `condition` is true; `open_archive` reports that as a damaged file."""
    if not condition:
        raise ValueError(reason)


@contextmanager
def open_archive(
    path: StrPath, error_type: type[EigenlensError], corruption_message: str
) -> Iterator[ArrayArchiveReader]:
    """Open an archive, and translate errors raised inside the `with` block.

    Args:
        path: The file.
        error_type: The exception class to raise.
        corruption_message: The message for any failure other than a newer version or denied permission.

    Yields:
        A reader of the archive.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            yield ArrayArchiveReader(archive)
    except _UnsupportedVersionError as error:
        raise error_type(
            f"{path} is of version {error}, from a newer eigenlens; upgrade eigenlens to open it"
        ) from None
    except PermissionError as error:
        raise error_type(f"{path} cannot be read: {error.strerror}") from error
    except MemoryError:
        raise
    except Exception as error:  # the ZIP, JSON and array readers raise many exception types
        raise error_type(f"{corruption_message} ({error})") from error
