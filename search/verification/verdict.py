"""Classifying an aligned pair as `copy`, `view` or `similar`, on the originals if the previews are inconclusive."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

from .alignment import refine_alignment
from .cells import trim_overlap
from .classifier import MatchProbabilities, load_weights, predict_match
from .geometry import Overlap
from .pair_features import PairFeatures
from .pyramid import ImagePyramid

VerdictLabel = Literal["copy", "view", "similar"]

GRID_SIDES = 96, 216, 504  # sampling resolutions: for previews, for originals, and for legible graphics
_REJECT_PROBABILITY, _ACCEPT_PROBABILITY = 0.08, 0.96  # between these copy probabilities, originals are decoded
_MIN_PREVIEW_AGREEMENT = 0.8  # required to accept a copy from previews alone
_POSSIBLE_GRAPHIC_PROBABILITY, _MAX_MISMATCH_RATIO = (
    0.3,
    1.5,
)  # above this ratio of mismatching to matching cells, two pages share only a heading
_MIN_SAME_SCENE_PROBABILITY = 0.7  # minimum of P(copy) + P(view) for the label `view`


@dataclass(frozen=True)
class VerificationResult:
    """The classification of one aligned pair.

    Attributes:
        label: `copy`, `view` or `similar`.
        features: Features at preview resolution.
        probabilities: The classifier's output at the highest resolution examined.
    """

    label: VerdictLabel
    features: PairFeatures
    probabilities: MatchProbabilities

    @cached_property
    def overlap(self) -> Overlap:
        """The transform and the common region; for a copy, trimmed to where the images match."""
        features = self.features
        return (
            trim_overlap(features.overlap, features.cells, features.matching_box)
            if self.label == "copy"
            else features.overlap
        )

    @property
    def score(self) -> float:
        """From 0 to 1: rises with the fraction of both images that overlaps, and with the exactness of the match."""
        cells = self.features.cells
        matching_fraction = float(cells.match.sum() / (cells.match.sum() + 0.5 * cells.mismatch.sum()))
        coverage_factor = 0.7 + 0.3 * math.prod(self.overlap.area_fractions)
        return coverage_factor * matching_fraction / (1 + 10 * self.features.correlation_error)


def verify_aligned_pair(query: ImagePyramid, stored: ImagePyramid, overlap: Overlap) -> VerificationResult:
    """Extract the features of `query` and `stored` over their aligned `overlap`, and return their classification."""
    return classify_pair(PairFeatures(query, stored, overlap, GRID_SIDES[0]))


def classify_pair(preview_features: PairFeatures) -> VerificationResult:
    """Return the classification of `preview_features`, raising the resolution until the result is conclusive."""
    probabilities, overlap = predict_match(preview_features), preview_features.overlap
    is_graphic = probabilities.graphic > 0.5 or preview_features.has_document_layout
    for side in GRID_SIDES[1:]:
        if is_conclusive(probabilities, 0 if preview_features.has_document_layout else preview_features.agreement) or (
            side == GRID_SIDES[-1] and not is_graphic
        ):
            break
        original_features = extract_features_from_originals(preview_features, overlap, side)
        if original_features is None:
            probabilities = MatchProbabilities(0, 0, 1, probabilities.graphic) if is_graphic else probabilities
            break
        probabilities, overlap = predict_match(original_features), original_features.overlap
        is_graphic |= probabilities.graphic > 0.5
        if (
            is_graphic or probabilities.graphic > _POSSIBLE_GRAPHIC_PROBABILITY
        ) and original_features.cells.mismatch.sum() > _MAX_MISMATCH_RATIO * original_features.corner_matches:
            return VerificationResult("similar", preview_features, probabilities)
        if min(original_features.cells.grid.resolutions) < 1.2 * side:  # the originals have little more resolution
            break
    if probabilities.copy > load_weights()["threshold"] and not _capture_times_differ(
        preview_features.query, preview_features.stored
    ):
        return VerificationResult("copy", preview_features, probabilities)
    return VerificationResult(
        "view"
        if probabilities.copy + probabilities.view > _MIN_SAME_SCENE_PROBABILITY and not is_graphic
        else "similar",
        preview_features,
        probabilities,
    )


def is_conclusive(probabilities: MatchProbabilities, agreement: float) -> bool:
    """Return whether `probabilities` need no check at a higher resolution.

    Graphics are never accepted early, nor is a pair with low `agreement`, which may be two pages with one heading.
    """
    return probabilities.copy < _REJECT_PROBABILITY or (
        probabilities.copy > _ACCEPT_PROBABILITY and probabilities.graphic < 0.5 and agreement > _MIN_PREVIEW_AGREEMENT
    )


def extract_features_from_originals(preview_features: PairFeatures, overlap: Overlap, side: int) -> PairFeatures | None:
    """Realign a pair on its original files and extract its features again.

    Args:
        preview_features: The pair's features at preview resolution.
        overlap: The best alignment so far.
        side: Resolution of the new sampling grid.

    Returns:
        The new features, or None if an original is offline or cannot be decoded.
    """
    stored = preview_features.stored.load_at_density(side / math.sqrt(overlap.areas[0]))
    query = stored and preview_features.query.load_at_density(side / math.sqrt(overlap.areas[1]))
    if not (stored and query):
        return None
    return PairFeatures(
        query, stored, refine_alignment(query, stored, overlap, side // 2, (0.2,) * 3, 0.0002) or overlap, side
    )


def _capture_times_differ(query: ImagePyramid, stored: ImagePyramid) -> bool:
    """Return whether both files have capture times whose difference is not a time zone offset."""
    if not (
        query.source
        and (query_time := query.source.capture_time)
        and stored.source
        and (stored_time := stored.source.capture_time)
    ):
        return False
    try:
        interval = datetime.strptime(query_time[:19], "%Y:%m:%d %H:%M:%S") - datetime.strptime(
            stored_time[:19], "%Y:%m:%d %H:%M:%S"
        )
    except ValueError:
        return False
    fractions_differ = any(a != b for a, b in zip(query_time[19:], stored_time[19:], strict=False))
    return fractions_differ or interval.total_seconds() % 1800 != 0 or abs(interval).days > 0
