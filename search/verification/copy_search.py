"""Finding a query's copies and views in a gallery: look up patches, vote, then verify the best candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...features.descriptors import Neighbors
from ...features.patch_descriptors import describe_query, describe_variants
from ...features.preview import PreviewRecord
from ...media.original import OriginalImage
from ...results import Corners
from ..query import Query
from .alignment import align_with_background_retry
from .geometry import build_full_image_transform
from .pair_features import PairFeatures
from .pyramid import ImagePyramid, PreviewPyramid
from .verdict import GRID_SIDES, VerdictLabel, VerificationResult, classify_pair
from .voting import AlignmentProposal, propose_alignments

MAX_SIMILAR_SCORE = 0.6  # upper bound of `Match.score` for the verdict `similar`
_SCORE_RANGES = {"view": (MAX_SIMILAR_SCORE, 0.699), "copy": (0.7, 0.999)}
_HALF_AFFINITY_WEIGHT = 6  # vote weight that gives an affinity of 0.5
QUERY_PATCH_COUNT = 300
_INITIAL_NEIGHBORS, _MAX_NEIGHBORS = 16, 256  # per query patch
_STRONG_WEIGHT = 3.0  # random proposals seldom reach this vote weight, or three times the median
_MAX_FAILURES, _MAX_WEAK_FAILURES = 4, 6  # consecutive, among strong and among weak proposals
_EXTRA_MATCHES = 4  # verified beyond `limit`, because vote weight only approximates the final score order


class Gallery(Protocol):
    """The read access to a collection of images that a copy search needs."""

    def search_patches(self, descriptors: NDArray[np.float32], k: int) -> Neighbors:
        """Return the `k` nearest stored patches of each of the (n, d) unprojected `descriptors`.

        Removed and filtered-out images are excluded.
        """

    def read_previews(self, image_ids: Sequence[int]) -> Mapping[int, PreviewRecord]:
        """Return the preview and size of each of `image_ids` that still exists, keyed by id."""

    def read_original(self, image_id: int) -> OriginalImage | None:
        """Return the original file of `image_id`, or None if it is offline or has changed."""


class GlobalCandidate(NamedTuple):
    """A stored image whose global descriptor is near the query's.

    Attributes:
        image_id: The stored image.
        transpose: The flip or right-angle rotation of the query under which they are near, or None.
    """

    image_id: int
    transpose: Image.Transpose | None


@dataclass(frozen=True)
class VerifiedMatch:
    """A verified copy or view. The fields are those of `Match`, except that `score` spans 0 to 1 for each verdict."""

    image_id: int
    score: float
    rotation: float
    mirrored: bool
    region: Corners
    query_region: Corners
    verdict: VerdictLabel = "copy"

    @property
    def match_score(self) -> float:
        """`score` mapped into the range that `Match.score` reserves for the verdict."""
        min_score, max_score = _SCORE_RANGES[self.verdict]
        return round(min_score + (max_score - min_score) * self.score, 4)


@dataclass(frozen=True)
class CopySearchResult:
    """The output of `find_copies`.

    Attributes:
        matches: Copies by descending score, then views.
        affinity: By image id, each candidate's local-feature agreement with the query, from 0 to 1.
    """

    matches: list[VerifiedMatch]
    affinity: dict[int, float]


def find_copies(
    query: Query, gallery: Gallery, global_candidates: Sequence[GlobalCandidate], *, limit: int
) -> CopySearchResult:
    """Find and verify the copies and views of a query.

    Args:
        query: The decoded query.
        gallery: The images to search.
        global_candidates: Nearest neighbors by global descriptor, best first.
        limit: Maximum number of matches.

    Returns:
        The best matches, and the affinity of every candidate.
    """
    search = CopySearch(ImagePyramid(query.decoded.image, None, lambda: query.original, query.box), gallery)
    search.verify_candidates(global_candidates, limit)
    matches = [
        VerifiedMatch(
            image_id, result.score, *result.overlap.get_orientation(), *result.overlap.get_regions(), result.label
        )
        for image_id, result in search.accepted.items()
    ]
    matches.sort(key=lambda match: (match.verdict != "copy", -match.score, match.image_id))
    affinity = {
        proposal.image_id: proposal.weight / (proposal.weight + _HALF_AFFINITY_WEIGHT)
        for proposal in reversed(search.proposals)
    }
    for image_id, result in search.results.items():
        affinity[image_id] = max(affinity.get(image_id, 0), result.features.agreement)
    return CopySearchResult(matches[:limit], affinity)


def open_stored_pyramid(image_id: int, record: PreviewRecord, gallery: Gallery) -> ImagePyramid:
    """Return the pyramid of `record`'s preview, which opens the original of `image_id` from `gallery` on demand."""
    return PreviewPyramid(record.preview, partial(gallery.read_original, image_id))


