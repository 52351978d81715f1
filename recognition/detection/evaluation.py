"""Detector evaluation, with COCO's average precision: greedy matching and 101-point interpolation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...results import Progress, ProgressCallback
from ...utils.arrays import Floats, Indices
from ..datasets.detection import DetectionDataset
from .boxes import DetectionArrays, compute_areas, compute_intersections, compute_iou
from .detector import Detector

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)
_MAX_DETECTIONS = 100  # per class and image, as in COCO


class GroundTruth(NamedTuple):
    """One image's (m, 4) `boxes`, with their (m,) `class_ids` and (m,) `is_crowd` and `is_difficult` masks."""

    boxes: Floats
    class_ids: Indices
    is_crowd: np.typing.NDArray[np.bool_]
    is_difficult: np.typing.NDArray[np.bool_]

    @property
    def is_required(self) -> np.typing.NDArray[np.bool_]:
        """The (m,) mask of the boxes that a detector must find."""
        return ~(self.is_crowd | self.is_difficult)

    def count_required(self, class_id: int) -> int:
        """Return the number of boxes of `class_id` that a detector must find."""
        return int(np.count_nonzero(self.is_required & (self.class_ids == class_id)))


def match_boxes(detected_boxes: Floats, true_boxes: Floats, min_iou: float) -> Indices:
    """Greedily match each detection to the unmatched true box with the highest IoU.

    Args:
        detected_boxes: (n, 4) boxes, by descending confidence.
        true_boxes: (m, 4) boxes.
        min_iou: The minimum IoU of a match.

    Returns:
        (n,) indices into `true_boxes`; -1 for an unmatched detection.
    """
    ious, matches = (
        compute_iou(detected_boxes.astype(np.float64), true_boxes.astype(np.float64)),
        np.full(len(detected_boxes), -1, np.intp),
    )
    for index, row in enumerate(ious if len(true_boxes) else ()):
        if row[best_index := len(row) - 1 - row[::-1].argmax()] >= min_iou:
            matches[index], ious[:, best_index] = best_index, -1
    return matches


def classify_detections(
    detected_boxes: Floats, ground_truth: GroundTruth, class_id: int, min_iou: float
) -> tuple[np.typing.NDArray[np.bool_], np.typing.NDArray[np.bool_]]:
    """Compare one image's detections of one class with its annotation.

    Args:
        detected_boxes: (n, 4) boxes, by descending confidence.
        ground_truth: The image's annotation.
        class_id: The class of the detections.
        min_iou: The minimum IoU with an object, and the minimum fraction of a detection inside a crowd.

    Returns:
        (n,) masks of the true positives and the false positives. An unmatched detection in a crowd or of a difficult
        object is neither.
    """
    is_class = ground_truth.class_ids == class_id
    true_boxes, crowd_boxes, difficult_boxes = (
        ground_truth.boxes[is_class & mask]
        for mask in (ground_truth.is_required, ground_truth.is_crowd, ground_truth.is_difficult)
    )
    is_matched = match_boxes(detected_boxes, true_boxes, min_iou) >= 0
    is_in_crowd = compute_intersections(detected_boxes, crowd_boxes) >= min_iou * compute_areas(detected_boxes)[:, None]
    is_difficult = compute_iou(detected_boxes, difficult_boxes) >= min_iou
    return is_matched, ~(is_matched | is_in_crowd.any(axis=1) | is_difficult.any(axis=1))


