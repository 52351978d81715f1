"""128 components of 128 x 128 gray images, beside scikit-learn.

Every image of `photos` and `objects` and its mirror image is one float32 row. Each fit runs three times,
and the median counts. The variance is recomputed here, in float64, from each method's components.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import sklearn.decomposition
from PIL import Image

import eigenlens

from .harness import BenchmarkSetup, ResultTable, list_images, time_call

RANK = 128


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    paths = list_images(setup.data / "photos") + list_images(setup.data / "objects")
    images = np.array([Image.open(path).convert("L").resize((128, 128)) for path in paths], np.float32)
    vectors = np.concatenate([images, images[..., ::-1]]).reshape(-1, 128 * 128)
    methods = {
        "scikit-learn": sklearn.decomposition.PCA(RANK, random_state=setup.seed),
        "eigenlens": eigenlens.PCA(RANK),
    }
    results = {}
    for name, pca in methods.items():
        seconds = np.median([time_call(partial(pca.fit, vectors))[1] for _ in range(3)])
        axes = np.linalg.qr(pca.components_.T.astype(np.float64))[0]
        scores = np.concatenate([batch @ axes for batch in np.array_split(vectors, 16)])
        results[name] = seconds, scores.var(axis=0).sum()
    peer_seconds, peer_variance = results["scikit-learn"]
    yield ResultTable(
        f"PCA of {len(vectors):,} x {vectors.shape[1]:,} to {RANK}",
        ["Method", "Seconds", "Speed", "Variance, of scikit-learn's"],
        [
            [name, f"{seconds:.2f}", f"{peer_seconds / seconds:.1f}x", f"{variance / peer_variance:.3%}"]
            for name, (seconds, variance) in results.items()
        ],
    )
