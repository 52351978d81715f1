"""Geometry and non-maximum suppression of (n, 4) arrays of (left, top, right, bottom) boxes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...utils.arrays import Floats, Indices


class DetectionArrays(NamedTuple):
    """One image's (n, 4) `boxes`, (n,) `class_ids` and (n,) `confidences`, by descending confidence."""

    boxes: Floats
    class_ids: Indices
    confidences: Floats


def compute_centers(boxes: Floats) -> Floats:
    """Return the (n, 2) x and y of the centers of `boxes`."""
    return np.asarray((boxes[:, :2] + boxes[:, 2:]) / 2)


def compute_sizes(boxes: Floats) -> Floats:
    """Return the (n, 2) widths and heights of `boxes`."""
    return boxes[:, 2:] - boxes[:, :2]


def compute_areas(boxes: Floats) -> Floats:
    """Return the (n,) areas of `boxes`."""
    return np.asarray(compute_sizes(boxes).prod(axis=1))


def build_boxes(centers: Floats, sizes: Floats) -> Floats:
    """Return (n, 4) float32 boxes from (n, 2) `centers` and (n, 2) `sizes`."""
    return np.hstack([centers - sizes / 2, centers + sizes / 2]).astype(np.float32)


def compute_intersections(boxes: Floats, other_boxes: Floats) -> Floats:
    """Return the (n, m) intersection areas of (n, 4) `boxes` with (m, 4) `other_boxes`."""
    top_left = np.maximum(boxes[:, None, :2], other_boxes[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], other_boxes[:, 2:])
    return np.asarray((bottom_right - top_left).clip(min=0).prod(axis=2))


def compute_iou(boxes: Floats, other_boxes: Floats) -> Floats:
    """Return the (n, m) intersection over union of (n, 4) `boxes` with (m, 4) `other_boxes`."""
    intersections = compute_intersections(boxes, other_boxes)
    unions = compute_areas(boxes)[:, None] + compute_areas(other_boxes) - intersections
    return np.asarray(intersections / np.maximum(unions, 1e-9))


def suppress_non_maxima(
    boxes: Floats, max_iou: float, *, class_ids: Indices | None = None, max_containment: float = 1.0
) -> Iterator[tuple[int, Floats]]:
    """Run greedy non-maximum suppression lazily, in O(n) memory. Boxes without area are dropped.

    Args:
        boxes: (n, 4) boxes, sorted by descending score.
        max_iou: A box is suppressed if its IoU with a kept box exceeds this.
        class_ids: (n,) class of each box. If given, `max_containment` applies within each class.
        max_containment: A box is also suppressed if its intersection with a kept box of its class exceeds this
            fraction of the smaller one's area.

    Yields:
        The index of each kept box, and its (n,) IoU with all boxes.
    """
    areas = compute_areas(boxes)
    is_candidate = areas > 0
    while is_candidate.any():
        index = int(is_candidate.argmax())
        ious = compute_iou(boxes[None, index], boxes)[0]
        is_candidate &= ious <= max_iou
        if class_ids is not None:
            intersections = compute_intersections(boxes[None, index], boxes)[0]
            is_nested = intersections > max_containment * np.minimum(areas[index], areas)
            is_candidate &= ~(is_nested & (class_ids == class_ids[index]))
        is_candidate[index] = False
        yield index, ious
