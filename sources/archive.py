"""Tar and zip archives as sources. Members are read in place, by offset; a member's name is never used as a path."""

import os
import posixpath
import struct
import tarfile
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, ClassVar

from ..errors import ImageError, ImageTooLargeError, InputError
from ..media.formats import get_suffix, is_image_candidate
from ..utils.file_status import get_size_and_times
from ..utils.image_limits import MAX_BYTES
from ..utils.text import escape_unprintable
from .base import Asset, AssetRecord, AssetUnavailableError, ListedAsset, PersistentSource

MAX_MEMBER_COUNT = 20_000_000
_ZIP_LOCAL_HEADER = struct.Struct("<4s2xHH16xHH")  # signature, flags, method, name length, extra length
_ZIP_ENCRYPTED_FLAG = 1
_READ_CHUNK_SIZE = 1 << 20


@dataclass(frozen=True, slots=True)
class ArchiveMember(Asset):
    """A member of the archive at `archive_path`, with `size` uncompressed bytes, that is stored at `offset`."""

    scheme: ClassVar[str]
    archive_path: str
    name: str
    offset: int
    size: int

    @property
    def label(self) -> str:
        """The member's URI, in the chained form that fsspec opens."""
        return f"{self.scheme}://{self.name}::{self.archive_path}"

    def read_content(self) -> bytes:
        """Return the member's uncompressed bytes. The errors are those of `Asset.read_content`."""
        if self.size > MAX_BYTES:
            raise ImageTooLargeError(f"the member has {self.size:,} bytes, and the limit is {MAX_BYTES:,}")
        try:
            with open(self.archive_path, "rb") as file:
                file.seek(self.offset)
                data = self._read_from_file(file)
        except OSError as error:
            raise AssetUnavailableError(f"cannot be read: {error.strerror}") from error
        if len(data) != self.size:
            raise AssetUnavailableError(f"it is truncated: the archive has {len(data):,} of its {self.size:,} bytes")
        return data

    @abstractmethod
    def _read_from_file(self, file: BinaryIO) -> bytes: ...


class TarMember(ArchiveMember):
    """A member of an uncompressed tar file. `offset` is that of its data."""

    __slots__ = ()
    scheme = "tar"

    def _read_from_file(self, file: BinaryIO) -> bytes:
        return file.read(self.size)


class ZipMember(ArchiveMember):
    """A stored or deflated member of a zip file. `offset` is that of its local header.

    `zipfile` would parse the whole central directory for each member that a worker or a query opens.
    """

    __slots__ = ()
    scheme = "zip"

    def _read_from_file(self, file: BinaryIO) -> bytes:
        header = file.read(_ZIP_LOCAL_HEADER.size).ljust(_ZIP_LOCAL_HEADER.size)
        signature, flags, method, name_length, extra_length = _ZIP_LOCAL_HEADER.unpack(header)
        if signature != b"PK\x03\x04":
            raise ImageError("the member's header is damaged")
        if flags & _ZIP_ENCRYPTED_FLAG:
            raise ImageError("the member is encrypted")
        file.seek(name_length + extra_length, os.SEEK_CUR)
        if method == zipfile.ZIP_STORED:
            return file.read(self.size)
        if method != zipfile.ZIP_DEFLATED:
            raise ImageError(f"zip compression method {method} is not supported; store or deflate the members")
        decompressor, data = zlib.decompressobj(-zlib.MAX_WBITS), bytearray()
        try:
            while len(data) < self.size and not decompressor.eof and (chunk := file.read(_READ_CHUNK_SIZE)):
                data += decompressor.decompress(chunk, self.size - len(data))
        except zlib.error as error:
            raise ImageError(f"the member's compressed data is damaged ({error})") from error
        return bytes(data)


class ArchiveSource(PersistentSource):
    """A local archive file, whose `uri` is its absolute path."""

    member_type: ClassVar[type[ArchiveMember]]

    @classmethod
    def accepts_uri(cls, uri: str) -> bool:
        """Return whether `uri` has this format's suffix."""
        return get_suffix(os.path.basename(uri)) == cls.member_type.scheme

    def read_version(self) -> str:
        """Return the file's size and timestamps. Raises `AssetUnavailableError` if it is missing."""
        try:
            return " ".join(map(str, get_size_and_times(os.stat(self.uri))))
        except OSError as error:
            raise AssetUnavailableError(f"cannot be read ({error.strerror}); is its drive attached?") from error

    def list_assets(self) -> Iterator[ListedAsset]:
        """Yield the members that have an image suffix and are not hidden.

        Raises:
            InputError: The archive is damaged or truncated, or has more than `MAX_MEMBER_COUNT` members.
            AssetUnavailableError: The file cannot be read.
        """
        self.passed_over = []
        try:
            for index, record in enumerate(self._read_records()):
                if index == MAX_MEMBER_COUNT:
                    raise InputError(f"the archive has more than {MAX_MEMBER_COUNT:,} members; split it")
                basename = posixpath.basename(record.name)
                if basename.startswith("."):
                    continue
                if (suffix := get_suffix(basename)) and is_image_candidate(basename):
                    yield ListedAsset(record, self.open_asset(record))
                elif suffix:
                    self.passed_over.append(suffix)
        except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            raise InputError(f"the archive is damaged, truncated or compressed as a whole ({error})") from error
        except OSError as error:
            raise AssetUnavailableError(f"cannot be read: {error.strerror}") from error

    def open_asset(self, record: AssetRecord) -> Asset:
        """Return the member that `record` describes."""
        assert record.offset is not None
        return self.member_type(self.uri, record.name, record.offset, record.size)

    @abstractmethod
    def _read_records(self) -> Iterator[AssetRecord]:
        """Yield a record for each regular file."""


class TarSource(ArchiveSource):
    """An uncompressed tar file."""

    member_type = TarMember

    def _read_records(self) -> Iterator[AssetRecord]:
        # Tar has no content checksums and its times are often zeroed, so members are hashed when the archive changes.
        with tarfile.open(self.uri, "r:") as archive:
            for member in archive:
                if member.isreg() and not member.issparse():
                    yield AssetRecord(escape_unprintable(member.name), member.size, None, member.offset_data)
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("no end-of-archive marker follows the last readable member")


class ZipSource(ArchiveSource):
    """A zip file."""

    member_type = ZipMember

    def _read_records(self) -> Iterator[AssetRecord]:
        with zipfile.ZipFile(self.uri) as archive:
            for member in archive.infolist():
                if not member.is_dir():
                    yield AssetRecord(
                        escape_unprintable(member.filename), member.file_size, f"{member.CRC}", member.header_offset
                    )
