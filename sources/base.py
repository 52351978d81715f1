"""The interface of a source and of its assets.

A *source* is where bytes come from. An *asset* is one addressable object of a source, with a version. Indexing an
asset creates an *item*, which is what a match names, and which refers to an *image*: pixels, addressed by content.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ..media.image import ImageLike

CHANGED_WHILE_READING = "it changed while it was being read; the next run indexes it"


class AssetUnavailableError(Exception):
    """An asset cannot be read now, for a reason other than its content. A later run tries again."""


class NotAnImageError(Exception):
    """An asset was never meant to be an image, so skipping it is not reported."""


class Asset(ABC):
    """A picklable reference to encoded or decoded pixels, which any worker can read.

    Attributes:
        size: The length of the content in bytes.
        is_in_memory: Whether the object carries its content, which then cannot be read again after indexing.
    """

    __slots__ = ()
    size: int
    is_in_memory: ClassVar[bool] = False

    @property
    @abstractmethod
    def label(self) -> str:
        """The path, URI or key that identifies the asset in messages."""

    @abstractmethod
    def read_content(self) -> ImageLike:
        """Return the content: the bytes of an image file, or pixels.

        Raises:
            AssetUnavailableError: The content is unreachable, or is no longer the version that was listed.
            NotAnImageError: The asset is not meant to be an image.
            ImageError: The content is invalid or exceeds a limit.
        """


@dataclass(frozen=True, slots=True)
class AssetRecord:
    """What the catalog stores about an asset in order to detect changes and to open it again.

    Attributes:
        name: Unique within the source.
        size: The length of the content in bytes.
        version: Changes whenever the content may have. None means that the asset is read every time it is listed.
        offset: Where the content starts, if the source has such addresses.
    """

    name: str
    size: int
    version: str | None = None
    offset: int | None = None


@dataclass(frozen=True, slots=True)
class ListedAsset:
    """One entry of a source's listing, with the `key` and `tags` that its item gets."""

    record: AssetRecord
    asset: Asset
    key: str | None = None
    tags: tuple[str, ...] = ()


class Source(ABC):
    """A collection of named assets. Local directories, whose files have inodes and mounts, are in `sources.local`.

    Attributes:
        uri: Identifies the source in the catalog.
        is_stream: Whether a listing is lazy and only adds assets. Otherwise it is complete, and the items that it
            no longer contains are removed.
    """

    uri: str
    is_stream: ClassVar[bool] = False

    @abstractmethod
    def list_assets(self) -> Iterator[ListedAsset]:
        """Yield the assets that may be images. If this raises, those already yielded are still indexed."""


class PersistentSource(Source):
    """A source that can be opened again from its `uri`, so a library stores no copy of its content.

    To add a kind, subclass this in a new module and list the class in `sources.registry`.

    Attributes:
        passed_over: The suffixes of the non-image entries that the latest listing contained.
    """

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.passed_over: list[str] = []

    @classmethod
    @abstractmethod
    def accepts_uri(cls, uri: str) -> bool:
        """Return whether `uri` names a source of this kind, without accessing it."""

    @abstractmethod
    def read_version(self) -> str:
        """Return a value that changes whenever any asset may have, without reading the assets.

        Raises:
            AssetUnavailableError: The source is offline.
        """

    @abstractmethod
    def open_asset(self, record: AssetRecord) -> Asset:
        """Return the asset that an earlier listing described by `record`."""
