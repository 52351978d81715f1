"""Detector training: the proposal network first, then the classifier and the box regressor."""

from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...features.inference.encoder import ImageEncoder
from ...results import Progress, ProgressCallback
from ...utils.arrays import Floats, Pixels, sample_evenly
from ...utils.threads import count_usable_cores, limit_blas_threads
from ..calibration import fit_softmax
from ..crops import CROP_SIDE, CropBatch
from ..descriptor import fit_descriptor_extractor
from ..model import NEGATIVE_CLASS_ID
from ..ridge import RidgeRegression, encode_one_hot
from .boxes import build_boxes, compute_centers, compute_iou, compute_sizes
from .mining import MINING_ROUNDS, train_proposer
from .model import MIN_PROPOSAL_LOGIT, OBJECTNESS_WEIGHT, DetectorModel, describe_crops
from .proposer import RegionProposer
from .training_set import (
    CROWD_CLASS_ID,
    ObjectInstance,
    TrainingScene,
    TrainingSet,
    apply_color_jitter,
    crop_with_margin,
)

_AUGMENTED_CROP_COUNT = 2000
_POSITIVE_COUNT = 500
_NEGATIVE_COUNT = 2600
_PIXEL_BUDGET = 40e6
_PROPOSALS_PER_SCENE = 30
_MIN_POSITIVE_IOU = 0.55
_MAX_NEGATIVE_IOU = 0.35
_OBJECTNESS_QUANTILE = 0.15  # fraction of positive proposals allowed below the objectness threshold
_CLASSIFIER_ALPHA = 0.3
_BOX_REGRESSION_ALPHA = 0.5
_HOLDOUT_GROUP_COUNT = 20
_BACKGROUND_SCORE_GRID = np.linspace(0.1, 0.7, 25).tolist()


class _LabeledProposal(NamedTuple):
    scene: TrainingScene
    box: Floats
    logit: float
    class_id: int
    box_delta: Floats


def train_detector(
    training_set: TrainingSet, encoder: ImageEncoder | None, progress: ProgressCallback
) -> DetectorModel:
    """Train both stages. The result is deterministic, and independent of the number of cores.

    Args:
        training_set: The scenes and objects.
        encoder: A pretrained model whose embeddings extend the descriptors, or None.
        progress: Progress callback.

    Returns:
        The trained model.
    """
    rng, steps = np.random.default_rng(0), count()

    def report_progress() -> None:
        progress(Progress("Training", next(steps), MINING_ROUNDS + 3))

    report_progress()
    with ThreadPoolExecutor(count_usable_cores()) as pool, limit_blas_threads():
        proposer = train_proposer(training_set, rng, pool, report_progress)
        positives, negatives = _sample_proposals(training_set, proposer, rng, pool)
        report_progress()
        instances = training_set.sample_instances(
            max(
                round(_AUGMENTED_CROP_COUNT * training_set.budget_fraction),
                2 * len({instance.class_id for instance in training_set.instances}),
            ),
            rng,
        )
        augmented = list(pool.map(_generate_augmented_crop, instances, rng.spawn(len(instances))))
        proposals = positives + negatives
        crops = [pixels for pixels, _ in augmented] + [
            crop_with_margin(sample.scene.image, sample.box) for sample in proposals
        ]
        extractor = fit_descriptor_extractor("visual", CropBatch.from_crops(crops))
        descriptors = describe_crops(crops, extractor, encoder, pool)
        del crops
    report_progress()
    class_ids = np.array(
        [*(sample.class_id for sample in instances), *(sample.class_id for sample in proposals)], np.intp
    )
    image_indices = np.array(
        [*(sample.image_index for sample in instances), *(sample.scene.image_index for sample in proposals)], np.intp
    )
    box_deltas = np.array(
        [*(box_delta for _, box_delta in augmented), *(sample.box_delta for sample in positives)], np.float32
    )
    box_regression_weights = RidgeRegression(descriptors[: len(box_deltas)], box_deltas, _BOX_REGRESSION_ALPHA).weights
    ridge, group_ids = (
        RidgeRegression(descriptors, encode_one_hot(class_ids)[:, :-1], _CLASSIFIER_ALPHA),
        image_indices * _HOLDOUT_GROUP_COUNT // (image_indices.max() + 1),
    )
    logits = np.array([sample.logit for sample in proposals], np.float32)
    scores = ridge.predict_held_out(group_ids)[len(augmented) :] + OBJECTNESS_WEIGHT * logits[:, None]
    # A class confined to one group scores 0 when held out, so it is excluded from calibration.
    multi_group_classes = [
        class_id for class_id in np.unique(class_ids) if len(np.unique(group_ids[class_ids == class_id])) > 1
    ]
    is_testable = np.isin(class_ids[len(augmented) :], multi_group_classes) & bool(
        np.isin(class_ids[len(augmented) :][: len(positives)], multi_group_classes).any()
    )
    background_score, logit_scale = fit_softmax(
        scores[is_testable], class_ids[len(augmented) :][is_testable], _BACKGROUND_SCORE_GRID
    )
    objectness_threshold = float(np.quantile(logits[: len(positives)], _OBJECTNESS_QUANTILE)) if positives else 0.0
    proposal_limit = 2 * max(len(scene.boxes) for scene in training_set.scenes)
    return DetectorModel(
        proposer,
        min(objectness_threshold, 1.0),
        proposal_limit,
        extractor,
        ridge.weights,
        box_regression_weights,
        background_score,
        logit_scale,
    )