class CopySearch:
    """The state of one search for `query` in `gallery`.

    Attributes:
        proposals: The proposals of the last voting round.
        results: By image id, the result for every image that aligned.
        accepted: The subset of `results` labeled `copy` or `view`.
    """

    def __init__(self, query: ImagePyramid, gallery: Gallery) -> None:
        self.accepted: dict[int, VerificationResult] = {}
        self.results: dict[int, VerificationResult] = {}
        self.proposals: list[AlignmentProposal] = []
        self._query, self._gallery = query, gallery
        self._previews: dict[int, PreviewRecord] = {}
        self._pyramids: dict[int, ImagePyramid] = {}

    def verify_candidates(self, global_candidates: Sequence[GlobalCandidate], limit: int) -> None:
        """Fill `results` and `accepted`, stopping a few matches past `limit`.

        `global_candidates` are verified first, so that a symmetric image is not reported as mirrored, and so that
        complete copies precede crops.
        """
        target_count = limit + _EXTRA_MATCHES
        self._verify_until_failures(global_candidates, 1, target_count)
        descriptors, poses = describe_query(self._query.grayscale, QUERY_PATCH_COUNT)
        neighbor_count = _INITIAL_NEIGHBORS
        weak_proposals: list[AlignmentProposal] = []
        while len(descriptors):
            neighbors = self._gallery.search_patches(descriptors, neighbor_count)
            proposals = propose_alignments(
                poses, neighbors, 4 * min(neighbor_count, 80), 1.7 if neighbor_count > _INITIAL_NEIGHBORS else 1
            )
            self.proposals = [proposal for proposal in proposals if proposal.inlier_count > 1]
            min_strong_weight = min(_STRONG_WEIGHT, 3 * proposals[len(proposals) // 2].weight) if proposals else 0
            weak_proposals = [proposal for proposal in self.proposals if proposal.weight < min_strong_weight]
            strong_proposals = self.proposals[: len(self.proposals) - len(weak_proposals)]
            self._verify_until_failures(
                strong_proposals, _MAX_FAILURES, max(target_count, len(self.accepted) + _EXTRA_MATCHES)
            )
            # Double the neighbor count if accepted copies may be saturating the neighbor lists, or once if no copy was
            # found, as a large library can displace a heavily edited one. In that case, add variants of the query.
            is_saturated = neighbor_count / 2 <= len(self.accepted) < target_count and neighbor_count < _MAX_NEIGHBORS
            if not is_saturated and (self._has_copy() or neighbor_count > _INITIAL_NEIGHBORS):
                break
            if not is_saturated:
                variant_descriptors, variant_poses = describe_variants(self._query.grayscale)
                descriptors, poses = (
                    np.concatenate([descriptors, variant_descriptors]),
                    poses.concatenate_with(variant_poses),
                )
            neighbor_count *= 2
        # Weak candidates seldom verify, so they are skipped if the only accepted match is a copy.
        if not self._has_copy() or len(self.accepted) > 1:
            self._verify_until_failures(global_candidates[1:], _MAX_WEAK_FAILURES // 3, target_count)
            self._verify_until_failures(weak_proposals, _MAX_WEAK_FAILURES, target_count)

    def _has_copy(self) -> bool:
        return any(result.label == "copy" for result in self.accepted.values())

    def _verify_until_failures(
        self, candidates: Sequence[GlobalCandidate | AlignmentProposal], max_failures: int, target_count: int
    ) -> None:
        """Verify in order until `max_failures` consecutive failures (half as many once a copy is accepted)."""
        failure_count = 0
        for index, candidate in enumerate(candidates):
            if (
                failure_count * (2 if self._has_copy() else 1) >= max_failures + len(self.accepted) // 2
                or len(self.accepted) >= target_count
            ):
                return
            if candidate.image_id not in self._previews:
                self._previews |= self._gallery.read_previews(
                    [upcoming.image_id for upcoming in candidates[index : index + max_failures]]
                )
            self._verify_candidate(candidate)
            failure_count = 0 if candidate.image_id in self.accepted else failure_count + 1

    def _verify_candidate(self, candidate: GlobalCandidate | AlignmentProposal) -> None:
        """Align and classify one candidate. If an image aligns in several ways, the best alignment sets its result."""
        image_id, query = candidate.image_id, self._query
        if image_id not in self._pyramids and (record := self._previews.get(image_id)):
            self._pyramids[image_id] = open_stored_pyramid(image_id, record, self._gallery)
        best, pyramid = self.results.get(image_id), self._pyramids.get(image_id)
        if pyramid is None or (best and best.label == "copy" and best.features.agreement > 0.88):
            return
        initial_transform = (
            build_full_image_transform(pyramid.extent, query.extent, candidate.transpose)
            if isinstance(candidate, GlobalCandidate)
            else candidate.transform
        )
        if best and best.features.overlap.is_near(initial_transform, 12 if best.label == "copy" else 3):
            return
        aligned = align_with_background_retry(
            query, pyramid, initial_transform, 0 if isinstance(candidate, GlobalCandidate) else candidate.weight
        )
        if aligned is None or (best and best.features.overlap.is_near(aligned[2].transform, 0.5)):
            return
        features = PairFeatures(*aligned, GRID_SIDES[0])
        if best is None or _score_alignment(features) > _score_alignment(best.features):
            self.results[image_id] = result = classify_pair(features)
            self.accepted.pop(image_id, None)
            if result.label != "similar":
                self.accepted[image_id] = result
            elif (
                result.probabilities.graphic > 0.5 and not features.overlap.is_upright
            ):  # a symmetric icon may also align upright
                self._verify_candidate(GlobalCandidate(image_id, None))


def _score_alignment(features: PairFeatures) -> float:
    """Return the agreement, with a small bonus that makes an upright alignment win near-ties."""
    return features.agreement + 0.04 * features.overlap.is_upright
