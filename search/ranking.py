"""Ranks the images that are not verified matches: by a mix of the global spaces, or by text."""

from collections.abc import Mapping

import numpy as np

from ..errors import InputError
from ..features.base import FeatureSpace, TextImageExtractor
from ..features.descriptors import DescriptorSet
from ..utils.arrays import Floats, l2_normalize
from .retrieval import GLOBAL_NPROBE, Retriever

EXTRA_CANDIDATE_COUNT = 30  # from each space, beyond k, because the mix may rank them higher
PATCH_WEIGHT = 0.15  # within the appearance score
SEMANTIC_WEIGHT = 0.9  # against the appearance score

EXTRA_TEXT_CANDIDATE_COUNT = 100  # beyond k, because the exact embeddings may rank them higher
TEXT_NPROBE = 3 * GLOBAL_NPROBE  # text lies far from all images, so its neighbors are spread over more lists
TEXT_WEIGHT = 7.0  # against a query image, because text-image cosines span a much narrower range


def rank_by_similarity(
    retriever: Retriever, query: DescriptorSet, patch_affinity: Mapping[int, float], k: int
) -> dict[int, float]:
    """Rank at least the `k` images of `retriever` that are most similar to the global descriptors `query`.

    `patch_affinity` is the strength of the patch matches of some images, by id.

    Returns:
        Scores from 0 to 1, keyed by id, best first.
    """
    vectors = {codec: codec.project_descriptors(query[codec.space.recipe].values) for codec in retriever.global_codecs}
    nearest_ids = retriever.find_nearest_images(list(vectors.items()), k + EXTRA_CANDIDATE_COUNT, GLOBAL_NPROBE)
    image_ids = np.array(sorted(nearest_ids | set(patch_affinity)), np.int64)
    stored, similarities = retriever.vectors.read_vectors([codec.space.name for codec in vectors], image_ids), {}
    for (codec, vector), (stored_vectors, stored_ids) in zip(vectors.items(), stored, strict=True):
        candidates = np.zeros((len(image_ids), codec.projection.rank), np.float32)
        candidates[np.searchsorted(image_ids, stored_ids)] = stored_vectors
        similarities[codec.space] = codec.space.ranking.compute_similarity(vector[0], candidates)
    affinity = np.array([patch_affinity.get(image_id, 0.0) for image_id in image_ids.tolist()], np.float32)
    scores = _combine_scores(similarities, affinity)
    order = np.argsort(-scores, kind="stable")
    return dict(zip(image_ids[order].tolist(), scores[order].clip(0, 1).tolist(), strict=True))


def rank_by_text(retriever: Retriever, text: str, query: DescriptorSet | None, k: int) -> dict[int, float]:
    """Rank at least the `k` images of `retriever` that best fit `text`, and the descriptors `query` if given.

    Returns:
        Scores from 0 to 1, keyed by id, best first. Without `query`, a score above 0.5 is a match.

    Raises:
        InputError: The library has no space that supports text.
    """
    codec = next((codec for codec in retriever.global_codecs if codec.space.supports_text), None)
    if codec is None:
        if not any(space.supports_text for space in retriever.catalog.settings.read_spaces()):
            raise InputError("this library cannot be searched by words yet; run `eigenlens index --features words`")
        return {}
    extractor = retriever.get_extractor(codec.space)
    assert isinstance(extractor, TextImageExtractor)
    text_embedding = extractor.embed_text(text)
    # Only images are centered: their mean adds the same amount to every cosine, and text does not share it.
    text_vector = codec.project_descriptors(text_embedding.vector[None] + codec.basis.mean)
    image_vector = None if query is None else codec.project_descriptors(query[codec.space.recipe].values)
    vectors = [text_vector] if image_vector is None else [image_vector, l2_normalize(image_vector + text_vector)]
    queries = [(codec, vector) for vector in vectors]
    nearest_ids = retriever.find_nearest_images(queries, k + EXTRA_TEXT_CANDIDATE_COUNT, TEXT_NPROBE)
    if not (candidates := retriever.vectors.read_descriptors([codec.space], sorted(nearest_ids))):
        return {}
    embeddings = np.concatenate([descriptor_set[codec.space.recipe].values for descriptor_set in candidates.values()])
    similarities = embeddings @ text_embedding.vector
    scores = text_embedding.compute_relevance(similarities)
    if image_vector is not None:
        similarities = codec.project_descriptors(embeddings) @ image_vector[0] + TEXT_WEIGHT * similarities
        scores = (1 + np.tanh(similarities / 2)) / 2
    image_ids = list(candidates)
    return {image_ids[index]: float(scores[index]) for index in np.argsort(-similarities, kind="stable")}


def _combine_scores(similarities: Mapping[FeatureSpace, Floats], affinity: Floats) -> Floats:
    appearance = PATCH_WEIGHT * affinity + sum(space.ranking.weight * scores for space, scores in similarities.items())
    appearance += (1 - appearance) * affinity**3  # an image that narrowly fails verification ranks first
    if semantic := [scores for space, scores in similarities.items() if space.ranking.is_semantic]:
        return np.asarray(SEMANTIC_WEIGHT * np.mean(semantic, axis=0) + (1 - SEMANTIC_WEIGHT) * appearance)
    return np.sqrt(appearance)
