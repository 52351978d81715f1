import copy
import io
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from sklearn.base import clone
from sklearn.decomposition import PCA as ReferencePCA  # noqa: N811
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from synthetic_images import encode_image, make_scene

from eigenlens import PCA, Embedder, ImageError, ModelError, Recognizer
from eigenlens.errors import InputError


def draw_lamp(color, seed):
    """Return a noisy image of a disk of `color`, slightly off center."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (48, 48), (30, 30, 30))
    ImageDraw.Draw(image).circle(tuple(rng.uniform(20, 28, 2)), rng.uniform(9, 13), color)
    return (np.asarray(image) * rng.uniform(0.7, 1) + rng.normal(0, 4, (48, 48, 3))).clip(0, 255).astype(np.uint8)


def test_predict_classifies_unseen_views(trained, views):
    images, labels = views(range(8), range(10, 14))
    assert trained.predict(images).tolist() == labels
    probabilities = trained.predict_proba(images)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert trained.classes_[probabilities.argmax(axis=1)].tolist() == labels
    assert trained.predict([]).shape == (0,)


def test_recognize_returns_candidates_and_evidence(trained, view):
    result = trained.recognize(view(2, 1), k=4)
    assert (result.label, result.unknown) == ("s2", False)
    confidences = [candidate.confidence for candidate in result.candidates]
    assert confidences == sorted(confidences, reverse=True)
    assert 0.9 < result.confidence == confidences[0] <= sum(confidences) <= 1.0001
    assert [example.label for example in result.evidence] == ["s2"] * 4
    np.testing.assert_array_equal(result.evidence[0].thumbnail, Image.fromarray(view(2, 1)).resize((64, 64)))
    serialized = json.loads(json.dumps(result.to_dict(thumbnails=True), allow_nan=False))
    assert serialized["evidence"][0]["thumbnail"].startswith("data:image/png;base64,")


@pytest.mark.slow
def test_recognize_rejects_unknown_classes_but_predict_does_not(trained, views):
    unknown_images, _ = views(range(100, 140), [0])
    results = [trained.recognize(image) for image in unknown_images]
    assert sum(not result.unknown for result in results) <= 2
    assert all(result.label is None for result in results if result.unknown)
    assert np.median([result.confidence for result in results]) < 0.5
    assert set(trained.predict(unknown_images)) <= set(trained.classes_)
    known_images, labels = views(range(8), range(10, 14))
    assert np.mean([trained.recognize(image).label for image in known_images] == np.array(labels)) >= 0.9


@pytest.mark.slow
def test_false_accept_rate_is_calibrated_by_negatives(views):
    recognizer = Recognizer().fit(*views(range(20), range(2)), strangers=views(range(300, 450), [0])[0])
    unknown_images, _ = views(range(100, 250), [0])
    scores = np.array([recognizer.recognize(image).similarity for image in unknown_images])
    for rate in (0.02, 0.2, 0.5):
        recognizer.false_accept_rate = rate
        assert rate / 3 - 0.01 <= np.mean(scores > recognizer.threshold_) <= rate * 1.3 + 0.02


@given(st.floats(0, 1), st.floats(0, 1))
def test_threshold_is_monotonic_in_false_accept_rate(trained, rate_a, rate_b):
    strict, lenient = (copy.copy(trained).set_params(false_accept_rate=rate) for rate in sorted((rate_a, rate_b)))
    assert strict.threshold_ >= lenient.threshold_


@pytest.mark.slow
def test_verify_handles_trained_and_untrained_subjects(trained, view):
    assert trained.verify(view(1, 20), view(1, 21)).labels == ("s1", "s1")
    assert trained.verify(view(1, 20), view(1, 21))
    assert not trained.verify(view(1, 20), view(2, 20))
    assert sum(trained.verify(view(subject, 0), view(subject, 1)).same for subject in range(50, 70)) >= 15
    assert not any(trained.verify(view(subject, 0), view(subject + 1, 0)) for subject in range(50, 70))


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 6])
def test_fits_one_example_per_class(views, view, class_count):
    recognizer = Recognizer().fit(*views(range(class_count), [0]))
    assert recognizer.score(*views(range(class_count), range(1, 6))) == 1
    assert recognizer.recognize(view(1, 0)).label == "s1"
    assert sum(recognizer.recognize(view(subject, 0)).unknown for subject in range(30, 50)) >= 19


@pytest.mark.slow
@pytest.mark.parametrize("examples_per_class", [1, 5])
def test_separates_classes_that_differ_only_in_color(examples_per_class):
    colors = {"red": (255, 0, 0), "green": (0, 130, 0)}  # equal luminance
    labels = list(colors) * examples_per_class
    recognizer = Recognizer().fit([draw_lamp(colors[name], seed) for seed, name in enumerate(labels)], labels)
    for name, color in colors.items():
        lamps = [draw_lamp(color, seed) for seed in range(20, 40)]
        assert recognizer.predict(lamps).tolist() == [name] * 20
        assert sum(recognizer.recognize(image).label == name for image in lamps) >= 16
    assert recognizer.recognize(draw_lamp((40, 40, 255), 0)).unknown
    assert not recognizer.verify(draw_lamp(colors["red"], 50), draw_lamp(colors["green"], 50))


def test_separates_colors_of_small_regions():
    def draw_traffic_light(color, seed):
        x, y = np.random.default_rng(seed).uniform(29, 35, 2)
        draw = ImageDraw.Draw(image := Image.new("RGB", (64, 64), (120, 170, 235)))
        draw.rectangle((x - 14, y - 26, x + 14, y + 26), (25, 25, 25))
        draw.circle((x, y), 8, color)
        return image

    labels = ["red", "green"] * 12
    lights = [draw_traffic_light(color, seed) for seed, color in enumerate(labels)]
    assert Recognizer().fit(lights[:2], labels[:2]).score(lights[2:], labels[2:]) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("colors", [("red", "green"), ("black", "white")])
def test_separates_uniform_images(colors):
    images = [Image.new("RGB", (20, 30), color) for color in colors]
    recognizer = Recognizer().fit(images, colors)
    assert [recognizer.recognize(image).label for image in images] == list(colors)


@pytest.mark.parametrize("features", ["visual", "pixels"])
def test_identical_examples_give_finite_scores(features):
    blank = np.zeros((8, 8), np.uint8)
    result = Recognizer(features).fit([blank] * 4, [0, 0, 1, 1]).recognize(blank)
    assert result.confidence <= 0.51
    json.dumps(result.to_dict(), allow_nan=False)


def test_classifies_images_with_hard_shadows(trained, views):
    images, labels = views(range(8), [10])
    shadow = np.where(np.arange(80) < 45, 0.1, 1)[None, :, None]
    assert trained.score([(image * shadow).astype(np.uint8) for image in images], labels) == 1


@pytest.mark.slow
def test_classifies_minority_class(views):
    recognizer = Recognizer().fit(*views(range(3), range(30))).add(*views([3], [0]))
    assert recognizer.score(*views([3], range(1, 9))) == 1


@pytest.mark.slow
def test_add_equals_fit_on_all_examples(views, view, tmp_path):
    (initial_images, initial_labels), (added_images, added_labels) = views([1, 2], range(2)), views([0, 2], range(2, 4))
    Recognizer().fit(initial_images, initial_labels).save(tmp_path / "model")
    extended = Recognizer.load(tmp_path / "model").add(added_images, added_labels)
    refitted = Recognizer().fit(initial_images + added_images, initial_labels + added_labels)
    assert extended.recognize(view(0, 9)) == refitted.recognize(view(0, 9))
    assert (extended.classes_.tolist(), extended.n_examples_) == (["s0", "s1", "s2"], 8)


def test_failed_fit_or_add_leaves_recognizer_unchanged(trained, view):
    recognizer = copy.copy(trained)
    for method in (recognizer.add, recognizer.fit):
        with pytest.raises(ImageError, match=r"missing\.png"):
            method([view(0, 0), "missing.png"], ["a", "b"])
    assert recognizer.n_examples_ == 32


def test_accepts_all_image_types_and_boxes(trained, view, tmp_path):
    array = view(5, 11)
    image = Image.fromarray(array)
    image.save(tmp_path / "a.png")
    data = encode_image(image, "PNG")
    image_inputs = [array, array / 255, image, data, io.BytesIO(data), tmp_path / "a.png", str(tmp_path / "a.png")]
    assert len({trained.recognize(image_input).similarity for image_input in image_inputs}) == 1
    assert set(trained.predict([image.convert("L"), image.resize((500, 300)), image.resize((32, 32))])) == {"s5"}
    frame = make_scene(77, (400, 300))
    frame.paste(image, (200, 100))
    assert trained.recognize(frame).unknown
    assert trained.recognize(frame, (200, 100, 280, 180)) == trained.recognize(array)
    assert trained.predict([frame, view(1, 9)], boxes=[(200, 100, 280, 180), None]).tolist() == ["s5", "s1"]
    assert trained.predict(np.stack([array, view(1, 9)])).tolist() == ["s5", "s1"]


def test_pixels_features_match_reference_eigenfaces():
    rng = np.random.default_rng(0)
    train_images, test_images = rng.integers(0, 256, (2, 20, 64, 64), np.uint8)
    labels = np.arange(20) % 7
    reference = make_pipeline(ReferencePCA(19), KNeighborsClassifier(1)).fit(train_images.reshape(20, -1), labels)
    predicted = Recognizer("pixels").fit(train_images, labels).predict(test_images)
    np.testing.assert_array_equal(predicted, reference.predict(test_images.reshape(20, -1)))


@pytest.mark.slow
def test_eigenfaces_reject_unknown_classes_by_reconstruction_error(views):
    recognizer = Recognizer("pixels").fit(*views(range(20), range(3)))
    assert sum(not recognizer.recognize(image).unknown for image in views(range(100, 150), [0])[0]) <= 5


def test_results_match_across_threads_and_pickling(trained, views):
    images, _ = views(range(8), [12])
    expected = [trained.recognize(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trained.recognize, images)) == expected
    assert pickle.loads(pickle.dumps(trained)).recognize(images[0]) == expected[0]


@pytest.mark.slow
def test_embedder_returns_discriminative_unit_vectors(views):
    images, _ = views(range(6), range(3))
    embedder = Embedder(10)
    vectors = embedder.fit_transform(iter(images))
    assert (vectors.shape, vectors.dtype) == ((18, 10), np.float32)
    np.testing.assert_allclose(embedder.transform(images), vectors, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    nearest = (embedder.transform(views(range(6), [9])[0]) @ vectors.T).argmax(axis=1)
    assert (nearest // 3).tolist() == list(range(6))
    assert embedder.transform([]).shape == (0, 10)
    assert Embedder().fit(images).n_components_ == 17


@pytest.mark.slow
def test_estimators_work_with_scikit_learn(views):
    images, labels = views(range(4), range(4))
    assert clone(Recognizer(false_accept_rate=0.1)).get_params()["false_accept_rate"] == 0.1
    for model in (Recognizer(), make_pipeline(Embedder(), PCA(5), LogisticRegression())):
        assert cross_val_score(model, images, labels, cv=2, error_score="raise").tolist() == [1, 1]


@pytest.mark.slow
def test_fit_imports_no_heavy_dependencies():
    script = (
        "import sys, numpy, eigenlens; eigenlens.Recognizer().fit(numpy.eye(128).reshape(2, 64, 128), [0, 1]);"
        "print(sorted({'sklearn', 'scipy', 'faiss', 'sqlalchemy', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


BLACK_IMAGE = np.zeros((8, 8), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Recognizer().fit([], [], strangers=[BLACK_IMAGE]), "no labeled examples"),
        (lambda: Recognizer().fit([BLACK_IMAGE], ["a", "b"]), "1 images and 2 labels"),
        (lambda: Recognizer().fit([BLACK_IMAGE, BLACK_IMAGE], ["a", 1]), "all text or all numbers"),
        (lambda: Recognizer().fit([BLACK_IMAGE, BLACK_IMAGE], ["a", None]), "not None"),
        (lambda: Recognizer().fit([BLACK_IMAGE, BLACK_IMAGE], [1.0, np.nan]), "not nan"),
        (lambda: Recognizer().fit([BLACK_IMAGE, BLACK_IMAGE], "ab"), "list of labels"),
        (lambda: Recognizer().fit([BLACK_IMAGE, BLACK_IMAGE], [0, 1], boxes=[None]), "2 images and 1 boxes"),
        (lambda: Recognizer().fit(["unread.png"] * 2001, range(2001)), "past the limit"),
        (lambda: Recognizer("hog").fit([BLACK_IMAGE, BLACK_IMAGE], [0, 1]), "features is one of"),
        (lambda: Recognizer(model="some/model").fit([BLACK_IMAGE, BLACK_IMAGE], [0, 1]), "only used by neural"),
        (lambda: Recognizer(false_accept_rate=5).fit([BLACK_IMAGE, BLACK_IMAGE], [0, 1]), "number from 0 to 1"),
        (lambda: Embedder().fit("photos"), "list of images"),
        (lambda: Embedder().fit(np.zeros((8, 8, 3))), "list of images"),
        (lambda: Embedder().fit([BLACK_IMAGE]), "at least two images"),
        (lambda: Embedder(0).fit([BLACK_IMAGE, BLACK_IMAGE]), "count of 1 or more"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_unfitted_estimators_raise_model_error():
    for method in (Recognizer().predict, Embedder().transform):
        with pytest.raises(ModelError, match="not fitted"):
            method([BLACK_IMAGE])
