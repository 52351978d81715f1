"""From a query to its matches: describe it, verify copies, rank the rest, and resolve ids to items."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from ..features.base import run_extractors
from ..features.descriptors import DescriptorSet
from ..results import VERDICTS, Details, Match, TextMatches
from .query import MAX_RESULTS, Query, SearchParameters
from .ranking import rank_by_similarity, rank_by_text
from .retrieval import Retriever
from .verification.copy_search import MAX_SIMILAR_SCORE, CopySearchResult, find_copies

_DETAIL_FIELDS = ("key", "other_keys", "taken", "camera", "place", "tags", "uri")


def search_by_image(retriever: Retriever, query: Query, parameters: SearchParameters) -> list[Match]:
    """Return the matches of `query` in `retriever` that `parameters` asks for.

    The image with the same digest comes first, then verified copies, then other views, then similar images.
    """
    k, verdicts = parameters.k, parameters.verdicts
    identical_id = retriever.catalog.images.find_id(query.digest)
    descriptors = _describe_query(retriever, query, identical_id, run_models="similar" in verdicts)
    verification = CopySearchResult([], {})
    if retriever.local_codec:
        # Matches with an excluded verdict must not use up the limit, nor pass as `similar` beyond it.
        limit = k + 1 if verdicts[:3] == VERDICTS[:3] or verdicts[-1] == "copy" else MAX_RESULTS
        verification = find_copies(query, retriever, retriever.find_global_candidates(descriptors), limit=limit)
    verified = {match.image_id: match for match in verification.matches}
    similarities: dict[int, float] = {}
    if "similar" in verdicts:
        candidate_count = k if verdicts == VERDICTS else k + len(verified)
        if parameters.text:
            similarities = rank_by_text(retriever, parameters.text, descriptors, candidate_count)
        else:
            similarities = rank_by_similarity(retriever, descriptors, verification.affinity, candidate_count)

    def classify_image(details: Details) -> Match:
        if details.id == identical_id and (query.box is None or identical_id not in verified):
            return _build_match(details, 1.0, "same")
        if match := verified.get(details.id):
            geometry = match.rotation, match.mirrored, match.region, query.map_to_full_image(match.query_region)
            return _build_match(details, match.match_score, match.verdict, *geometry)
        return _build_similar_match(details, similarities[details.id])

    leading_ids = [identical_id] if identical_id and identical_id in retriever.session.id_filter else []
    ranked = _iter_details(retriever, dict.fromkeys([*leading_ids, *verified, *similarities]), k)
    return list(islice((match for match in map(classify_image, ranked) if match.verdict in verdicts), k))


def search_by_text(retriever: Retriever, parameters: SearchParameters) -> TextMatches:
    """Return the images of `retriever` that best fit the text of `parameters`."""
    scores = rank_by_text(retriever, parameters.text or "", None, parameters.k)
    ranked = islice(_iter_details(retriever, scores, parameters.k), parameters.k)
    matches = TextMatches(_build_similar_match(details, scores[details.id]) for details in ranked)
    matches.matched = bool(matches) and matches[0].score > MAX_SIMILAR_SCORE / 2
    return matches


def _describe_query(retriever: Retriever, query: Query, identical_id: int | None, *, run_models: bool) -> DescriptorSet:
    """Return the query's global descriptors. Embeddings that are stored for its digest spare running a model."""
    spaces = [codec.space for codec in retriever.global_codecs if run_models or not codec.space.requires_model]
    stored: DescriptorSet = {}
    if identical_id and query.box is None and (model_spaces := [space for space in spaces if space.requires_model]):
        stored = retriever.vectors.read_descriptors(model_spaces, [identical_id]).get(identical_id, {})
    extractors = [retriever.get_extractor(space) for space in spaces if space.recipe not in stored]
    return stored | run_extractors(extractors, [query.preview], [query.decoded.image])[0]


def _iter_details(retriever: Retriever, ranked_ids: Iterable[int], batch_size: int) -> Iterator[Details]:
    """Skip images without an item: one whose file was just deleted stays in the indexes until that run ends."""
    remaining_ids, directory = iter(ranked_ids), retriever.session.image_filter.directory
    while image_ids := list(islice(remaining_ids, batch_size)):
        yield from retriever.catalog.listing.read_details(image_ids, directory)


def _build_match(details: Details, *assessment: Any) -> Match:
    fields = {name: getattr(details, name) for name in _DETAIL_FIELDS}
    return Match(details.id, details.path, details.other_paths, details.width, details.height, *assessment, **fields)


def _build_similar_match(details: Details, similarity: float) -> Match:
    return _build_match(details, round(similarity * MAX_SIMILAR_SCORE, 4), "similar")
