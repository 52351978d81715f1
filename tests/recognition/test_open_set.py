import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from synthetic_images import SAMPLE_NAMES, encode_image, load_sample, make_scene

from eigenlens import ModelError, Recognizer
from eigenlens.errors import InputError
from eigenlens.features.inference import weights


def draw_speed_limit_sign(number, seed):
    """Return a speed limit sign. The classes differ in one digit."""
    rng = np.random.default_rng([number, seed])
    draw = ImageDraw.Draw(image := make_scene(seed + number, (64, 64)))
    center = tuple(rng.uniform(29, 35, 2))
    draw.circle(center, rng.uniform(25, 29), "white", "red", 6)
    draw.text(center, str(number), "black", ImageFont.load_default(rng.uniform(22, 27)), "mm")
    return image


@pytest.mark.slow
def test_similar_classes_have_low_false_reject_rate():
    speeds = [30, 50, 60, 80, 90, 20]
    recognizer = Recognizer().fit(
        [draw_speed_limit_sign(speed, seed) for speed in speeds for seed in range(15)], np.repeat(speeds, 15)
    )
    results = [
        (speed, recognizer.recognize(draw_speed_limit_sign(speed, seed)))
        for speed in speeds
        for seed in range(100, 110)
    ]
    correct_results = [result for number, result in results if result.candidates[0].label == number]
    assert len(correct_results) >= 50 and np.mean([result.unknown for result in correct_results]) <= 0.12
    assert all(recognizer.recognize(load_sample(name)).unknown for name in SAMPLE_NAMES)
    default_threshold = recognizer.threshold_
    assert recognizer.set_params(false_accept_rate=0.005).threshold_ > default_threshold


@pytest.mark.slow
def test_eigenfaces_reject_unknown_classes_similar_to_known_ones():
    speeds = [30, 50, 60, 80, 90, 20]
    recognizer = Recognizer("pixels").fit(
        [draw_speed_limit_sign(speed, seed) for speed in speeds for seed in range(15)], np.repeat(speeds, 15)
    )
    assert (
        np.mean(
            [
                recognizer.recognize(draw_speed_limit_sign(speed, seed)).unknown
                for speed in (40, 70)
                for seed in range(25)
            ]
        )
        >= 0.9
    )


@given(st.floats(0, 1), st.integers(0, 12), st.floats(0, 1))
def test_label_confidence_and_threshold_agree(trained, view, blend_weight, other_subject, rate):
    recognizer = Recognizer(false_accept_rate=rate)
    recognizer._fitted = trained._fitted
    result = recognizer.recognize(
        (view(1, 9) * blend_weight + view(other_subject, 8) * (1 - blend_weight)).astype(np.uint8)
    )
    assert result.unknown == (result.label is None) == (result.similarity <= result.threshold)
    assert result.confidence <= 0.5001 if result.unknown else result.confidence >= 0.4999
    assert result.threshold >= recognizer.threshold_ - 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("features", ["visual", "pixels"])
@pytest.mark.parametrize("with_strangers", [False, True])
def test_single_class_model_rejects_unknown_subjects(views, features, with_strangers, tmp_path):
    strangers = views(range(50, 80), [0])[0] if with_strangers else ()
    Recognizer(features).fit(*views([3], range(8)), strangers=strangers).save(tmp_path / "model")
    recognizer = Recognizer.load(tmp_path / "model")
    assert (recognizer.classes_.tolist(), recognizer.n_examples_) == (["s3"], 8)
    assert sum(recognizer.recognize(image).label == "s3" for image in views([3], range(10, 20))[0]) >= 5
    results = [recognizer.recognize(image, k=20) for image in views(range(100, 120), [0])[0]]
    assert sum(result.unknown for result in results) >= 19
    assert [example.label for example in results[0].evidence] == ["s3"] * 8


def test_model_saved_without_examples_contains_no_images(trained, view, tmp_path, views):
    trained.save(tmp_path / "model", examples=False)
    members = zipfile.ZipFile(tmp_path / "model").namelist()
    assert not {"pixels.npy", "vectors.npy", "axes.npy", "embeddings.npy"} & set(members)
    restored = Recognizer.load(tmp_path / "model")
    for image in (view(2, 9), view(70, 0)):
        assert restored.recognize(image).to_dict() == trained.recognize(image).to_dict() | {"evidence": []}
    assert restored.verify(view(60, 0), view(60, 1)) == trained.verify(view(60, 0), view(60, 1))
    with pytest.raises(ModelError, match="holds no examples"):
        restored.add([view(9, 0)], ["s9"])
    with pytest.raises(InputError, match="classify by their examples"):
        Recognizer("pixels").fit(*views(range(2), [0])).save(tmp_path / "other", examples=False)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(640, 480), (360, 640)])
@pytest.mark.parametrize("share", [1, 0.7])
def test_recognizes_subject_in_frame_of_different_aspect_ratio(trained, view, size, share):
    def make_frame(subject):
        frame, side = make_scene(500 + subject, size), round(min(size) * share)
        frame.paste(
            Image.fromarray(view(subject, 11)).resize((side, side)), tuple((length - side) // 2 for length in size)
        )
        return frame

    assert [trained.recognize(np.asarray(make_frame(subject))).label for subject in range(8)] == [
        f"s{subject}" for subject in range(8)
    ]
    assert trained.predict([io.BytesIO(encode_image(make_frame(subject))) for subject in range(8)]).tolist() == [
        f"s{subject}" for subject in range(8)
    ]
    assert all(trained.recognize(make_frame(subject)).unknown for subject in range(40, 48))


@pytest.mark.slow
def test_train_reports_held_out_accuracy(cli, save_views, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "is_cached", lambda *_: False)
    directory = save_views(tmp_path / "good", range(3), range(4))
    strangers = save_views(tmp_path / "strangers", range(20, 30), [0])
    arguments = "-o", tmp_path / "m", "--force"
    [report] = cli("train", directory, *arguments, "--strangers", strangers, "--no-examples", "--json").objects
    assert (report["images"], report["held_out"]["accuracy"], report["held_out"]["poor"]) == (12, 1, False)
    assert Recognizer.load(tmp_path / "m").n_examples_ == 0
    for number in range(24):
        (class_directory := tmp_path / "meaningless" / "abcd"[number % 4]).mkdir(parents=True, exist_ok=True)
        make_scene(number).save(class_directory / f"{number}.png")
    output = cli("train", tmp_path / "meaningless", *arguments).stdout
    assert "This model is poor. Try --features neural" in output
    assert "Weak classes: " in output
