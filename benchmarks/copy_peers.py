"""Baselines for copy detection: perceptual hashes, and PCA of raw pixels."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imagehash
import numpy as np
import pdqhash
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances


def _compute_phash(path):
    return imagehash.phash(Image.open(path)).hash.reshape(1, -1)


def _compute_dhash(path):
    return imagehash.dhash(Image.open(path)).hash.reshape(1, -1)


def _compute_pdq(path):
    """Return the (8, 256) hashes of all orientations, the upright one first."""
    return np.array(pdqhash.compute_dihedral(np.asarray(Image.open(path).convert("RGB")))[0], bool)


HASHES = {
    "pHash": (_compute_phash, 10),
    "dHash": (_compute_dhash, 10),
    "PDQ": (_compute_pdq, 31),
}  # with the customary maximum Hamming distance
_hash_cache: dict[tuple[str, Path], np.ndarray] = {}


def compute_hash_distances(name: str, queries: list[Path], gallery: list[Path]) -> np.ndarray:
    """Return the (queries, gallery) Hamming distances under the hash `name`, minimized over orientations."""
    uncached_paths = [path for path in {*queries, *gallery} if (name, path) not in _hash_cache]
    with ProcessPoolExecutor() as pool:
        _hash_cache.update(
            zip(
                ((name, path) for path in uncached_paths),
                pool.map(HASHES[name][0], uncached_paths, chunksize=64),
                strict=True,
            )
        )
    gallery_vectors = np.array([_hash_cache[name, path][0] for path in gallery], np.float32) * 2 - 1
    query_vectors = np.array([_hash_cache[name, path] for path in queries], np.float32) * 2 - 1
    return np.array(
        [
            (gallery_vectors.shape[1] - (orientations @ gallery_vectors.T).max(axis=0)) / 2
            for orientations in query_vectors
        ]
    )


def compute_pca_distances(queries: list[Path], gallery: list[Path]) -> np.ndarray:
    """Return the (queries, gallery) distances in 128 principal components of 128 x 128 grayscale pixels."""
    query_vectors, gallery_vectors = (
        np.array([np.asarray(Image.open(path).convert("L").resize((128, 128))).ravel() for path in paths], np.float32)
        for paths in (queries, gallery)
    )
    pca = PCA(128, random_state=0).fit(gallery_vectors)
    return pairwise_distances(pca.transform(query_vectors), pca.transform(gallery_vectors))
