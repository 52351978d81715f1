"""What release 0.2.0 stored opens whole, and its example scripts run. Only the public API is used.

`make_fixtures_0_2_0.py`, run by that release, wrote the files and recorded the answers.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import huggingface_hub.constants
import numpy as np
import pytest
from synthetic_images import make_scene, make_street_scene, save_scenes

import eigenlens

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).parent / "0.2.0"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())
MANUAL = json.loads((RELEASE / "manual.json").read_text())
IMAGE_SIZE = (160, 120)


@pytest.fixture(params=ANSWERS["libraries"])
def released(request, tmp_path, monkeypatch):
    """The directory of an unpacked library, and its recorded answers. The `neural` model is in the hub cache."""
    for name in (request.param, "photos", "hub"):
        shutil.unpack_archive(RELEASE / f"{name}.zip", tmp_path / name)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / request.param, ANSWERS["libraries"][request.param]


def assert_contains(actual, expected):
    """Compare with recorded JSON. Later releases may add fields to any object."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_element, expected_element in zip(actual, expected, strict=True):
            assert_contains(actual_element, expected_element)
    else:
        assert actual == (pytest.approx(expected, rel=1e-3, abs=1e-3) if isinstance(expected, float) else expected)


def run_program(program, directory, *arguments):
    result = subprocess.run([sys.executable, "-c", program, *arguments], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_library_gives_the_recorded_answers(released):
    library_directory, answers = released
    for _ in range(2):  # the first open upgrades
        with eigenlens.open(library_directory) as library:
            assert_contains(library.status().to_dict() | {"library": None}, answers["status"])
            details = [library.details(image_id).to_dict() for image_id in sorted(library.sample_ids(99))]
            assert_contains(details, answers["details"])
            assert (library.tags(), library.months()) == (answers["tags"], answers["months"])
            assert [sorted(image.id for image in pair) for pair in library.marked_different()] == answers["marks"]
            assert [match.id for match in library.search_id(library.id_of("/photos/3.jpg"))] == answers["ranking"]
            assert library.search(make_scene(4, IMAGE_SIZE))[0].path == "/photos/4.jpg"
            assert library.search(make_scene(10, IMAGE_SIZE))[0].key == "gate/0"
            assert [match.path for match in library.search(make_scene(0), tags=["héron"])] == ["/photos/3.jpg"]
            assert library.check().problems == ()


def test_library_accepts_changes_and_its_tidy_journal_is_undone(released, tmp_path):
    library_directory, answers = released
    [move] = answers["moves"]
    photos = tmp_path / "photos"
    restored_path = photos / Path(move["from"]).relative_to("/photos")
    with eigenlens.open(library_directory) as library:
        library.relocate("/photos", photos)
        assert [undone["to"] for undone in library.undo_tidy().moves] == [str(restored_path)]
        [new_path] = save_scenes(photos, [20], IMAGE_SIZE)
        assert library.index().removed == 0
        assert library.search(make_scene(20, IMAGE_SIZE))[0].path == str(new_path)
        [group] = library.duplicates()  # the marked pair stays apart
        assert {group.keep, *group.copies} == {str(photos / "2.jpg"), str(photos / "backup" / "2 copy.jpg")}
        assert {"bird", "héron"} <= set(library.details(library.id_of(photos / "3.jpg")).tags)
        assert library.remove(["gate/0", 7]) == 2
        assert library.search(make_scene(11, IMAGE_SIZE))[0].key == "gate/1"


@pytest.mark.parametrize("features", ANSWERS["recognizers"])
def test_recognizer_gives_the_recorded_answer_and_accepts_examples(features, tmp_path):
    path = shutil.copy(RELEASE / f"{features}.model", tmp_path)
    for _ in range(2):  # as released, then saved again under the same name
        recognizer = eigenlens.Recognizer.load(path)
        assert (recognizer.features, recognizer.false_accept_rate, recognizer.n_examples_) == (features, 0.1, 4)
        assert_contains(recognizer.recognize(make_scene(1)).to_dict(), ANSWERS["recognizers"][features])
        recognizer.save(path)
    assert recognizer.add([make_scene(7)], ["kiln"]).predict([make_scene(7), make_scene(1)]).tolist() == [
        "kiln",
        "mill",
    ]


def test_detector_gives_the_recorded_answer(tmp_path):
    path = shutil.copy(RELEASE / "detector.model", tmp_path)
    assert len(ANSWERS["detector"]) == 2
    for _ in range(2):  # as released, then saved again under the same name
        detector = eigenlens.Detector.load(path)
        assert_contains(
            [detection.to_dict() for detection in detector.detect(make_street_scene(50)[0])], ANSWERS["detector"]
        )
        detector.save(path)


def test_manual_scripts_run_unchanged(tmp_path):
    for seed, label in enumerate(["heron", "mill"]):
        (tmp_path / "train" / label).mkdir(parents=True)
        for shift in (0, 6):
            make_scene(seed).crop((shift, shift, 300, 220)).save(tmp_path / "train" / label / f"{shift}.png")
    frame = make_scene(9, (640, 480))
    frame.paste(make_scene(1), (160, 120))
    video = cv2.VideoWriter(str(tmp_path / "video.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 1, frame.size)
    video.write(np.asarray(frame)[..., ::-1].copy())
    video.release()
    scripts = MANUAL["scripts"]
    assert "accuracy 100.0%" in run_program(scripts["signs.py"], tmp_path, "train", "train")
    assert "mill, most like mill/0.png" in run_program(scripts["faces.py"], tmp_path, "train", "train/mill/0.png")
    assert run_program(scripts["frames.py"], tmp_path, "signs.model", "video.avi").startswith("mill ")
