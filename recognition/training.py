"""Training of a recognizer from labeled examples, or zero-shot from class names."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from ..errors import InputError
from ..utils.arrays import Floats, Indices, l2_normalize, sample_evenly
from .calibration import (
    DEFAULT_DISCOUNTED_GENUINE_SCORE,
    DEFAULT_GENUINE_SCORE,
    Calibration,
    ThresholdCalibrator,
    fit_open_set_calibrator,
    fit_softmax,
    fit_threshold_calibrator,
)
from .crops import AspectRatioRange, CropBatch
from .descriptor import BLOCK_DIMENSIONS, DEFAULT_BLOCK_WEIGHTS, DescriptorExtractor, fit_descriptor_extractor
from .embedding import PcaProjection, compute_held_out_neighbor_scores, fit_projection
from .folds import assign_holdout_groups
from .model import (
    NEGATIVE_CLASS_ID,
    LinearClassifier,
    RecognizerModel,
    TrainingExamples,
    apply_background_discount,
    compute_verification_similarities,
)
from .ridge import RidgeRegression, encode_one_hot
from .synthetic_negatives import generate_negatives

MAX_EXAMPLES = 50_000
MAX_CLASSES = 2_000
_EMBEDDING_DIMENSION = 128
_SAMPLE_SIZE = 1000
_MIN_LOGIT_SCALE = 25.0  # holding out part of a small class lowers its scores, which biases the fitted scale down
_HIGH_INTERCLASS_COSINE = 0.2
# Each value is the ratio of inter-class cosine to the default's below which the weights win without fewer errors.
_ALTERNATIVE_BLOCK_WEIGHTS = {
    (1.0, 0.5, 0.3, 1.0, 0.5): 0.0,  # for subjects with varying pose
    (0.5, 0.3, 0.2, 2.0, 0.3): 0.85,  # for classes that differ in color
    (0.5, 0.3, 0.2, 0.7, 2.0): 0.2,  # in brightness
    (0.5, 1.0, 0.6, 0.2, 0.1): 0.0,  # in small details
}
# SigLIP 2 cosines of an image to an incorrect class name, and of two images of different classes.
_TEXT_IMPOSTOR_COSINES = NormalDist(0.028, 0.028)
_PAIR_IMPOSTOR_COSINES = NormalDist(0.54, 0.073)
_ZERO_SHOT_CEILING = 0.105
_ZERO_SHOT_LOGIT_SCALE = 150.0


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """The (m,) `indices` of the examples that could be held out, and their (m, classes) held-out `scores`."""

    indices: Indices
    scores: Floats


def check_training_size(example_count: int, class_count: int) -> None:
    """Raise `InputError` if `class_count` is 0, or if it or `example_count` exceeds its limit."""
    if not class_count:
        raise InputError("there are no labeled examples to train on")
    if example_count > MAX_EXAMPLES or class_count > MAX_CLASSES:
        raise InputError(
            f"{example_count:,} examples of {class_count:,} classes are past the limit of "
            f"{MAX_EXAMPLES:,} examples and {MAX_CLASSES:,} classes"
        )


def train_recognizer(features: str, batch: CropBatch, class_ids: Indices) -> tuple[RecognizerModel, HeldOutScores]:
    """Fit the feature extractor, the classifier and the calibration.

    Args:
        features: The kind of descriptor.
        batch: n training images.
        class_ids: (n,) classes that include every id from 0 to the maximum; -1 marks a negative.

    Returns:
        The model, and the held-out scores that calibrated it.
    """
    example_count, labeled_indices = len(batch), np.flatnonzero(class_ids != NEGATIVE_CLASS_ID)
    extractor = fit_descriptor_extractor(features, batch.select_indices(labeled_indices))
    all_descriptors = extractor.compute_descriptors(
        batch + CropBatch.from_crops(generate_negatives()) if extractor.filter_banks else batch
    )
    descriptors = all_descriptors[:example_count]
    group_ids = assign_holdout_groups(descriptors if extractor.filter_banks else None, batch.sources, class_ids)
    sample_indices = labeled_indices[sample_evenly(len(labeled_indices), _SAMPLE_SIZE)]
    if extractor.block_weights and class_ids.max():
        extractor = replace(
            extractor,
            block_weights=_select_block_weights(
                descriptors[sample_indices], class_ids[sample_indices], group_ids[sample_indices]
            ),
        )
        if extractor.block_weights != DEFAULT_BLOCK_WEIGHTS:
            for start in range(0, len(all_descriptors), _SAMPLE_SIZE):
                all_descriptors[start : start + _SAMPLE_SIZE] = _reweight_blocks(
                    all_descriptors[start : start + _SAMPLE_SIZE], extractor.block_weights
                )
    projection = fit_projection(descriptors[sample_indices], features, rank=_EMBEDDING_DIMENSION)
    embeddings = np.concatenate(
        [
            projection.project_descriptors(chunk)
            for chunk in np.array_split(descriptors, example_count // _SAMPLE_SIZE + 1)
        ]
    )
    if projection.is_eigenfaces:
        classifier = None
        class_held_out_scores, group_held_out_scores = (
            compute_held_out_neighbor_scores(projection, descriptors, embeddings, class_ids, grouping)
            for grouping in (class_ids, group_ids)
        )
    else:
        classifier, class_held_out_scores, group_held_out_scores = _fit_linear_classifier(
            all_descriptors, class_ids, group_ids
        )
    testable_indices = np.intersect1d(labeled_indices, _find_testable_indices(class_ids, group_ids))
    calibration_indices = testable_indices[sample_evenly(len(testable_indices), 4 * _SAMPLE_SIZE)]
    if has_negatives := len(labeled_indices) < example_count:
        impostor_scores = group_held_out_scores[class_ids == NEGATIVE_CLASS_ID]
    else:
        impostor_scores = np.where(encode_one_hot(class_ids)[:, :-1] > 0, 0, class_held_out_scores)
    default_genuine_score = DEFAULT_DISCOUNTED_GENUINE_SCORE if extractor.filter_banks else DEFAULT_GENUINE_SCORE
    calibrator = fit_open_set_calibrator(
        group_held_out_scores[calibration_indices],
        class_ids[calibration_indices],
        impostor_scores.max(axis=1),
        default_genuine_score,
        has_negatives=has_negatives,
    )
    if classifier is None:
        # Nearest-neighbor impostor scores overlap the genuine ones, so a ceiling would admit too many.
        calibrator = replace(calibrator, ceiling=None)
    _, logit_scale = fit_softmax(
        group_held_out_scores[calibration_indices], class_ids[calibration_indices], [calibrator.compute_threshold(0.5)]
    )
    calibration = Calibration(
        calibrator, _fit_verification_calibrator(projection, descriptors, class_ids), max(logit_scale, _MIN_LOGIT_SCALE)
    )
    aspect_ratio_range = (
        AspectRatioRange.from_aspect_ratios(batch.aspect_ratios[labeled_indices]) if batch.embeddings is None else None
    )
    examples = TrainingExamples(batch, class_ids, projection, embeddings)
    return RecognizerModel(extractor, classifier, calibration, aspect_ratio_range, examples), HeldOutScores(
        testable_indices, group_held_out_scores[testable_indices]
    )


def build_zero_shot_model(text_embeddings: Floats) -> RecognizerModel:
    """Build a model that scores by cosine to the (classes, d) unit `text_embeddings` of the class names."""

    def build_calibrator(distribution: NormalDist, draw_count: int, ceiling: float | None) -> ThresholdCalibrator:
        """Calibrate on the maximum of `draw_count` independent samples of `distribution`."""
        impostor_scores = [
            distribution.inv_cdf(quantile ** (1 / draw_count)) for quantile in np.linspace(0, 1, 2001)[1:-1]
        ]
        return ThresholdCalibrator(np.array(impostor_scores, np.float32), 0.0, 10**6, ceiling=ceiling)

    calibrators = (
        build_calibrator(_TEXT_IMPOSTOR_COSINES, len(text_embeddings), _ZERO_SHOT_CEILING),
        build_calibrator(_PAIR_IMPOSTOR_COSINES, 1, None),
    )
    return RecognizerModel(
        DescriptorExtractor("words"),
        LinearClassifier(text_embeddings.T.copy()),
        Calibration(*calibrators, _ZERO_SHOT_LOGIT_SCALE),
        None,
        None,
    )


def _find_testable_indices(class_ids: Indices, group_ids: Indices) -> Indices:
    """Return the indices of the examples whose class has another hold-out group."""
    return np.flatnonzero(np.bincount(class_ids + 1)[class_ids + 1] > np.bincount(group_ids)[group_ids])


def _fit_linear_classifier(
    descriptors: Floats, class_ids: Indices, group_ids: Indices
) -> tuple[LinearClassifier, Floats, Floats]:
    """Return the classifier, and the examples' scores with their class held out and with their group held out.

    Descriptors beyond `len(class_ids)` are synthetic negatives, and are trained as background.
    """
    padded_class_ids = np.pad(class_ids, (0, len(descriptors) - len(class_ids)), constant_values=NEGATIVE_CLASS_ID)
    ridge = RidgeRegression(descriptors, encode_one_hot(padded_class_ids))
    # Small classes get small weight norms and low scores; rescale by the square root of the norm ratio.
    weight_norms = np.linalg.norm(ridge.weights[:, :-1], axis=0) + 1e-9
    gains = np.sqrt(np.median(weight_norms) / weight_norms)
    class_held_out_scores, group_held_out_scores = (
        apply_background_discount(scores[:, :-1] * gains, scores[:, -1])
        for scores in map(ridge.predict_held_out, (class_ids, group_ids))
    )
    return (
        LinearClassifier(ridge.weights[:, :-1] * gains, ridge.weights[:, -1].copy()),
        class_held_out_scores,
        group_held_out_scores,
    )


def _select_block_weights(descriptors: Floats, class_ids: Indices, group_ids: Indices) -> tuple[float, ...]:
    """Return the default block weights, unless an alternative makes significantly fewer held-out errors.

    Small training sets show no errors, so an alternative also wins if it separates classes that are too similar.
    """
    testable_indices = _find_testable_indices(class_ids, group_ids)

    def evaluate_weights(block_weights: tuple[float, ...]) -> tuple[Indices, float]:
        """Return the held-out error flags, and the median cosine to the nearest example of another class."""
        weighted = _reweight_blocks(descriptors, block_weights)
        is_error = (
            RidgeRegression(weighted, encode_one_hot(class_ids)).predict_held_out(group_ids)[:, :-1].argmax(axis=1)
            != class_ids
        )
        interclass_cosines = (weighted @ weighted.T).max(axis=1, where=class_ids[:, None] != class_ids, initial=0)
        return np.asarray(is_error[testable_indices], np.intp), float(np.median(interclass_cosines))

    default_errors, default_interclass_cosine = evaluate_weights(DEFAULT_BLOCK_WEIGHTS)
    candidates = [(0, -default_interclass_cosine, DEFAULT_BLOCK_WEIGHTS)]
    for block_weights, max_cosine_ratio in _ALTERNATIVE_BLOCK_WEIGHTS.items():
        errors, interclass_cosine = evaluate_weights(block_weights)
        error_reduction = int(default_errors.sum() - errors.sum())
        is_significant = error_reduction > 1.3 * np.count_nonzero(errors != default_errors) ** 0.5
        if is_significant or (
            default_interclass_cosine > _HIGH_INTERCLASS_COSINE
            and interclass_cosine < default_interclass_cosine * max_cosine_ratio
            and error_reduction >= 0
        ):
            candidates.append((error_reduction, -interclass_cosine, block_weights))
    return max(candidates)[2]


def _reweight_blocks(descriptors: Floats, block_weights: tuple[float, ...]) -> Floats:
    return l2_normalize(
        descriptors * np.repeat(np.divide(block_weights, DEFAULT_BLOCK_WEIGHTS), BLOCK_DIMENSIONS).astype(np.float32)
    )


def _fit_verification_calibrator(
    projection: PcaProjection, descriptors: Floats, class_ids: Indices
) -> ThresholdCalibrator:
    """Calibrate on all pairs of a sample that includes two classes if there are two, keeping evenly spaced ranks."""
    unique_class_ids, first_indices = np.unique(class_ids, return_index=True)
    sample_indices = np.union1d(sample_evenly(len(descriptors), _SAMPLE_SIZE), first_indices[:2])
    pair_similarities = compute_verification_similarities(projection, descriptors[sample_indices])
    is_same_class = class_ids[sample_indices, None] == class_ids[sample_indices]
    impostor_scores = (
        np.sort(pair_similarities[np.triu(~is_same_class)]) if len(unique_class_ids) > 1 else np.zeros(1, np.float32)
    )
    genuine_scores = pair_similarities[np.triu(is_same_class & (class_ids[sample_indices] != NEGATIVE_CLASS_ID), 1)]
    return fit_threshold_calibrator(
        impostor_scores[sample_evenly(len(impostor_scores), 20 * _SAMPLE_SIZE)], genuine_scores, len(unique_class_ids)
    )