def compute_average_precision(
    detections: Sequence[DetectionArrays],
    ground_truth: Sequence[GroundTruth],
    class_id: int,
    min_iou: float = 0.5,
) -> float:
    """Compute one class's average precision, as pycocotools does.

    Args:
        detections: The detections of each image.
        ground_truth: The annotation of each image.
        class_id: A class with at least one true box.
        min_iou: The minimum IoU of a true positive.

    Returns:
        The average precision, from 0 to 1.
    """
    match_flags, confidences, true_count = [], [], 0
    for image_detections, image_truth in zip(detections, ground_truth, strict=True):
        indices = np.flatnonzero(image_detections.class_ids == class_id)[:_MAX_DETECTIONS]
        is_matched, is_false = classify_detections(image_detections.boxes[indices], image_truth, class_id, min_iou)
        is_counted = is_matched | is_false
        match_flags.append(is_matched[is_counted])
        confidences.append(image_detections.confidences[indices][is_counted])
        true_count += image_truth.count_required(class_id)
    true_positives = np.cumsum(np.concatenate(match_flags)[np.argsort(-np.concatenate(confidences), kind="stable")])
    precisions = np.maximum.accumulate((true_positives / np.arange(1, len(true_positives) + 1))[::-1])[::-1]
    return float(np.append(precisions, 0)[np.searchsorted(true_positives / true_count, _RECALL_THRESHOLDS)].mean())


def evaluate_detector(detector: Detector, test_set: DetectionDataset, progress: ProgressCallback) -> dict[str, Any]:
    """Measure average precision over all detections, and precision, recall and errors at `min_confidence`.

    Args:
        detector: A fitted detector.
        test_set: Annotated images. Classes unknown to the detector are reported with zero recall.
        progress: Progress callback.

    Returns:
        The report, under the keys of `eigenlens evaluate --json`.
    """
    known_labels = [str(class_id) for class_id in detector.classes_.tolist()]
    objects_by_image = [
        objects + difficult_objects
        for objects, difficult_objects in zip(test_set.objects, test_set.difficult_objects, strict=True)
    ]
    class_labels = list(
        dict.fromkeys([*known_labels, *(labeled_box.label for objects in objects_by_image for labeled_box in objects)])
    )
    detections, ground_truth, image_errors = [], [], []
    counts = np.zeros((len(class_labels), 3), int)  # true positives, false positives, true boxes
    for index, (path, objects) in enumerate(zip(test_set.paths, objects_by_image, strict=True)):
        progress(Progress("Detecting", index, len(test_set.paths)))
        image_truth = GroundTruth(
            np.array([labeled_box.box for labeled_box in objects], np.float32).reshape(-1, 4),
            np.array([class_labels.index(labeled_box.label) for labeled_box in objects], np.intp),
            np.array([labeled_box.is_crowd for labeled_box in objects], bool),
            np.array([labeled_box.is_difficult for labeled_box in objects], bool),
        )
        detections.append(image_detections := detector.detect_arrays(path))
        ground_truth.append(image_truth)
        missed_labels, false_positive_labels = [], []
        for class_id in np.union1d(image_truth.class_ids, image_detections.class_ids).tolist():
            detected_boxes = image_detections.boxes[
                (image_detections.class_ids == class_id) & (image_detections.confidences >= detector.min_confidence)
            ]
            is_matched, is_false = classify_detections(detected_boxes, image_truth, class_id, 0.5)
            true_count = image_truth.count_required(class_id)
            counts[class_id] += is_matched.sum(), is_false.sum(), true_count
            missed_labels += [class_labels[class_id]] * int(true_count - is_matched.sum())
            false_positive_labels += [class_labels[class_id]] * int(is_false.sum())
        if missed_labels or false_positive_labels:
            image_errors.append({"path": str(path), "missed": missed_labels, "false": false_positive_labels})
    class_reports: list[dict[str, Any]] = []
    for class_id, (true_positives, false_positives, true_count) in enumerate(counts.tolist()):
        if true_count:
            average_precisions = [
                compute_average_precision(detections, ground_truth, class_id, min_iou) for min_iou in IOU_THRESHOLDS
            ]
            class_report = {
                "label": class_labels[class_id],
                "boxes": true_count,
                "ap": average_precisions[0],
                "ap_50_95": float(np.mean(average_precisions)),
            }
            class_reports.append(
                class_report
                | {
                    "recall": true_positives / true_count,
                    "precision": true_positives / (true_positives + false_positives)
                    if true_positives + false_positives
                    else None,
                }
            )
    means = {
        f"mean_{key}": float(np.mean([class_report[key] for class_report in class_reports])) if class_reports else None
        for key in ("ap", "ap_50_95")
    }
    return {"images": len(test_set.paths), **means, "classes": class_reports, "wrong": image_errors}
