"""Dataset audit: train/test leakage, duplicates, label errors and outliers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from ..media.contact_sheet import render_contact_sheet
from ..results import Progress, ProgressCallback
from ..utils.arrays import Floats, Indices, Pixels, group_indices_by_id, l2_normalize
from ..utils.text import escape_unprintable
from .crops import CROP_SIDE, CropBatch, convert_to_gray, stack_square_crops
from .datasets.classification import DecodedDataset
from .descriptor import BLOCK_DIMENSIONS, fit_descriptor_extractor
from .registration import compute_aligned_correlations
from .ridge import RidgeRegression, encode_one_hot
from .training import check_training_size
from .validation import encode_labels

ProblemKind = Literal["leak", "duplicate", "label", "outlier"]
_MIN_COPY_CORRELATION_BY_SIDE = ((32, CROP_SIDE), (0.978, 0.993))  # JPEG artifacts affect small images more
_COPY_CANDIDATE_COUNT = 3
_MIN_CANDIDATE_COSINE = 0.45
_MIN_PREDICTED_SCORE = 0.2  # of a class other than the labeled one
_MIN_SCORE_MARGIN = 0.1  # of that class over the labeled one
_MIN_OUTLIER_SCORE = 0.35  # 1 - (length of the projection on the class subspace) / (its median in the class)
_REGULARIZATION = 0.3
_MIN_OUTLIER_CLASS_SIZE = 4
_OUTLIER_BATCH_SIZE = 1500
_BLOCK_SIZE = 512
_MAX_TILES = 120


@dataclass(frozen=True, eq=False)
class AuditFinding:
    """One suspected error in a dataset.

    Attributes:
        path: The image's file, or None for an in-memory image.
        problem: The kind of error.
        other: The file that the image duplicates, or the predicted label. None for an outlier.
        score: Higher for a more certain finding; comparable only within one kind.
        label: The image's label in the dataset.
        crops: The image's crop, followed by that of the file that it duplicates.
    """

    path: str | None
    problem: ProblemKind
    other: str | None
    score: float
    label: str
    crops: tuple[Pixels, ...]

    def to_dict(self) -> dict[str, object]:
        """Return every field but `crops`, as JSON-serializable values."""
        return {name: getattr(self, name) for name in ("path", "problem", "other", "score", "label")}


def audit_dataset(
    train_set: DecodedDataset, test_set: DecodedDataset | None, features: str, progress: ProgressCallback
) -> list[AuditFinding]:
    """Find leaks, duplicates, label errors and outliers. The last two are sought in both sets together.

    Args:
        train_set: Training images.
        test_set: Test images, or None to skip the search for leaks.
        features: The features that label errors and outliers are measured in. Copies always use `visual`.
        progress: Progress callback.

    Returns:
        The findings, sorted by kind and then by descending score.

    Raises:
        InputError: There are no images, or too many images or classes.
    """
    batch = train_set.batch + test_set.batch if test_set else train_set.batch
    labels = [*train_set.labels, *(test_set.labels if test_set else ())]
    paths = [*train_set.paths, *(test_set.paths if test_set else ())]
    class_labels, class_ids = encode_labels(labels)
    check_training_size(len(labels), len(class_labels))

    def make_finding(
        index: int, problem: ProblemKind, other: str | None, score: float, *related_indices: int
    ) -> AuditFinding:
        crops = tuple(batch.crops[i] for i in (index, *related_indices))
        return AuditFinding(paths[index], problem, other, round(float(score), 4), labels[index], crops)

    progress(Progress("Describing"))
    visual_batch = CropBatch.from_crops(batch.crops)
    descriptors = (extractor := fit_descriptor_extractor("visual", visual_batch)).compute_descriptors(visual_batch)
    mirrored_descriptors = (
        extractor.compute_descriptors(CropBatch.from_crops([crop[:, ::-1] for crop in chunk.crops]))
        for chunk in visual_batch.iter_chunks()
    )
    coarse_features = (
        _extract_coarse_features(descriptors),
        np.concatenate(list(map(_extract_coarse_features, mirrored_descriptors))),
    )
    findings, group_ids = [], np.arange(len(labels))
    for index, other, score in _find_copies(batch.crops, *coarse_features, len(train_set.labels), progress):
        findings.append(
            make_finding(
                index, "leak" if other < len(train_set.labels) <= index else "duplicate", paths[other], score, other
            )
        )
        group_ids[group_ids == group_ids[index]] = group_ids[other]
    progress(Progress("Checking labels"))
    descriptors = (
        descriptors if features == "visual" else fit_descriptor_extractor(features, batch).compute_descriptors(batch)
    )
    suspected_labels = {
        index: (str(class_labels[predicted_class]), margin)
        for index, predicted_class, margin in _find_mislabeled(descriptors, class_ids, group_ids)
    }
    findings += [make_finding(index, "label", *suggestion) for index, suggestion in suspected_labels.items()]
    reported_indices = {*suspected_labels, *np.flatnonzero(group_ids != np.arange(len(group_ids))).tolist()}
    findings += [
        make_finding(index, "outlier", None, score)
        for index, score in _find_outliers(descriptors, class_ids)
        if index not in reported_indices
    ]
    kind_order = "leak", "duplicate", "label", "outlier"
    return sorted(findings, key=lambda finding: (kind_order.index(finding.problem), -finding.score))


def draw_findings(findings: list[AuditFinding]) -> Image.Image:
    """Return a contact sheet of the first `findings` of each kind, with each copy beside its original."""
    kinds = dict.fromkeys(finding.problem for finding in findings)
    tiles = []
    for kind in kinds:
        for finding in [finding for finding in findings if finding.problem == kind][: _MAX_TILES // len(kinds)]:
            tile = Image.new("RGB", (3 * CROP_SIDE + 4, 3 * CROP_SIDE // 2), "white")
            for position, crop in enumerate(finding.crops):
                tile.paste(Image.fromarray(crop).resize((tile.height,) * 2), (position * (tile.height + 4), 0))
            caption = f"{finding.other}, not {finding.label}?" if kind == "label" else f"{kind} {finding.score:.2f}"
            tiles.append((tile, "\n".join(escape_unprintable(line)[-30:] for line in (caption, finding.path or ""))))
    return render_contact_sheet(
        tiles or [(Image.new("RGB", (2 * CROP_SIDE, CROP_SIDE), "white"), "Nothing found")], columns=6
    )


def _extract_coarse_features(descriptors: Floats) -> Floats:
    """Return the L2-normalized first block of visual `descriptors`, which a slight crop changes least."""
    return l2_normalize(descriptors[:, : BLOCK_DIMENSIONS[0]])


def _find_copies(
    crops: list[Pixels],
    coarse_features: Floats,
    mirrored_features: Floats,
    train_count: int,
    progress: ProgressCallback,
) -> Iterator[tuple[int, int, float]]:
    """Yield (index, earlier index, correlation) for each image that is a copy of an earlier one.

    The first `train_count` crops are the training set. A test image can yield one match in each set.
    """
    short_sides = np.array([min(crop.shape[:2]) for crop in crops])
    for start in range(1, len(crops), _BLOCK_SIZE):
        progress(Progress("Finding copies", start, len(crops)))
        query_indices = np.arange(start, min(start + _BLOCK_SIZE, len(crops)))
        direct_cosines, mirrored_cosines = (
            query_features[query_indices] @ coarse_features[: query_indices[-1]].T
            for query_features in (coarse_features, mirrored_features)
        )
        cosines = np.where(
            np.arange(query_indices[-1]) < query_indices[:, None], np.maximum(direct_cosines, mirrored_cosines), 0
        )
        for offset, split_cosines, candidate_count in (
            (0, cosines[:, :train_count], _COPY_CANDIDATE_COUNT),
            (train_count, cosines[:, train_count:], 1),
        ):
            nearest = np.argsort(-split_cosines, axis=1)[:, :candidate_count]
            is_candidate = np.take_along_axis(split_cosines, nearest, axis=1) > _MIN_CANDIDATE_COSINE
            is_candidate[query_indices < train_count, 1:] = False
            query_rows, ranks = np.nonzero(is_candidate)
            if not len(query_rows):
                continue
            candidate_indices = nearest[query_rows, ranks] + offset
            query_images, candidate_images = (
                convert_to_gray(stack_square_crops(crops[i] for i in indices))
                for indices in (query_indices[query_rows], candidate_indices)
            )
            is_mirrored = (
                mirrored_cosines[query_rows, candidate_indices] > direct_cosines[query_rows, candidate_indices]
            )[:, None, None]
            scores = np.zeros(is_candidate.shape)
            scores[query_rows, ranks] = compute_aligned_correlations(
                np.where(is_mirrored, query_images[:, :, ::-1], query_images), candidate_images
            )
            scores[query_rows, ranks] += (query_images == candidate_images).all(
                axis=(1, 2)
            )  # identical blank images have no correlation
            scores[
                scores
                < np.interp(
                    np.minimum(short_sides[query_indices, None], short_sides[nearest + offset]),
                    *_MIN_COPY_CORRELATION_BY_SIDE,
                )
            ] = 0
            for query_row in np.flatnonzero(scores.any(axis=1)):
                yield (
                    int(query_indices[query_row]),
                    int(nearest[query_row, scores[query_row].argmax()]) + offset,
                    min(scores[query_row].max(), 1),
                )


def _find_mislabeled(descriptors: Floats, class_ids: Indices, group_ids: Indices) -> Iterator[tuple[int, int, float]]:
    """Yield (index, predicted class, margin) for each image misclassified by a fit that excludes its group."""
    scores = RidgeRegression(descriptors, encode_one_hot(class_ids), _REGULARIZATION).predict_held_out(group_ids)[
        :, :-1
    ]
    margins = scores.max(axis=1) - scores[np.arange(len(descriptors)), class_ids]
    is_only_group = np.bincount(class_ids)[class_ids] <= np.bincount(group_ids)[group_ids]
    for index in np.flatnonzero(
        (margins > _MIN_SCORE_MARGIN) & (scores.max(axis=1) > _MIN_PREDICTED_SCORE) & ~is_only_group
    ).tolist():
        yield index, int(scores[index].argmax()), float(margins[index])


def _find_outliers(descriptors: Floats, class_ids: Indices) -> Iterator[tuple[int, float]]:
    """Yield (index, score) for each image with a large residual from the subspace of the rest of its class.

    Components are weighted by variance, as in probabilistic PCA, so one matrix inverse gives every residual.
    """
    for class_indices in group_indices_by_id(class_ids):
        for indices in (
            np.array_split(class_indices, len(class_indices) // _OUTLIER_BATCH_SIZE + 1)
            if len(class_indices) >= _MIN_OUTLIER_CLASS_SIZE
            else ()
        ):
            gram = descriptors[indices] @ descriptors[indices].T
            residuals = 1 / np.linalg.inv(gram + _REGULARIZATION * np.eye(len(indices))).diagonal() - _REGULARIZATION
            projection_lengths = np.sqrt(np.maximum(1 - residuals / np.maximum(gram.diagonal(), 1e-9), 1e-9))
            outlier_scores = 1 - projection_lengths / np.median(projection_lengths)
            yield from (
                (int(indices[i]), float(outlier_scores[i])) for i in np.flatnonzero(outlier_scores > _MIN_OUTLIER_SCORE)
            )
