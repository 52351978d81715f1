"""Recording the features that `compare` and a search would classify, with their ground truth.

Both run unchanged, except that the classifier is replaced by a stub.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
from PIL import Image

import eigenlens
from eigenlens.media.original import OriginalImage
from eigenlens.search.verification import copy_search
from eigenlens.search.verification.classifier import MIN_CORNER_MATCHES, MatchProbabilities
from eigenlens.search.verification.comparison import SingleImageGallery
from eigenlens.search.verification.geometry import Overlap, build_scaling_transform
from eigenlens.search.verification.pair_features import PairFeatures
from eigenlens.search.verification.pyramid import PreviewPyramid
from eigenlens.search.verification.verdict import GRID_SIDES, VerificationResult, extract_features_from_originals

from .pair_generators import LabeledPair
from .random_edits import ALL_EDITS, apply_random_edits, crop_image
from .source_images import SourceImages, encode_image

SINGLE_OBJECT_CLASSES = {"dollar_bill", "stop_sign", "Leopards"}  # classes whose photos may show the same object


@dataclass
class TrainingCase:
    """One labeled, aligned pair.

    Attributes:
        levels: The cell features and the global features, at successive `GRID_SIDES`.
        verdict: The label; "not copy" allows both `view` and `similar`.
        is_graphic: Whether the pair shows text, an icon or a logo; None if unknown.
        name: The generator's name and the seed.
        note: The edits that were applied.
        files: The two paths, if a search produced the pair.
    """

    levels: list[tuple[np.ndarray, np.ndarray]]
    verdict: str  # or "not copy", where either of the others may be right
    is_graphic: bool | None
    name: str
    note: str
    files: tuple[str, str] | None = None  # of a pair that a search brought up


def _extract_levels(
    features: PairFeatures, is_graphic: bool | None, rng: Random
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the features at each resolution. Poor alignments are mostly rejected early, so few get a second level."""
    levels, sides = [features], GRID_SIDES[1 : 3 if is_graphic else 2]
    for side in sides if features.agreement > 0.15 or rng.random() < 0.3 else ():
        levels.append(extract_features_from_originals(features, levels[-1].overlap, side))
        if min(levels[-1].cells.grid.resolutions) < 1.2 * side:
            break
    return [
        (level.compute_cell_features().astype(np.float16), level.compute_global_features())
        for level in levels
        if level.cells.valid_mask.any()
    ]


def _build_stub_result(features: PairFeatures, is_copy: bool) -> VerificationResult:
    return VerificationResult(
        "copy" if is_copy and features.agreement > 0.3 else "similar", features, MatchProbabilities(0, 0, 0, 1)
    )


def record_comparison(pair: LabeledPair, name: str, rng: Random) -> Iterator[TrainingCase]:
    """Yield the best alignment of `pair`, if any, as a case called `name`.

    With probability 0.15 under `rng`, the query is reduced to a preview too, as it is in `duplicates`.
    """
    alignments = []
    with patch.object(
        copy_search, "classify_pair", lambda features: alignments.append(features) or _build_stub_result(features, True)
    ):
        eigenlens.compare(pair.query + b"\0", pair.stored)
    # A copy with few matching corners is probably misaligned.
    if not alignments or alignments[-1].corner_matches < (
        2 * MIN_CORNER_MATCHES if pair.verdict == "copy" else MIN_CORNER_MATCHES
    ):
        return
    features = alignments[-1]
    if rng.random() < 0.15:
        source = OriginalImage(pair.query)
        query = PreviewPyramid(SingleImageGallery(source).record.preview, lambda: source)
        transform = (
            build_scaling_transform(*np.divide(query.extent, features.query.extent)) @ features.overlap.transform
        )
        features = PairFeatures(
            query,
            features.stored,
            Overlap.from_transform(transform, features.stored.extent, query.extent),
            GRID_SIDES[0],
        )
    if levels := _extract_levels(features, pair.is_graphic, rng):
        yield TrainingCase(levels, pair.verdict, pair.is_graphic, name, pair.note)


def list_library_images(sources: SourceImages) -> list[Path]:
    """Return the paths of the `sources` that the training library indexes."""
    signs = [path for directory in sources.signs for path in directory[::12]]
    groups = [*sources.classes, *sources.brands, sources.roads, sources.objects, sources.icons, signs]
    return [path for group in groups for path in group]


def record_search(
    library, paths: dict[bytes, Path], path: Path, name: str, rng: Random, sources: SourceImages
) -> list[TrainingCase]:
    """Search for a library image or an edit of it, and return a case for every other image that aligns.

    Args:
        library: The training library.
        paths: The path of each of its images, by digest.
        path: The image to search for.
        name: The name of the cases.
        rng: Source of all random choices.
        sources: Images for the edits.
    """
    query, note, cases = path.read_bytes(), "", []
    if path.suffix == ".jpg" and rng.random() < 0.5:
        image, note = apply_random_edits(
            Image.open(path).convert("RGB"), rng, sources, [*ALL_EDITS, *[crop_image] * 15], rng.randint(1, 2)
        )
        query = encode_image(image, 85)

    def record_features(features: PairFeatures) -> VerificationResult:
        other = paths[features.stored.source.digest]
        # These edits composite other library images into the query.
        if (
            other != path
            and features.corner_matches >= MIN_CORNER_MATCHES
            and not {"paste_on_photo", "paste_on_page", "overlay_box", "blend_photo"} & {*note.split("+")}
        ):
            is_graphic = True if path in sources.icons and other in sources.icons else None
            levels = _extract_levels(features, is_graphic, rng)
            cases.append(
                TrainingCase(
                    levels, _infer_label(path, other, sources), is_graphic, name, note, (str(path), str(other))
                )
            )
        return _build_stub_result(features, False)

    with patch.object(copy_search, "classify_pair", record_features):
        library.search(query)
    return cases


def _infer_label(path: Path, other: Path, sources: SourceImages) -> str:
    if path.parent != other.parent or path in sources.icons:
        return "similar"
    if path in sources.objects:
        return "view" if sources.objects.index(path) // 4 == sources.objects.index(other) // 4 else "similar"
    return (
        "similar" if path.parents[1].name == "photos" and path.parent.name not in SINGLE_OBJECT_CLASSES else "not copy"
    )
