"""Keeps user tags with the pixels when another program rewrites a file's metadata, which changes its digest.

The old file no longer exists by then, so pixels are compared through the preview, which is a deterministic function
of them. The comparison is exact: a similar image never inherits tags.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain

from PIL import Image

from ..errors import ImageError
from ..features.preview import make_preview
from ..features.registry import get_spaces_by_recipe
from ..media.original import OriginalImage, compute_digest
from ..sources.local.change_detection import DirectoryChanges
from ..storage.catalog.tags import TagOrigin
from ..storage.sessions import WriteSession
from ..storage.vectors.base import BATCH_SIZE, DescribedImage
from ..utils.paths import is_within_any


class TagTransfer:
    """Passes the user tags of changed and deleted files to newly read files that have the same pixels.

    The constructor records those files as tag origins, so an interrupted run or a later one can match them too.

    Args:
        session: The write session.
        changes: The changes of this run.
        offline_paths: Directories whose missing files are only offline.
    """

    def __init__(self, session: WriteSession, changes: DirectoryChanges, offline_paths: Collection[bytes]) -> None:
        self._catalog, self._changes = session.catalog, changes
        self._record_origins(session, offline_paths)
        self._digests_by_pixels: dict[bytes, set[bytes]] = defaultdict(set)
        self._origin_paths: set[bytes] = set()
        for origin in self._catalog.tags.read_origins() if changes.modified else ():
            if origin.pixel_digest:
                self._digests_by_pixels[origin.pixel_digest].add(origin.digest)
                self._origin_paths.add(origin.path)

    def transfer_tags(self, path: bytes, image_id: int, image: DescribedImage) -> None:
        """Copy tags to `image`, which was read from `path` and stored as `image_id`, if it matches an origin."""
        if not (origins := self._digests_by_pixels):
            return
        candidates: Iterable[bytes] = [_hash_pixels(image.preview, image.width, image.height)]
        if path in self._origin_paths:
            candidates = chain(candidates, _hash_variants(path, image))
        source_digests = next((origins[pixel_digest] for pixel_digest in candidates if pixel_digest in origins), set())
        for source_digest in source_digests - {image.digest}:
            self._catalog.tags.transfer_user_tags(source_digest, image_id, image.digest)

    def prune_origins(self) -> None:
        """At the end of a run, delete the transferred tags, and the origins of images that are still indexed."""
        tags = self._catalog.tags
        if obsolete := tags.find_obsolete_origins(self._changes.out_of_scope):  # a later run deletes those files
            with self._catalog.open_transaction():
                tags.delete_transferred_tags()
                tags.delete_origins(obsolete)

    def _record_origins(self, session: WriteSession, offline_paths: Collection[bytes]) -> None:
        changes = self._changes
        paths: dict[int, list[bytes]] = defaultdict(list)
        for record in chain(changes.missing.values(), filter(None, (change.old_record for change in changes.modified))):
            if record.image_id and not is_within_any(record.path, offline_paths):
                paths[record.image_id].append(record.path)
        digests = self._catalog.tags.find_user_tagged(paths)
        image_ids = list(digests)
        for start in range(0, len(image_ids), BATCH_SIZE):
            origins = [
                TagOrigin(digests[image_id], path, _hash_pixels(record.preview, record.width, record.height))
                for image_id, record in session.vectors.read_previews(image_ids[start : start + BATCH_SIZE]).items()
                for path in paths[image_id]
            ]
            with self._catalog.open_transaction():
                self._catalog.tags.add_origins(origins)


def _hash_pixels(preview: bytes, width: int, height: int) -> bytes:
    return compute_digest(f"{width}x{height}".encode() + preview)


def _hash_variants(path: bytes, image: DescribedImage) -> Iterator[bytes]:
    """Yield the pixel digests that the file had under another EXIF orientation, or decoded for other features."""
    if (original := OriginalImage.find_by_digest([os.fsdecode(path)], image.digest)) is None:
        return
    with suppress(ImageError):
        for area in {space.extractor.decode_area for space in get_spaces_by_recipe().values()}:
            pixels = original.decode_pixels(area).image
            for variant in (pixels, *map(pixels.transpose, Image.Transpose)):
                preview = make_preview(variant)
                yield _hash_pixels(preview, image.width, image.height)
                yield _hash_pixels(preview, image.height, image.width)
