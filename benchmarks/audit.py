"""`audit_dataset`, on errors injected into `signs` (a third of it), `faces` and 20 classes of `photos`.

Training images are copied into the test set with their labels, after recompression, resizing, a brightness change,
mirroring, a crop of up to 10% or a rotation of up to 3 degrees. Others are mislabeled, and images of another dataset
are added as outliers.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import eigenlens
from eigenlens.media.encoding import encode_image
from eigenlens.recognition.audit import audit_dataset
from eigenlens.recognition.datasets.classification import DecodedDataset
from eigenlens.results import ignore_progress

from .harness import BenchmarkSetup, ResultTable, list_images, time_call

EDITS = (
    lambda image, _: image,
    lambda image, rng: image.resize([round(side * scale) for scale in [rng.uniform(0.7, 1.5)] for side in image.size]),
    lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.uniform(0.7, 1.2)),
    lambda image, _: ImageOps.mirror(image),
    lambda image, rng: image.crop(tuple(np.tile(image.size, 2) * abs([0, 0, 1, 1] - rng.uniform(0, 0.1, 4)))),
    lambda image, rng: image.rotate(rng.uniform(-3, 3), Image.Resampling.BICUBIC),
)


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    """Yield the table of injected errors that the audit finds in the datasets of `setup`."""
    signs, faces = (
        [list_images(setup.data / name / split) for split in ("train", "test")] for name in ("signs", "faces")
    )
    photos = list_images(setup.data / "photos")
    class_directories = sorted({path.parent for path in photos})[::5]
    photo_subset = [path for path in photos if path.parent in class_directories]
    cases = [
        ("signs", "visual", signs[0][::3], signs[1][::3], photos),
        ("faces", "visual", *faces, photos),
        *(
            (
                "photos",
                features,
                photo_subset[1::4] + photo_subset[2::4] + photo_subset[3::4],
                photo_subset[::4],
                faces[0],
            )
            for features in ("visual", "neural")
        ),
    ]
    header = [
        "Leaks found",
        "Other leaks listed",
        "Wrong labels within twice their number",
        "Outliers found",
        "Other outliers",
    ]
    yield ResultTable("Audit", ["Set", *header, "Time"], [_measure_case(*case, setup.seed) for case in cases])


def _measure_case(name, features, train, test, unrelated_paths, seed):
    rng = np.random.default_rng(seed)
    leaked, mislabeled = np.split(rng.permutation(len(train))[: 60 + len(train) // 20], [60])
    labels = [path.parent.name for path in train]
    for index in mislabeled:
        labels[index] = rng.choice(sorted(set(labels) - {labels[index]}))
    outliers = [unrelated_paths[i] for i in rng.choice(len(unrelated_paths), 10, replace=False)]
    leaks = [
        encode_image(
            EDITS[number % len(EDITS)](Image.open(train[index]).convert("RGB"), rng),
            "JPEG",
            quality=int(rng.integers(75, 96)),
        )
        for number, index in enumerate(leaked)
    ]

    def run_audit():
        datasets = (
            _decode_dataset(features, train + outliers, labels + labels[:: len(labels) // 10][:10]),
            _decode_dataset(
                features, test + leaks, [path.parent.name for path in test] + [labels[index] for index in leaked]
            ),
        )
        return audit_dataset(*datasets, features, ignore_progress)

    findings, seconds = time_call(run_audit)
    paths_by_kind = {
        kind: [item.path for item in findings if item.problem == kind] for kind in ("leak", "label", "outlier")
    }
    leak_count, outlier_count = (
        paths_by_kind["leak"].count(None),
        len({*paths_by_kind["outlier"]} & {*map(str, outliers)}),
    )
    mislabeled_count = len(
        {*paths_by_kind["label"][: 2 * len(mislabeled)]} & {str(train[index]) for index in mislabeled}
    )
    counts = (
        f"{leak_count} of 60",
        len(paths_by_kind["leak"]) - leak_count,
        f"{mislabeled_count} of {len(mislabeled)}",
        f"{outlier_count} of 10",
    )
    return [f"{name}, {features}", *counts, len(paths_by_kind["outlier"]) - outlier_count, f"{seconds:.0f} s"]


def _decode_dataset(features, images, labels):
    batch = eigenlens.Recognizer(features).get_reader().read_batch((image, None) for image in images)
    return DecodedDataset(
        batch, list(map(str, labels)), [str(item) if isinstance(item, Path) else None for item in images]
    )
