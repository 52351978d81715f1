"""`Recognizer` against eigenfaces and HOG + LDA, on the `faces`, `lighting` and `signs` datasets.

Every method is trained on a dataset's train split and scored on its test split, with the same parameters throughout.
Eigenfaces are scikit-learn's PCA of 64 x 64 gray pixels to 128 components, then the nearest neighbor. HOG + LDA is
scikit-image's HOG (9 orientations, 8-pixel cells, 2 x 2 blocks) of the same pixels, then LDA with a shrinkage of 0.1.
Training is timed from the files, in a new process whose peak memory is reported. Latency is that of one warm call on
a 64 x 64 RGB array; for eigenlens that is `recognize`, including its evidence and its open-set threshold.

For the open-set test, the 40 subjects are split into four groups of ten, and each group in turn is excluded from
training. All ten images of each excluded subject are queried. eigenlens uses its calibrated threshold. The baselines
have none, so each gets the oracle threshold on nearest-example distance that accepts 5% of these impostors.

The default-threshold table uses `recognize`. Unrelated images are every ninth of `photos`, excluding faces and stop
signs. Frames are 640 x 480, with a test face pasted at the center of one of those photos.
"""

import resource
import sys
from collections.abc import Iterator

import numpy as np
from loky import ProcessPoolExecutor
from PIL import Image

import eigenlens

from .harness import BenchmarkSetup, ResultTable, list_images, measure_latency, time_call