def _generate_augmented_crop(instance: ObjectInstance, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """Return a crop with a jittered box and sometimes a low resolution, and the delta to the true box."""
    patch = instance.rotate_patch(rng, mirror=False)
    center = np.full((1, 2), patch.width / 2, np.float32)
    size = instance.size * np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.07, 2))
    box = build_boxes(center + rng.normal(0, 0.05, 2).astype(np.float32) * instance.size, size[None])
    pixels = crop_with_margin(patch, box[0])
    if rng.random() < 0.4:
        downscaled = Image.fromarray(pixels).resize((int(rng.uniform(15, 36)),) * 2, Image.Resampling.HAMMING)
        pixels = np.asarray(downscaled.resize((CROP_SIDE, CROP_SIDE), Image.Resampling.BICUBIC))
    return apply_color_jitter(pixels[None], rng)[0], _compute_box_deltas(box, build_boxes(center, instance.size[None]))[
        0
    ]


def _sample_proposals(
    training_set: TrainingSet, proposer: RegionProposer, rng: np.random.Generator, pool: Executor
) -> tuple[list[_LabeledProposal], list[_LabeledProposal]]:
    """Return a sample of the proposals that match an object, and the hardest of those that match none."""

    def label_proposals(index: int, scene: TrainingScene, scene_rng: np.random.Generator) -> list[_LabeledProposal]:
        scene = scene if index < len(training_set.scenes) else scene.augment_image(scene_rng, mirror=False)
        boxes, logits = proposer.propose_boxes(
            scene.image, MIN_PROPOSAL_LOGIT, _PROPOSALS_PER_SCENE + 2 * len(scene.boxes)
        )
        true_boxes = np.vstack([scene.boxes, [-2, -2, -1, -1]]).astype(np.float32)  # sentinel for argmax
        ious, class_ids = compute_iou(boxes, true_boxes), np.append(scene.class_ids, CROWD_CLASS_ID)
        nearest, best_ious = ious.argmax(axis=1), ious.max(axis=1)
        class_ids, box_deltas = (
            np.where(best_ious >= _MIN_POSITIVE_IOU, class_ids[nearest], NEGATIVE_CLASS_ID),
            _compute_box_deltas(boxes, true_boxes[nearest]),
        )
        unambiguous_indices = np.flatnonzero((best_ious < _MAX_NEGATIVE_IOU) | (class_ids >= 0))
        return [
            _LabeledProposal(scene, boxes[i], float(logits[i]), int(class_ids[i]), box_deltas[i])
            for i in unambiguous_indices
        ]

    scenes = list(training_set.sample_scenes(round(_PIXEL_BUDGET * training_set.budget_fraction), rng))
    proposals = [
        sample
        for scene_proposals in pool.map(label_proposals, count(), scenes, rng.spawn(len(scenes)))
        for sample in scene_proposals
    ]
    positives, negatives = (
        [sample for sample in proposals if (sample.class_id == NEGATIVE_CLASS_ID) == is_negative]
        for is_negative in (False, True)
    )
    hardest_indices = np.argsort(-(np.array([sample.logit for sample in negatives]) + rng.gumbel(size=len(negatives))))
    return (
        [positives[i] for i in sample_evenly(len(positives), round(_POSITIVE_COUNT * training_set.budget_fraction))],
        [negatives[i] for i in hardest_indices[: round(_NEGATIVE_COUNT * training_set.budget_fraction)]],
    )


def _compute_box_deltas(boxes: Floats, true_boxes: Floats) -> Floats:
    """Return the (n, 4) R-CNN regression targets: center offsets relative to the box size, and log size ratios."""
    return np.hstack(
        [
            (compute_centers(true_boxes) - compute_centers(boxes)) / compute_sizes(boxes),
            np.log(compute_sizes(true_boxes) / compute_sizes(boxes)),
        ]
    )
