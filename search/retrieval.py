"""Candidate retrieval: the nearest-neighbor lookups that a query makes in one read session."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..features.base import FeatureExtractor, FeatureSpace
from ..features.descriptors import ORIENTATIONS, DescriptorSet, Neighbors
from ..features.model_cache import ModelCache
from ..features.preview import PreviewRecord
from ..media.original import OriginalImage
from ..storage.codec import TrainedCodec
from ..storage.sessions import ReadSession
from ..storage.vectors.base import NeighborRequest
from ..utils.arrays import Floats
from .verification.copy_search import GlobalCandidate

PATCH_NPROBE = 6  # for 16 neighbors; it grows with their number
GLOBAL_NPROBE = 16
GLOBAL_CANDIDATE_COUNT = 8


class Retriever:
    """Looks up candidates in `session`. It implements the `Gallery` of copy verification.

    Args:
        session: The read session, whose filter applies to every lookup.
        models: The loaded models. It may be omitted where none is run.

    Attributes:
        global_codecs: The codecs of the spaces that have one vector for each image.
        local_codec: The codec of the patch space, if the library has one.
    """

    def __init__(self, session: ReadSession, models: ModelCache | None = None) -> None:
        self.session, self.catalog, self.vectors, self._models = session, session.catalog, session.vectors, models
        codecs = [index.codec for index in session.snapshot.indexes.values()]
        self.global_codecs = [codec for codec in codecs if not codec.projection.is_local]
        self.local_codec = next((codec for codec in codecs if codec.projection.is_local), None)

    @property
    def requires_model(self) -> bool:
        """Whether describing a query runs a model."""
        return any(codec.space.requires_model for codec in self.global_codecs)

    def get_extractor(self, space: FeatureSpace) -> FeatureExtractor:
        """Return the extractor of `space`, with the library's model if it requires one."""
        self._models = self._models or ModelCache()
        return self._models.get_extractor(space, self.session.snapshot.models.get(space.name))

    def search_vectors(self, codec: TrainedCodec, queries: Floats, k: int, nprobe: int) -> Neighbors:
        """Return the `k` nearest neighbors of each of the (n, rank) `queries`, in `nprobe` lists of `codec`'s index."""
        return self.vectors.search_neighbors([NeighborRequest(codec.space.name, queries, k, nprobe)])[0]

    def find_nearest_images(self, queries: Sequence[tuple[TrainedCodec, Floats]], k: int, nprobe: int) -> set[int]:
        """Return the union of the `k` nearest images of `queries`, each a codec and a (1, rank) vector.

        `nprobe` grows with the filter's narrowness, and then until there are `k` results or no lists are left.
        """
        nprobe, image_ids = math.ceil(nprobe / max(self.session.id_filter.selectivity, 1e-6)), set[int]()
        while queries:
            requests = [NeighborRequest(codec.space.name, vector, k, nprobe) for codec, vector in queries]
            results = self.vectors.search_neighbors(requests)
            image_ids.update(*(neighbors.image_ids[0].tolist() for neighbors in results))
            queries = [
                (codec, vector)
                for (codec, vector), neighbors in zip(queries, results, strict=True)
                if neighbors.image_ids[0, -1] < 0
                and nprobe < self.session.snapshot.indexes[codec.space.name].pending.list_count
            ]
            nprobe *= 8
        return image_ids - {-1}

    def find_global_candidates(self, query: DescriptorSet) -> list[GlobalCandidate]:
        """Return the images nearest to the global descriptors `query`, in any of its orientations."""
        candidates: dict[int, GlobalCandidate] = {}
        count = GLOBAL_CANDIDATE_COUNT
        for codec in self.global_codecs:
            enumerate_orientations, descriptors = (
                codec.space.ranking.enumerate_orientations,
                query.get(codec.space.recipe),
            )
            if enumerate_orientations and descriptors:
                vectors = codec.project_descriptors(enumerate_orientations(descriptors.values[0]))
                neighbors = self.search_vectors(codec, vectors, count, GLOBAL_NPROBE // 2)
                distances = np.where(neighbors.image_ids >= 0, neighbors.distances, np.inf)
                for position in np.argsort(distances, axis=None, kind="stable")[: 2 * count].tolist():
                    if (image_id := int(neighbors.image_ids.flat[position])) >= 0:
                        candidates.setdefault(image_id, GlobalCandidate(image_id, ORIENTATIONS[position // count]))
        return list(candidates.values())[:count]

    def search_patches(self, descriptors: NDArray[Any], k: int) -> Neighbors:
        """Return the `k` nearest stored patches of each of the (n, d) unprojected `descriptors`."""
        assert self.local_codec
        nprobe = min(math.ceil(PATCH_NPROBE * k / 16), 32)
        return self.search_vectors(self.local_codec, self.local_codec.project_descriptors(descriptors), k, nprobe)

    def read_previews(self, image_ids: Sequence[int]) -> dict[int, PreviewRecord]:
        """Return the previews of those `image_ids` that exist, keyed by id."""
        return self.vectors.read_previews(image_ids)

    def read_original(self, image_id: int) -> OriginalImage | None:
        """Return the original or proxy image of `image_id`, or None if it is offline or has changed."""
        return self.catalog.listing.read_original(image_id)
