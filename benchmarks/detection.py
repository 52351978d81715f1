"""`Detector` against dlib's HOG detectors on `roads`, and alone on `logos`, where every third photo is a test image.

Average precision is computed by pycocotools at an IoU of 0.5, on every box. dlib gets one detector per class, trained
on the boxes that fit its window, and upsamples each image twofold, without which it detects no small signs. Each model
is trained from the files in a new process. Frame latency is a warm call on a decoded test image, pinned to one core.
"""

import contextlib
import io
import os
import resource
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np
from loky import ProcessPoolExecutor
from PIL import Image

import eigenlens
from eigenlens.recognition.datasets.detection import load_detection_dataset
from eigenlens.results import ignore_progress

from .harness import BenchmarkSetup, ResultTable, measure_latency, time_call


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    """Yield the table of average precision, training cost and speed for the datasets of `setup`."""
    roads = [_load_samples(setup.data / "roads" / split) for split in ("train", "test")]
    logos = _load_samples(setup.data / "logos" / "boxes.csv")
    cases = {
        "roads": ("visual", *roads),
        "roads, dlib": ("dlib", *roads),
        "roads, `neural`": ("neural", *roads),
        "roads, 10 boxes a class": ("visual", _sample_ten_per_class(roads[0], setup.seed), roads[1]),
        "logos": ("visual", logos[::3] + logos[2::3], logos[1::3]),
    }
    rows = []
    for name, case in cases.items():
        with ProcessPoolExecutor(1) as executor:
            rows.append([name, *executor.submit(_measure_method, *case).result()])
        print(*rows[-1], file=sys.stderr)
    header = [
        "Mean AP",
        "Each class",
        "Training",
        "Peak memory",
        "A frame, one core",
        "640 x 480 a second, from 16 / 32 pixels",
    ]
    yield ResultTable("Detection", ["", *header], rows)


def _load_samples(source):
    return list(zip(*load_detection_dataset(source, "utf-8", ignore_progress).get_fit_arguments(), strict=True))


def _sample_ten_per_class(samples, seed):
    counts, selected = Counter(), []
    for index in np.random.default_rng(seed).permutation(len(samples)):
        if samples[index][2] and max((counts + Counter(samples[index][2])).values()) <= 10:
            counts.update(samples[index][2])
            selected.append(samples[index])
    return selected


def _measure_method(method, train, test):
    model, seconds = time_call(
        lambda: _DlibDetector(train) if method == "dlib" else eigenlens.Detector(method).fit(*zip(*train, strict=True))
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    images = [Image.open(path).convert("RGB") for path, _, _ in test]
    precisions = _compute_average_precisions(
        test, [[item.to_dict() for item in model.detect(image, 0)] for image in images]
    )
    frames, rates = [image.resize((640, 480)) for image in images[::8]], []
    for model.min_size in (32, 16):
        rates.insert(0, f"{1000 / measure_latency(model.detect, frames)[0]:.0f}")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    frame_latency = "" if method == "neural" else f"{measure_latency(model.detect, images[::2])[0]:.0f} ms"
    item = (
        ", ".join(f"{name} {average_precision:.0f}" for name, average_precision in precisions.items())
        if len(precisions) < 5
        else ""
    )
    return (
        f"{np.mean(list(precisions.values())):.1f}",
        item,
        f"{seconds:.0f} s",
        f"{peak:.2f} GB",
        frame_latency,
        " / ".join(rates),
    )


def _compute_average_precisions(test, detections):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    names = sorted({label for _, _, labels in test for label in labels if label})

    def make_coco_entry(image, label, box, **fields):
        width, height = box[2] - box[0], box[3] - box[1]
        return {
            "image_id": image,
            "category_id": names.index(label),
            "bbox": [*box[:2], width, height],
            "area": width * height,
            **fields,
        }

    true_objects = [
        (i, label, box)
        for i, (_, boxes, labels) in enumerate(test)
        for box, label in zip(boxes, labels, strict=True)
        if label
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": i} for i in range(len(test))],
            "categories": [{"id": i} for i in range(len(names))],
            "annotations": [
                make_coco_entry(*values, id=number, iscrowd=0) for number, values in enumerate(true_objects, 1)
            ],
        }
        coco.createIndex()
        results = [
            make_coco_entry(i, detection["label"], detection["box"], score=detection["confidence"])
            for i, values in enumerate(detections)
            for detection in values
        ]
        coco_eval = COCOeval(coco, coco.loadRes(results), "bbox")
        coco_eval.evaluate()
        coco_eval.accumulate()
    return dict(zip(names, 100 * coco_eval.eval["precision"][0, :, :, 0, -1].mean(axis=0), strict=True))


class _DlibDetector:
    min_size = 16

    def __init__(self, train):
        import dlib

        options = dlib.simple_object_detector_training_options()
        options.C, options.num_threads, options.detection_window_size = 5, os.cpu_count(), 40 * 40
        self._names, self._detectors = sorted({label for _, _, labels in train for label in labels if label}), []
        for name in self._names:
            boxes_by_path = {
                path: np.array([box for box, label in zip(boxes, labels, strict=True) if label == name])
                for path, boxes, labels in train
                if name in labels
            }
            sides = {path: boxes[:, 2:] - boxes[:, :2] for path, boxes in boxes_by_path.items()}
            aspect = np.median([width / height for box_sizes in sides.values() for width, height in box_sizes])
            for tolerance in (0.3, 0.2, 0.14, 0.1, 0.05):  # dlib rejects the set if any aspect ratio deviates
                usable_paths = [
                    path
                    for path, box_sizes in sides.items()
                    if (box_sizes.prod(axis=1) >= 24 * 24).all()
                    and (abs(np.log(box_sizes[:, 0] / box_sizes[:, 1] / aspect)) < tolerance).all()
                ]
                images = [np.array(Image.open(path).convert("RGB")) for path in usable_paths]
                boxes = [[dlib.rectangle(*map(round, box)) for box in boxes_by_path[path]] for path in usable_paths]
                with contextlib.suppress(RuntimeError):
                    self._detectors.append(dlib.train_simple_object_detector(images, boxes, options))
                    break
            assert len(self._detectors) == self._names.index(name) + 1

    def detect(self, image, min_confidence=None):
        import dlib

        from eigenlens.recognition.results import Detection

        detections = dlib.simple_object_detector.run_multiple(
            self._detectors, np.array(image), int(self.min_size < 32), -1
        )
        return [
            Detection(self._names[number], score, (box.left(), box.top(), box.right(), box.bottom()))
            for box, score, number in zip(*detections, strict=True)
        ]
