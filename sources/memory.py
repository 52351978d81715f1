"""The source behind `Library.add`: images that a program supplies under its own keys."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from ..errors import ImageError, InputError
from ..media.image import ImageLike, read_image_bytes, translate_decoder_errors
from ..utils.tags import validate_key, validate_tags
from .base import Asset, AssetRecord, ListedAsset, Source

MEMORY_URI = "memory:"
_EXHAUSTED: Any = object()

TagsArgument = str | Iterable[str] | Iterable[Iterable[str] | None] | None


@dataclass(frozen=True, slots=True)
class MemoryAsset(Asset):
    """The `content` given for `key`, of `size` bytes; or the error that copying it raised."""

    is_in_memory = True
    key: str
    content: ImageLike | ImageError
    size: int

    @property
    def label(self) -> str:
        """The key."""
        return self.key

    def read_content(self) -> ImageLike:
        """Return the content. Raises `ImageError` if it could not be copied."""
        if isinstance(self.content, ImageError):
            raise self.content
        return self.content


class MemorySource(Source):
    """A stream of images. Sized arguments are validated at once, and generators as they are consumed.

    Args:
        images: Arrays, PIL images, bytes, file objects or paths.
        keys: One key for each image.
        tags: A string or a list of strings for all images; or a list of lists, or a generator, with an entry for each.

    Raises:
        InputError: An argument is not a collection, the lengths differ, or `tags` is ambiguous.
    """

    uri, is_stream = MEMORY_URI, True

    def __init__(self, images: Iterable[ImageLike], keys: Iterable[object], tags: TagsArgument) -> None:
        is_single_array = isinstance(images, np.ndarray) and (
            images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
        )
        if is_single_array or any(
            isinstance(argument, str | bytes) or hasattr(argument, "read") or not np.iterable(argument)
            for argument in (images, keys)
        ):
            raise InputError("expected a list of images and a list of keys; write [image] and [key] for one")
        if isinstance(keys, Sized):
            keys = list(map(validate_key, keys))
            if isinstance(images, Sized) and len(images) != len(keys):
                raise InputError(f"images and keys differ in length: got {len(images)} images and {len(keys)} keys")
        self._images, self._keys = iter(images), iter(keys)
        self._tags = _broadcast_tags(tags, len(keys) if isinstance(keys, Sized) else None)

    def list_assets(self) -> Iterator[ListedAsset]:
        """Yield a copy of each image, because the caller may reuse its buffer.

        Raises:
            InputError: A key or tag is invalid, or the keys or tags run out before the images.
        """
        for index, image in enumerate(self._images):
            if (key := next(self._keys, _EXHAUSTED)) is _EXHAUSTED or (
                tags := next(self._tags, _EXHAUSTED)
            ) is _EXHAUSTED:
                raise InputError(f"there are more images than keys or lists of tags; the first {index:,} were added")
            asset = _copy_image(validate_key(key), image)
            yield ListedAsset(AssetRecord(asset.key, asset.size), asset, asset.key, validate_tags(tags))


def _copy_image(key: str, image: ImageLike) -> MemoryAsset:
    try:
        if not isinstance(image, np.ndarray | Image.Image):
            return MemoryAsset(key, data := read_image_bytes(image), len(data))
        with translate_decoder_errors():
            size = image.nbytes if isinstance(image, np.ndarray) else 3 * image.width * image.height
            return MemoryAsset(key, image.copy(), size)
    except ImageError as error:
        return MemoryAsset(key, ImageError(str(error)), 0)


def _broadcast_tags(tags: TagsArgument, image_count: int | None) -> Iterator[Any]:
    """Return an iterator with the tags of each image."""
    if tags is None or isinstance(tags, str) or not np.iterable(tags):
        return repeat(validate_tags(tags))
    if not isinstance(tags, Sized):
        return iter(tags)
    entries: list[Any] = list(tags)
    if not all(isinstance(entry, str) for entry in entries):
        if image_count not in (None, len(entries)):
            raise InputError(f"keys and tags differ in length: got {image_count} keys and {len(entries)} lists of tags")
        return iter(list(map(validate_tags, entries)))
    if len(entries) == image_count and len(entries) > 1:
        raise InputError(
            f"tags is ambiguous: got {len(entries)} strings for {image_count} images; pass one list per image"
        )
    return repeat(validate_tags(entries))
