"""Array type aliases and small numeric operations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]
Indices = NDArray[np.intp]
Pixels = NDArray[np.uint8]


def l2_normalize(vectors: NDArray[Any], *, axis: int = -1, min_norm: float = 1e-9, soft_norm: float = 0.0) -> Floats:
    """Scale vectors to unit L2 norm.

    Args:
        vectors: Array of any shape.
        axis: The axis along which the norm is taken.
        min_norm: Lower bound on the divisor, so vectors with a smaller norm stay shorter than 1.
        soft_norm: Added to the norm in quadrature, which smoothly attenuates vectors of about this norm or less.

    Returns:
        A float32 array of the same shape.
    """
    norms = np.sqrt(np.square(vectors).sum(axis=axis, keepdims=True) + np.float32(soft_norm**2))
    return np.asarray(vectors / np.maximum(norms, np.float32(min_norm)), np.float32)


def fit_spherical_kmeans(directions: Floats, centroids: Floats, iterations: int, *, inertia: float = 0.0) -> Floats:
    """Run k-means on absolute cosine similarity, under which a vector and its negation are equal.

    Args:
        directions: (n, d) unit vectors.
        centroids: (k, d) initial centroids.
        iterations: Number of updates.
        inertia: Weight of the previous centroid in each update. If positive, an empty cluster keeps its centroid.

    Returns:
        The (k, d) normalized centroids.
    """
    vector_indices = np.arange(len(directions))
    for _ in range(iterations):
        cosines = directions @ centroids.T
        nearest = np.abs(cosines).argmax(axis=1)
        assignments = np.zeros_like(cosines)
        assignments[vector_indices, nearest] = cosines[vector_indices, nearest]
        centroids = l2_normalize(assignments.T @ directions + np.float32(inertia) * centroids)
    return centroids


def group_indices_by_id(ids: Indices) -> list[Indices]:
    """Return, for each distinct value of the (n,) `ids` in ascending order, the indices at which it occurs."""
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(ids[order])) + 1)


def sample_evenly(count: int, max_count: int) -> Indices:
    """Return at most `max_count` evenly spaced indices from `range(count)`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)


def build_id_mask(ids: Ids) -> NDArray[np.bool_]:
    """Return a boolean array that is true at `ids`, with one extra false element at the end."""
    mask = np.zeros(ids.max(initial=0) + 2, bool)
    mask[ids] = True
    return mask
