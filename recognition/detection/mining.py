"""Training of the proposal network, with augmented positives and hard negative mining."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...utils.arrays import Floats, Pixels
from .boxes import compute_centers, compute_sizes
from .channels import BORDER_CELLS, CELL_SIDE, CHANNEL_COUNT, compute_channels
from .network import WINDOW_SIDE, NetworkTrainer
from .proposer import ANCHOR_SIZE, PyramidStrip, RegionProposer, iter_pyramid_strips
from .training_set import ObjectInstance, TrainingScene, TrainingSet, apply_color_jitter, crop_and_resize

MINING_ROUNDS = 4
_POSITIVE_COUNT = 16_000
_POSITIVES_PER_ROTATION = 4
_MAX_SHIFT_CELLS = 1  # between a positive window's center and its object's
_RELATIVE_SIZE_RANGE = 0.62, 1.36  # object size / anchor size
_MIN_NEGATIVE_LOG_SCALE = 0.62  # a window is negative if its log size ratio to an object exceeds this
_MIN_NEGATIVE_OFFSET = 0.33  # or if its center offset exceeds this fraction of the size
_PIXELS_BY_ROUND = (3e6, 10e6, 20e6, 24e6)
_NEGATIVES_PER_ROUND = 20_000
_STEPS_PER_ROUND = 1500
_POSITIVES_PER_STEP = 64
_NEGATIVES_PER_STEP = 192
_LOG_SIDE_STD = 0.16
_LONG_SIDE_FACTOR = 0.78
_QUANTIZATION_SCALE = 64  # training windows are stored as uint8
_CHUNK_SIZE = 64


def train_proposer(
    training_set: TrainingSet, rng: np.random.Generator, pool: Executor, on_round_end: Callable[[], None]
) -> RegionProposer:
    """Alternate hard negative mining and gradient descent for `MINING_ROUNDS` rounds.

    Args:
        training_set: The objects, and the scenes to mine.
        rng: The source of all randomness.
        pool: Runs augmentation and mining.
        on_round_end: Called after each round.

    Returns:
        The trained proposer.
    """
    budget_fraction = training_set.budget_fraction
    instances = training_set.sample_instances(round(_POSITIVE_COUNT * budget_fraction / _POSITIVES_PER_ROTATION), rng)
    chunks = [instances[start : start + _CHUNK_SIZE] for start in range(0, len(instances), _CHUNK_SIZE)]
    positives, box_targets = map(
        np.concatenate, zip(*pool.map(_generate_positives, chunks, rng.spawn(len(chunks))), strict=True)
    )
    shifted = sliding_window_view(positives, (WINDOW_SIDE, WINDOW_SIDE, CHANNEL_COUNT), axis=(1, 2, 3))[:, :, :, 0]
    negatives = np.empty((0, WINDOW_SIDE, WINDOW_SIDE, CHANNEL_COUNT), np.uint8)
    proposer = trainer = None
    for round_index, pixel_budget in enumerate(_PIXELS_BY_ROUND):
        scenes = list(training_set.sample_scenes(round(pixel_budget * budget_fraction), rng))
        mine_scene = partial(_mine_negatives, proposer, math.ceil(_NEGATIVES_PER_ROUND * budget_fraction / len(scenes)))
        negatives = np.concatenate([negatives, *pool.map(mine_scene, scenes, rng.spawn(len(scenes)))])
        trainer = trainer or NetworkTrainer(
            np.concatenate([shifted[::20, _MAX_SHIFT_CELLS, _MAX_SHIFT_CELLS], negatives[::10]]), rng
        )
        step_count = round(_STEPS_PER_ROUND * budget_fraction)
        for step in range(step_count):
            positive_indices, shifts = (
                rng.integers(len(positives), size=_POSITIVES_PER_STEP),
                rng.integers(2 * _MAX_SHIFT_CELLS + 1, size=(_POSITIVES_PER_STEP, 2)),
            )
            batch_negatives = (
                negatives[rng.integers(len(negatives), size=_NEGATIVES_PER_STEP)] if len(negatives) else negatives
            )
            batch_targets = box_targets[positive_indices]
            batch_targets[:, :2] -= (shifts - _MAX_SHIFT_CELLS) * CELL_SIDE / ANCHOR_SIZE
            windows = np.concatenate([shifted[positive_indices, shifts[:, 1], shifts[:, 0]], batch_negatives])
            trainer.run_step(windows, batch_targets, (1 - step / step_count) * (1 - 0.1 * round_index))
        proposer = RegionProposer(trainer.export_network(_QUANTIZATION_SCALE))
        on_round_end()
    assert proposer
    return proposer


def _generate_positives(instances: list[ObjectInstance], rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """Return quantized channels of each instance at random scales, and the central window's box targets."""
    side = (WINDOW_SIDE + 2 * (_MAX_SHIFT_CELLS + BORDER_CELLS)) * CELL_SIDE
    images, box_targets = [], []
    for instance in instances:
        patch = instance.rotate_patch(rng, mirror=rng.random() < 0.5)
        for _ in range(_POSITIVES_PER_ROTATION):
            size = instance.size * np.exp(rng.normal(0, _LOG_SIDE_STD, 2))
            size *= np.exp(rng.uniform(*np.log(_RELATIVE_SIZE_RANGE))) * ANCHOR_SIZE / _compute_effective_sizes(size)
            offset, scale = rng.uniform(-CELL_SIDE / 2, CELL_SIDE / 2, 2), instance.size / size
            left, top = patch.width / 2 - (side / 2 + offset) * scale
            images.append(
                np.asarray(crop_and_resize(patch, (left, top, left + side * scale[0], top + side * scale[1]), side))
            )
            box_targets.append([*offset / ANCHOR_SIZE, *np.log(size / ANCHOR_SIZE)])
    return _quantize_channels(compute_channels(apply_color_jitter(np.array(images), rng))), np.array(
        box_targets, np.float32
    )


