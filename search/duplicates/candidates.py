"""Pairs of stored images that are worth aligning, found in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...features import patch_descriptors as descriptors
from ...features.descriptors import Neighbors
from ...features.preview import open_preview
from ...storage.codec import TrainedCodec
from ...utils.arrays import Floats, Ids
from ..retrieval import Retriever
from ..verification.geometry import Transform
from ..verification.voting import propose_alignments

MAX_PARTNERS = 8  # of one image; a larger group is still connected, through its other members
_QUERY_PATCHES = 200
_MIN_MATCH_COUNT = 3
_MIN_WEIGHT = 2.0  # of the matches that agree on one transform
_MIN_SIMILARITY = 0.6  # of whole images


class CandidatePair(NamedTuple):
    """A pair to align. `transform` maps the other image onto this one, or is None for whole onto whole."""

    image_id: int
    other_id: int
    transform: Transform | None
    weight: float


def find_candidates(retriever: Retriever, ids: Sequence[int], *, thorough: bool) -> list[CandidatePair]:
    """Look up the nearest neighbors of some stored images, by global and by local features.

    Args:
        retriever: The library.
        ids: The images to look up.
        thorough: Use as many patches as a query has, at three times the cost of the stored ones.

    Returns:
        Up to `MAX_PARTNERS` candidates by local features for each image, and some by global features.
    """
    candidates = [
        match
        for codec in retriever.global_codecs
        if codec.space.image_shape
        for match in _search_global_features(retriever, codec, ids)
    ]
    if retriever.local_codec and (stored := retriever.read_previews(ids)):
        gray_images = [open_preview(record.preview, "L") for record in stored.values()]
        candidates += _search_local_features(retriever, retriever.local_codec, list(stored), gray_images, thorough)
    return candidates


def _search_global_features(retriever: Retriever, codec: TrainedCodec, ids: Sequence[int]) -> Iterator[CandidatePair]:
    [(vectors, present_ids)] = retriever.vectors.read_vectors([codec.space.name], ids)
    neighbors = retriever.search_vectors(codec, vectors, MAX_PARTNERS // 2 + 1, 3)
    # Between unit vectors, a squared distance of 1 is far past any copy. Dropping those avoids reading them.
    is_close = (
        (neighbors.image_ids >= 0)
        & (neighbors.image_ids != present_ids[:, None])
        & ((neighbors.distances < 1) | (not codec.projection.normalize))
    )
    [(other_vectors, other_ids)] = retriever.vectors.read_vectors(
        [codec.space.name], np.unique(neighbors.image_ids[is_close])
    )
    for row in np.flatnonzero(is_close.any(axis=1)):
        indices = np.flatnonzero(np.isin(other_ids, neighbors.image_ids[row, is_close[row]]))
        is_similar = codec.space.ranking.compute_similarity(vectors[row], other_vectors[indices]) > _MIN_SIMILARITY
        yield from (
            CandidatePair(int(present_ids[row]), other_id, None, np.inf)
            for other_id in other_ids[indices[is_similar]].tolist()
        )


def _search_local_features(
    retriever: Retriever, codec: TrainedCodec, ids: list[int], gray_images: list[Image.Image], thorough: bool
) -> Iterator[CandidatePair]:
    patch_descriptors, poses = _describe_patches(gray_images, thorough)
    query_ids = np.repeat(ids, [len(part) for part in patch_descriptors])
    neighbors = retriever.search_vectors(
        codec, codec.project_descriptors(np.concatenate(patch_descriptors)), 12, 4 if thorough else 2
    )
    # Each pair of images gets an index, under which the votes of the whole batch are counted at once.
    keys = np.where(
        (neighbors.image_ids >= 0) & (neighbors.image_ids != query_ids[:, None]),
        query_ids[:, None] << 32 | neighbors.image_ids,
        0,
    )
    pairs, pair_indices, counts = np.unique(np.append(keys, 0), return_inverse=True, return_counts=True)
    is_promising = (counts >= _MIN_MATCH_COUNT) & (_rank_counts(pairs >> 32, counts) < 2 * MAX_PARTNERS)
    pair_indices = np.where(is_promising[pair_indices], pair_indices, 0)[:-1].reshape(keys.shape)
    partner_counts = dict.fromkeys(ids, 0)
    for proposal in propose_alignments(
        poses, Neighbors(pair_indices, neighbors.geometry, neighbors.distances), int(is_promising.sum()) + 2
    ):
        query_id, other_id = divmod(int(pairs[proposal.image_id]), 1 << 32)
        if query_id and proposal.weight > _MIN_WEIGHT and partner_counts[query_id] < MAX_PARTNERS:
            partner_counts[query_id] += 1
            yield CandidatePair(query_id, other_id, proposal.transform, proposal.weight)


def _describe_patches(gray_images: list[Image.Image], thorough: bool) -> tuple[list[Floats], descriptors.Poses]:
    if thorough:
        patch_descriptors, poses = zip(
            *(descriptors.describe_query(gray_image, _QUERY_PATCHES) for gray_image in gray_images), strict=True
        )
        return list(patch_descriptors), descriptors.Poses(*map(np.concatenate, zip(*map(astuple, poses), strict=True)))
    descriptions = descriptors.describe_previews([np.asarray(gray_image) for gray_image in gray_images])
    return [description.values for description in descriptions], descriptors.unpack_poses(
        np.concatenate([description.geometry for description in descriptions])
    )


def _rank_counts(query_ids: Ids, counts: Ids) -> Ids:
    """Return the rank of each of `counts` among those with the same query id, the highest first."""
    order = np.lexsort((-counts, query_ids))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(query_ids[order], query_ids[order])
    return ranks