SETS = ("faces", "lighting", "signs")
METHODS = ("eigenlens", 'eigenlens, features="pixels"', "Eigenfaces (scikit-learn)", "HOG + LDA")


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    """Yield the accuracy, open-set and framing tables for the datasets of `setup`."""
    rows = []
    for method in METHODS:
        results = []
        for name in SETS:
            with ProcessPoolExecutor(1) as executor:
                results.append(executor.submit(_measure_method, method, setup.data / name).result())
        _, seconds, peak, (median, p95) = results[-1]
        accuracies = [f"{result[0]:.1%}" for result in results]
        rows.append([method, *accuracies, f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB", f"{median:.2f} / {p95:.2f} ms"])
    yield ResultTable(
        "Recognition", ["Method", *SETS, "Training on signs", "Peak memory", "One array, p50 / p95"], rows
    )
    yield _measure_open_set(setup)
    yield _measure_default_threshold(setup)
    yield _measure_frames(setup)


def _get_labels(paths):
    return np.array([path.parent.name for path in paths])


def _load_gray_images(images):
    opened = (Image.fromarray(image) if isinstance(image, np.ndarray) else Image.open(image) for image in images)
    return np.array([image.convert("L").resize((64, 64), Image.Resampling.BICUBIC) for image in opened]) / 255


def _create_model(method):
    if method.startswith("eigenlens"):
        return eigenlens.Recognizer("pixels" if "pixels" in method else "visual")
    from skimage.feature import hog
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    if method.startswith("HOG"):
        hogs = FunctionTransformer(
            lambda images: np.array(
                [hog(gray_image, cells_per_block=(2, 2)) for gray_image in _load_gray_images(images)]
            )
        )
        return make_pipeline(hogs, LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1))
    pixels = FunctionTransformer(lambda images: _load_gray_images(images).reshape(len(images), -1))
    return make_pipeline(pixels, PCA(128, random_state=0), KNeighborsClassifier(1))


def _fit_model(model, paths):
    if "pca" in getattr(model, "named_steps", ()):
        model.set_params(pca__n_components=min(128, len(paths) - 1))
    return model.fit(paths, _get_labels(paths))


def _measure_method(method, directory):
    train, test = list_images(directory / "train"), list_images(directory / "test")
    model = _create_model(method)
    _, seconds = time_call(lambda: _fit_model(model, train))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    arrays = [np.asarray(Image.open(path).convert("RGB").resize((64, 64))) for path in test[:200]]
    predict_image = getattr(model, "recognize", lambda array: model.predict([array]))
    predict_image(arrays[0])
    return model.score(test, _get_labels(test)), seconds, peak, measure_latency(predict_image, arrays)


def _measure_open_set(setup):
    train, test = (np.array(list_images(setup.data / "faces" / split)) for split in ("train", "test"))
    groups = np.random.default_rng(setup.seed).permutation(np.unique(_get_labels(train))).reshape(4, -1)
    rows = []
    for method in METHODS:
        rates = []
        for group in groups:
            examples, known = (paths[~np.isin(_get_labels(paths), group)].tolist() for paths in (train, test))
            strangers = [path for path in (*train, *test) if path.parent.name in group]
            model = _fit_model(_create_model(method), examples)
            accepted = _compute_acceptance(model, examples, known, strangers)
            is_identified = accepted[: len(known)] & (model.predict(known) == _get_labels(known))
            rates.append((is_identified.mean(), accepted[len(known) :].mean()))
        rows.append(
            [
                method,
                *(
                    f"{split_rates.mean():.1%} ({split_rates.min():.1%} to {split_rates.max():.1%})"
                    for split_rates in np.array(rates).T
                ),
            ]
        )
    header = ["Method", "Known faces named", "Strangers accepted"]
    return ResultTable("Faces with 10 of 40 people left out: mean and range of four splits", header, rows)


def _compute_acceptance(model, examples, known, strangers):
    if hasattr(model, "recognize"):
        return np.array([not model.recognize(path).unknown for path in known + strangers])
    from sklearn.metrics import pairwise_distances

    is_lda = hasattr(model[-1], "transform")
    embed = (model if is_lda else model[:-1]).transform
    metric = "cosine" if is_lda else "euclidean"
    distances = pairwise_distances(embed(known + strangers), embed(examples), metric=metric).min(axis=1)
    return distances < np.quantile(distances[len(known) :], 0.05)


def _list_unrelated_images(setup):
    photos = list_images(setup.data / "photos")
    return [path for path in photos if not path.parent.name.lower().startswith(("faces", "stop"))][4::9]


def _recognize_images(model, paths, images=None):
    """Return, for each image, whether it passes the threshold and whether its top class is correct."""
    results = list(map(model.recognize, images or paths))
    is_correct = np.array([result.candidates[0].label for result in results]) == _get_labels(paths)
    return np.array([not result.unknown for result in results]), is_correct


def _measure_default_threshold(setup):
    rng, unrelated = np.random.default_rng(setup.seed), _list_unrelated_images(setup)
    signs, faces = (
        [np.array(list_images(setup.data / name / split)) for split in ("train", "test")] for name in ("signs", "faces")
    )
    class_labels = np.unique(_get_labels(signs[0]))
    held_out_labels = rng.permutation(class_labels)[:8]

    def sample_per_class(choose):
        return np.concatenate([choose(signs[0][_get_labels(signs[0]) == label]) for label in class_labels])

    cases = {
        "signs": (*signs, ()),
        "signs, 8 classes left out": (*signs, held_out_labels),
        "signs, five at random": (
            sample_per_class(lambda paths: np.sort(rng.choice(paths, 5, replace=False))),
            signs[1],
            held_out_labels,
        ),
        "signs, five of two tracks": (sample_per_class(lambda paths: paths[2:7]), signs[1], held_out_labels),
        "faces, s31-s40 left out": (*faces, [f"s{number}" for number in range(31, 41)]),
        "faces, s1 alone": (*faces, [f"s{number}" for number in range(2, 41)]),
    }
    rows = []
    for name, (train, test, excluded_labels) in cases.items():
        model = _fit_model(eigenlens.Recognizer(), train[~np.isin(_get_labels(train), excluded_labels)].tolist())
        is_accepted, is_correct = _recognize_images(model, test[~np.isin(_get_labels(test), excluded_labels)].tolist())
        candidate_paths = np.concatenate([train, test]) if name.startswith("faces") else test
        strangers = candidate_paths[np.isin(_get_labels(candidate_paths), excluded_labels)].tolist()
        accepted = [
            f"{_recognize_images(model, paths)[0].mean():.1%}" if paths else "" for paths in (strangers, unrelated)
        ]
        rates = is_correct.mean(), is_accepted.mean(), is_correct[is_accepted].mean(), is_accepted[is_correct].mean()
        rows.append([name, *(f"{rate:.1%}" for rate in rates), *accepted])
    header = [
        "Ranked first",
        "Named",
        "...rightly",
        "Named, of those first",
        "Left-out classes named",
        "Unrelated named",
    ]
    return ResultTable("`recognize` at its defaults", ["Trained on", *header], rows)


def _measure_frames(setup):
    train, test = (list_images(setup.data / "faces" / split) for split in ("train", "test"))
    excluded_labels, backgrounds = [f"s{number}" for number in range(31, 41)], _list_unrelated_images(setup)
    model = _fit_model(eigenlens.Recognizer(), [path for path in train if path.parent.name not in excluded_labels])
    known, rows = ~np.isin(_get_labels(test), excluded_labels), []
    for name, height in {"Its height": 480, "Three quarters of its height": 360, "Its width": 779}.items():
        frames = [Image.open(background).convert("RGB").resize((640, 480)) for background in backgrounds[: len(test)]]
        for frame, path in zip(frames, test, strict=True):
            face = Image.open(path).resize((round(height * 92 / 112), height))
            frame.paste(face, ((640 - face.width) // 2, (480 - height) // 2))
        is_accepted, is_correct = _recognize_images(model, test, frames)
        rows.append(
            [
                name,
                *(
                    int(mask.sum())
                    for mask in (
                        (is_accepted & is_correct)[known],
                        (is_accepted & ~is_correct)[known],
                        is_accepted[~known],
                    )
                ),
            ]
        )
    return ResultTable(
        "Faces in a frame", ["The face fills", "Named rightly, of 150", "Wrongly", "Strangers named, of 50"], rows
    )
