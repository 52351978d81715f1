"""The content of an indexed image, wherever it can still be found."""

from contextlib import suppress
from dataclasses import dataclass

from ..errors import ImageError
from ..media.original import OriginalImage
from .base import Asset, AssetUnavailableError
from .local.files import FileAsset


@dataclass(frozen=True, slots=True)
class IndexedContent(Asset):
    """The `size` bytes with `digest`, which `assets` had when they were indexed; or failing that, the `proxy` image.

    `name` identifies the image in messages.
    """

    name: str
    digest: bytes
    size: int
    assets: tuple[Asset, ...]
    proxy: bytes | None = None

    @property
    def label(self) -> str:
        """The `name`."""
        return self.name

    def find_original(self) -> OriginalImage | None:
        """Return the content from the first asset that still has it. A cloud-only file is never downloaded."""
        for asset in self.assets:
            if isinstance(asset, FileAsset):  # its timestamps may have changed; the digest decides
                if original := OriginalImage.find_by_digest([asset.label], self.digest):
                    return original
                continue
            with suppress(AssetUnavailableError, ImageError):
                if (original := OriginalImage(asset.read_content())).digest == self.digest:
                    return original
        return None

    def read_content(self) -> bytes:
        """Return the original's bytes, or else the proxy image. Raises `AssetUnavailableError` if there is neither."""
        if (original := self.find_original()) and isinstance(original.content, bytes):
            return original.content
        if self.proxy is None:
            raise AssetUnavailableError("it cannot be read, or has changed since it was indexed")
        return self.proxy
