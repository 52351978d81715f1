from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from eigenlens.recognition.datasets.detection import load_detection_dataset
from eigenlens.recognition.detection.boxes import DetectionArrays
from eigenlens.recognition.detection.evaluation import evaluate_detector
from eigenlens.recognition.detection.training_set import CROWD_CLASS_ID, TrainingScene, TrainingSet
from eigenlens.results import ignore_progress

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


@pytest.mark.parametrize(
    ("flag", "other_boxes", "expected_precision"),
    [
        ("difficult", [], 1),
        ("difficult", [(100, 0, 180, 80)] * 2, 1),
        ("difficult", [(110, 10, 130, 30)], 0.5),
        ("iscrowd", [(110, 10, 130, 30)], 1),
    ],
)
def test_ignored_object_is_neither_missed_nor_a_false_positive(tmp_path, flag, other_boxes, expected_precision):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.png")
    (tmp_path / "boxes.csv").write_text(
        f"file,label,left,top,right,bottom,{flag}\na.png,cat,20,10,60,50,0\na.png,cat,100,0,180,80,1"
    )
    boxes = np.array([*other_boxes, (20, 10, 60, 50)], np.float32)
    detections = DetectionArrays(boxes, np.zeros(len(boxes), np.intp), np.linspace(0.9, 0.8, len(boxes)))
    detector = SimpleNamespace(classes_=np.array(["cat"]), min_confidence=0.3, detect_arrays=lambda _: detections)
    report = evaluate_detector(detector, load_detection_dataset(tmp_path, "utf-8", ignore_progress), ignore_progress)
    [row] = report["classes"]
    assert (row["boxes"], row["recall"], row["precision"], row["ap"]) == (1, 1, expected_precision, expected_precision)


def make_scene(image_index, crowd_box):
    """Return a blue scene with a red crowd, and a green object inside the crowd."""
    image, object_box = Image.new("RGB", (200, 100), BLUE), (30, 30, 50, 50)
    image.paste(RED, crowd_box)
    image.paste(GREEN, object_box)
    boxes = np.array([crowd_box, object_box], np.float32)
    return TrainingScene(image, boxes, np.array([CROWD_CLASS_ID, 0]), image_index)


def test_crowd_pixels_are_not_available_as_negatives():
    scenes = [make_scene(0, (20, 10, 120, 90)), make_scene(1, (0, 0, 200, 100))]
    training_set = TrainingSet.from_scenes(scenes, [scene.class_ids for scene in scenes])
    [scene] = training_set.scenes
    pixel_counts = {color: count for count, color in scene.image.getcolors()}
    assert [pixel_counts.get(color, 0) for color in (RED, GREEN, BLUE)] == [0, 20 * 20, 200 * 100 - 100 * 80]
    assert (len(training_set.instances), scenes[0].image.getpixel((20, 10))) == (2, RED)
