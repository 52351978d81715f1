import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from synthetic_images import build_exif, draw_sign, encode_image, make_scene, make_street_scene

from eigenlens import Detector, ModelError, Recognizer
from eigenlens.errors import InputError
from eigenlens.recognition.detection import proposer
from eigenlens.recognition.detection.boxes import compute_iou
from eigenlens.recognition.detection.channels import CHANNEL_COUNT
from eigenlens.recognition.detection.network import WINDOW_SIDE, NetworkTrainer


def match_ground_truth(detections, boxes, labels):
    """Return whether each true box has a detection of its class, with an IoU above 0.5."""
    ious = compute_iou(
        np.array(boxes, np.float32), np.array([detection.box for detection in detections]).reshape(-1, 4)
    )
    return ((ious > 0.5) & (np.array(labels)[:, None] == [detection.label for detection in detections])).any(axis=1)


def test_detects_and_classifies_objects_in_unseen_scenes(detector):
    scenes = [make_street_scene(seed) for seed in range(50, 65)]
    detections_by_scene = [detector.detect(image) for image, _, _ in scenes]
    assert (
        np.mean(
            [
                match_ground_truth(detections, *truth[1:])
                for detections, truth in zip(detections_by_scene, scenes, strict=True)
            ]
        )
        >= 0.93
    )
    assert sum(map(len, detections_by_scene)) <= 32
    assert all(
        detections == sorted(detections, key=lambda detection: -detection.confidence)
        for detections in detections_by_scene
    )
    assert sum(len(detector.detect(make_scene(seed))) for seed in range(8)) <= 1


@pytest.mark.parametrize("side", [16, 23, 90, 230])
def test_detects_object_of_any_size_at_image_corner(detector, side):
    image = make_scene(7, (320, 240))
    image.paste(sign_image := draw_sign("ring", side), (320 - side, 0), sign_image)
    assert match_ground_truth(detector.detect(image), [(320 - side, 0, 320, side)], ["ring"]).all()


def test_detects_many_objects_in_large_image(detector):
    image, boxes = make_scene(8, (1100, 800)), []
    for row, column in np.ndindex(8, 11):
        image.paste(sign_image := draw_sign("cross", 40), (column * 100 + 20, row * 100 + 30), sign_image)
        boxes.append((column * 100 + 20, row * 100 + 30, column * 100 + 60, row * 100 + 70))
    assert match_ground_truth(detector.detect(image), boxes, ["cross"] * 88).all()


def test_strip_size_does_not_change_boxes(detector, monkeypatch):
    image = make_scene(3, (300, 400))
    expected = detector.detect_arrays(image)
    monkeypatch.setattr(proposer, "_STRIP_PIXELS", 1)
    np.testing.assert_allclose(detector.detect_arrays(image).boxes, expected.boxes, atol=0.01)


@given(st.integers(1, 70), st.integers(1, 70))
def test_boxes_are_within_image_bounds(detector, width, height):
    for detection in detector.detect(draw_sign("cross", 70).resize((width, height)), 0):
        left, top, right, bottom = detection.box
        assert 0 <= left < right <= width and 0 <= top < bottom <= height and 0 <= detection.confidence <= 1


def test_boxes_follow_exif_orientation(detector):
    image, boxes, labels = make_street_scene(70)
    rotated = encode_image(image.transpose(Image.Transpose.ROTATE_90), quality=95, exif=build_exif(Orientation=6))
    assert match_ground_truth(detector.detect(rotated), boxes, labels).all()


@pytest.mark.slow
def test_loaded_and_pickled_detectors_match_across_threads(detector, trained, tmp_path):
    images = [make_street_scene(seed)[0] for seed in range(80, 84)]
    expected = [detector.detect(image, 0) for image in images]
    detector.save(tmp_path / "model")
    for restored in (Detector.load(tmp_path / "model"), pickle.loads(pickle.dumps(detector))):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(restored.detect, images, [0] * 4)) == expected
    with pytest.raises(ModelError, match="is a detector"):
        Recognizer.load(tmp_path / "model")
    (tmp_path / "cut").write_bytes((tmp_path / "model").read_bytes()[:-5000])
    with pytest.raises(ModelError, match="damaged"):
        Detector.load(tmp_path / "cut")
    trained.save(tmp_path / "model")
    with pytest.raises(ModelError, match="train --detect"):
        Detector.load(tmp_path / "model")


@pytest.mark.slow
def test_fits_single_image_without_background():
    detector = Detector().fit([draw_sign("cross", 40)], [[(0, 0, 40, 40)]], [[7]])
    assert [detection.label for detection in detector.detect(draw_sign("cross", 40))] == [7]


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    windows, boxes = (
        rng.uniform(0, 60, (40, WINDOW_SIDE, WINDOW_SIDE, CHANNEL_COUNT)).astype(np.float32),
        np.zeros((0, 4), np.float32),
    )
    trainer = NetworkTrainer(windows, rng)

    def compute_gradients():
        trainer._rng = np.random.default_rng(1)
        return trainer._compute_gradients(windows[:1], boxes)

    for parameter, gradient in zip(trainer._parameters, compute_gradients(), strict=True):
        index, losses = np.unravel_index(np.abs(gradient).argmax(), parameter.shape), []
        for step in (1e-3, -2e-3, 1e-3):
            parameter[index] += step
            losses.append(-np.log(1 - compute_gradients()[-1][0]))  # the last bias's gradient is the object probability
        assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(gradient[index], rel=0.05)


GRAY_IMAGE = np.zeros((40, 40), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([GRAY_IMAGE], [[]], [[]]), "not 0"),
        (([GRAY_IMAGE], [(0, 0, 9, 9)], ["a"]), "a list of boxes and a list"),
        (([GRAY_IMAGE], [[(0, 0, 9, 9)]], [["a", "b"]]), "1 boxes and 2 labels"),
        (([GRAY_IMAGE, GRAY_IMAGE], [[(0, 0, 9, 9)]], [["a"]]), "2 images and 1 lists"),
        (([GRAY_IMAGE], [[(50, 50, 60, 60)]], [["a"]]), "image 0: the box"),
        (([GRAY_IMAGE], [[(0, 0, 9, np.nan)]], [["a"]]), "four numbers"),
        (([GRAY_IMAGE], [[(0, 0, 9, 9)] * 2], [["a", 1]]), "all text or all numbers"),
    ],
)
def test_invalid_fit_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        Detector().fit(*arguments)
