"""`eigenlens.compare`: verifying one pair of images without a library."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...features.descriptors import ORIENTATIONS, Neighbors
from ...features.patch_descriptors import Poses, describe_query, pack_poses
from ...features.pixels import SIDE, enumerate_orientations
from ...features.preview import (
    MIN_PREVIEW_AREA,
    PREVIEW_AREA,
    PreviewRecord,
    make_preview,
    open_preview,
    scale_size_to_area,
)
from ...media.boxes import Box
from ...media.image import ImageLike
from ...media.original import OriginalImage
from ...results import Match
from ...utils.arrays import l2_normalize
from ..query import Query
from .copy_search import MAX_SIMILAR_SCORE, QUERY_PATCH_COUNT, GlobalCandidate, find_copies


def compare(a: ImageLike, b: ImageLike, *, box: Box | None = None) -> Match:
    """Compare two images as a search for `a` would if `b` were in a library.

    Args:
        a: The query: a path, encoded bytes, a binary file, a Pillow image or an array.
        b: The image to compare it with, in any of those forms.
        box: (left, top, right, bottom) in pixels; restricts the query to that region of `a`.

    Returns:
        A `Match` for `b`, with no id, and the verdict `same`, `copy`, `view` or `similar`.

    Raises:
        ImageError: An image cannot be read or decoded.
    """
    path = str(Path(b).absolute()) if isinstance(b, str | os.PathLike) else None
    query, gallery = Query.from_image(a, box), SingleImageGallery(OriginalImage(b))
    match_fields = (None, path, (), gallery.record.width, gallery.record.height)
    if box is None and isinstance(gallery.original.content, bytes) and query.digest == gallery.original.digest:
        return Match(*match_fields, 1.0, "same")
    similarity, candidate = gallery.find_best_orientation(query.decoded.image)
    result = find_copies(query, gallery, [candidate], limit=1)
    if not result.matches:
        similarity = 0.6 * max(similarity, 0) + 0.39 * result.affinity.get(0, 0)
        return Match(*match_fields, round(similarity * MAX_SIMILAR_SCORE, 4), "similar")
    match = result.matches[0]
    regions = match.region, query.map_to_full_image(match.query_region)
    return Match(*match_fields, match.match_score, match.verdict, match.rotation, match.mirrored, *regions)


class SingleImageGallery:
    """A `Gallery` that holds only `original`, under id 0.

    It has the preview that indexing would store, and more patches than an index keeps per image.
    """

    def __init__(self, original: OriginalImage) -> None:
        self.original, decoded = original, original.decode_pixels(MIN_PREVIEW_AREA)
        self.record = PreviewRecord(make_preview(decoded.image), decoded.width, decoded.height)
        self._grayscale = open_preview(self.record.preview, "L")
        self._descriptors, poses = describe_query(self._grayscale, QUERY_PATCH_COUNT)
        scale = self._grayscale.width / scale_size_to_area(self._grayscale.size, PREVIEW_AREA)[0]
        self._geometry = pack_poses(Poses(poses.positions * scale, poses.axes * scale, poses.flipped))

    def find_best_orientation(self, query: Image.Image) -> tuple[float, GlobalCandidate]:
        """Return the highest thumbnail correlation over the eight orientations of `query`, and that orientation."""
        images = query.convert("L"), self._grayscale
        thumbnails = np.array([image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image in images], np.float32)
        query_vector, stored_vector = l2_normalize(
            (thumbnails - thumbnails.mean(axis=(1, 2), keepdims=True)).reshape(2, -1)
        )
        similarities = enumerate_orientations(query_vector) @ stored_vector
        return float(similarities.max()), GlobalCandidate(
            0, ORIENTATIONS[int((similarities > similarities.max() - 0.002).argmax())]
        )

    def search_patches(self, descriptors: NDArray[np.float32], k: int) -> Neighbors:
        """Return the `k` nearest patches of each of the (n, d) `descriptors`, by exhaustive search."""
        whitened = np.concatenate([descriptors, self._descriptors])
        # A patch's Fourier coefficients approximate its principal components, so this approximates half whitening.
        whitened = l2_normalize((whitened - whitened.mean(axis=0)) / np.sqrt(whitened.std(axis=0) + 1e-3))
        distances = 2 - 2 * whitened[: len(descriptors)] @ whitened[len(descriptors) :].T
        nearest = np.argsort(distances, axis=1)[:, :k]
        return Neighbors(np.zeros_like(nearest), self._geometry[nearest], np.take_along_axis(distances, nearest, 1))

    def read_previews(self, image_ids: Sequence[int]) -> Mapping[int, PreviewRecord]:
        """Return the only record, under id 0, whatever `image_ids` holds."""
        return {0: self.record}

    def read_original(self, image_id: int) -> OriginalImage | None:
        """Return the only original, whatever `image_id` is."""
        return self.original
