"""Ranking images that are not copies, and reading every ordinary form of file.

Objects: each image is a query, and the count is how many of the top 4, itself included, show its object.
Photos: every eighth photo is a query, and the share is of the next ten that are in its class.
Faces: each test image is named after its nearest training image.
Plain pixel PCA is scikit-learn's, to 128 components of 128 x 128 gray pixels, ranked by distance.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances

import eigenlens

from .file_formats import write_format_variants
from .harness import BenchmarkSetup, ResultTable, list_images


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    objects, photos = list_images(setup.data / "objects"), list_images(setup.data / "photos")
    train, test = (list_images(setup.data / "faces" / split) for split in ("train", "test"))
    rows = []
    for name, rank_gallery in (
        ("eigenlens", _build_library_ranker("visual")),
        ("`--features pixels`", _build_library_ranker("pixels")),
        ("Plain pixel PCA", _rank_by_pca),
        ("pHash", _rank_by_phash),
    ):
        work_directory = setup.work / "similar"
        views = [
            sum(_get_object_id(path) == _get_object_id(query) for path in top)
            for query, top in zip(objects, rank_gallery(work_directory, objects, objects, 4), strict=True)
        ]
        same_class = [
            path.parent == query.parent
            for query, top in zip(photos[::8], rank_gallery(work_directory, photos, photos[::8], 11), strict=True)
            for path in top[1:]
        ]
        correctly_named = [
            top[0].parent.name == query.parent.name
            for query, top in zip(test, rank_gallery(work_directory, train, test, 1), strict=True)
        ]
        rows.append([name, f"{np.mean(views):.2f}", f"{np.mean(same_class):.1%}", f"{np.mean(correctly_named):.1%}"])
    yield ResultTable("Look-alikes", ["", "Objects: views in the top 4", "Photos: same class", "Faces: named"], rows)
    yield _measure_format_variants(setup)


def _get_object_id(path: Path) -> int:
    return int(path.stem.removeprefix("ukbench")) // 4


def _build_library_ranker(features):
    def rank_gallery(work_directory, gallery, queries, k):
        with eigenlens.open(work_directory / f"{features}-{len(gallery)}.lens") as library:
            library.index(
                gallery[0].parent if gallery[0].parent == gallery[-1].parent else gallery[0].parents[1],
                features=features,
            )
            return [[Path(match.path) for match in matches] for _, matches in library.search_many(queries, k)]

    return rank_gallery


def _rank_by_pca(work_directory, gallery, queries, k):
    gallery_vectors, query_vectors = (
        np.array([np.asarray(Image.open(path).convert("L").resize((128, 128))).ravel() for path in paths], np.float32)
        for paths in (gallery, queries)
    )
    pca = PCA(128, random_state=0).fit(gallery_vectors)
    return _select_nearest(gallery, pairwise_distances(pca.transform(query_vectors), pca.transform(gallery_vectors)), k)


def _rank_by_phash(work_directory, gallery, queries, k):
    gallery_vectors, query_vectors = (
        np.array([imagehash.phash(Image.open(path)).hash.ravel() for path in paths]) for paths in (gallery, queries)
    )
    return _select_nearest(gallery, pairwise_distances(query_vectors, gallery_vectors, metric="hamming"), k)


def _select_nearest(gallery, distances, k):
    return [[gallery[index] for index in row] for row in np.argsort(distances, axis=1, kind="stable")[:, :k]]


def _measure_format_variants(setup: BenchmarkSetup) -> ResultTable:
    output_directory = setup.work / f"ordinary-{setup.seed}"
    write_format_variants(setup.data / "photos", output_directory, setup.seed)
    truth = json.loads((output_directory / "truth.json").read_text())
    with eigenlens.open(output_directory / "library") as library:
        library.index(output_directory / "files")
        best = {variant: library.search(output_directory / "clean" / f"{variant}.png")[0] for variant in truth}
        report = library.index(setup.data / "formats")
    correct_count = sum(
        (match.path, match.verdict, match.mirrored) == (str(output_directory / "files" / truth[variant]), "copy", False)
        and abs(match.rotation) < 1
        for variant, match in best.items()
    )
    rows = [
        ["Ordinary forms found first, as an upright `copy`", f"{correct_count} of {len(truth)}"],
        ["Files of `formats` indexed", f"{report.added + report.unchanged}, with {len(report.skipped)} skipped"],
    ]
    return ResultTable("Reading files", ["", "eigenlens"], rows)
