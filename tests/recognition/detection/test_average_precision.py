import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from eigenlens.recognition.detection.boxes import DetectionArrays
from eigenlens.recognition.detection.evaluation import IOU_THRESHOLDS, GroundTruth, compute_average_precision

pytestmark = pytest.mark.slow


@given(st.integers(0, 10**6))
def test_average_precision_matches_pycocotools(seed):
    rng, detections, ground_truth, annotations, results = np.random.default_rng(seed), [], [], [], []

    def make_coco_entry(image_id, label, box):
        size = (box[2:] - box[:2]).tolist()
        return {"image_id": image_id, "category_id": int(label), "bbox": [*box[:2].tolist(), *size], "area": 1.0}

    for image_id in range(4):
        corners = rng.integers(0, 40, (6, 2))
        boxes, classes = np.hstack([corners, corners + rng.integers(10, 30, (6, 2))]).astype("f"), np.arange(6) % 2
        crowds = (rng.random(6) < 0.2) & (image_id > 0)
        indices = rng.integers(0, 6, rng.integers(1, 12))
        predicted_boxes = (boxes[indices] + rng.integers(-3, 4, (len(indices), 4))).astype("f")
        labels, scores = (
            classes[indices] ^ (rng.random(len(indices)) < 0.2),
            np.sort(rng.random(len(indices)).round(1))[::-1],
        )
        detections.append(DetectionArrays(predicted_boxes, labels, scores))
        ground_truth.append(GroundTruth(boxes, classes, crowds, np.zeros(6, bool)))
        for box, label, crowd in zip(boxes, classes, crowds, strict=True):
            annotations.append(
                make_coco_entry(image_id, label, box) | {"id": len(annotations) + 1, "iscrowd": int(crowd)}
            )
        results += [
            make_coco_entry(image_id, *detection[:2]) | {"score": detection[2]}
            for detection in zip(labels, predicted_boxes, scores, strict=True)
        ]
    coco = COCO()
    coco.dataset = {"images": [{"id": i} for i in range(4)], "categories": [{"id": 0}, {"id": 1}]}
    coco.dataset["annotations"] = annotations
    coco.createIndex()
    coco_eval = COCOeval(coco, coco.loadRes(results), "bbox")
    coco_eval.evaluate()
    coco_eval.accumulate()
    average_precisions = [
        [compute_average_precision(detections, ground_truth, label, min_iou) for label in (0, 1)]
        for min_iou in IOU_THRESHOLDS
    ]
    assert np.array(average_precisions) == pytest.approx(
        coco_eval.eval["precision"][:, :, :, 0, -1].mean(axis=1), abs=1e-6
    )