def _mine_negatives(
    proposer: RegionProposer | None, max_count: int, scene: TrainingScene, rng: np.random.Generator
) -> Pixels:
    """Return up to `max_count` high-scoring background windows of `scene`; random ones if `proposer` is None."""
    scene = scene.augment_image(rng, mirror=rng.random() < 0.5)
    windows, priorities = [], []
    for strip in iter_pyramid_strips(scene.image):
        if proposer:
            outputs, planes = proposer.run_network(strip)
            channels, logits = planes.transpose(1, 2, 0), outputs[0]
        else:
            channels = compute_channels(strip.pixels[None])[0]
            shape = channels.shape[0] - WINDOW_SIDE + 1, channels.shape[1] - WINDOW_SIDE + 1
            logits = np.full(shape, -0.5 * math.log(math.prod(shape)), np.float32)
        priority = logits + rng.gumbel(size=logits.shape)  # Gumbel top-k sampling diversifies the windows
        top_indices = np.argpartition(-priority, min(4 * max_count, priority.size - 1), axis=None)[: 4 * max_count]
        rows, columns = np.unravel_index(top_indices, priority.shape)
        negative_indices = np.flatnonzero(
            _is_background(strip, strip.compute_window_centers(rows, columns), scene.boxes)
        )
        negative_indices = negative_indices[
            np.argsort(-priority[rows[negative_indices], columns[negative_indices]])[:max_count]
        ]
        all_windows = sliding_window_view(channels, (WINDOW_SIDE, WINDOW_SIDE, CHANNEL_COUNT))[:, :, 0]
        windows += [
            all_windows[position] for position in zip(rows[negative_indices], columns[negative_indices], strict=True)
        ]
        priorities += priority[rows[negative_indices], columns[negative_indices]].tolist()
    selected = [windows[i] for i in np.argsort(priorities)[::-1][:max_count]]
    return _quantize_channels(np.array(selected, np.float32).reshape(-1, WINDOW_SIDE, WINDOW_SIDE, CHANNEL_COUNT))


def _is_background(strip: PyramidStrip, window_centers: Floats, boxes: Floats) -> np.typing.NDArray[np.bool_]:
    object_sizes, anchor = _compute_effective_sizes(compute_sizes(boxes)), ANCHOR_SIZE * strip.scale.mean()
    is_other_scale = np.abs(np.log(object_sizes / anchor)) > _MIN_NEGATIVE_LOG_SCALE
    is_distant = np.abs(window_centers[:, None] - compute_centers(boxes)).max(
        axis=2
    ) > _MIN_NEGATIVE_OFFSET * np.maximum(object_sizes, anchor)
    return np.asarray((is_other_scale | is_distant).all(axis=1))


def _compute_effective_sizes(box_sizes: Floats) -> Floats:
    """Return the sizes that assign objects to pyramid levels. A thin object may be longer than the anchor."""
    return np.asarray(np.maximum(np.sqrt(box_sizes.prod(axis=-1)), _LONG_SIDE_FACTOR * box_sizes.max(axis=-1)))


def _quantize_channels(channels: Floats) -> Pixels:
    return np.ascontiguousarray((channels * _QUANTIZATION_SCALE + 0.5).clip(max=255).astype(np.uint8))
