"""Removing white noise of unit variance from one plane, by shrinking the principal components of its patches.

Each cluster of similar patches gets a PCA, in which the signal occupies few components and the noise all of them. The
first pass hard-thresholds the scores. The second is a Wiener filter with the first result as its pilot estimate.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..pca.fit import fit_basis
from ..utils.arrays import Floats, fit_spherical_kmeans

_HARD_THRESHOLD = 2.3  # standard deviations of the noise
_WIENER_NOISE = 0.6  # below 1, because the pilot estimate underestimates the scores
_FIT_SAMPLE_SIZE = 4000
_PATCHES_PER_CLUSTER = 350
_CLUSTERING_RANK = 16


@dataclass(frozen=True)
class PatchFilterSettings:
    """How a plane is divided into patches.

    Attributes:
        side: Side of the square patches, in pixels.
        stride: Distance between adjacent patches, in pixels.
        max_clusters: Maximum number of clusters of textured patches.
    """

    side: int
    stride: int
    max_clusters: int


def filter_plane(noisy: Floats, settings: PatchFilterSettings) -> Floats:
    """Return the (height, width) plane `noisy`, denoised. Within `settings.side` of the border it is not valid."""
    estimate = _apply_hard_threshold(noisy, settings)
    # A shifted grid gives the second pass different patches from the first.
    shift = settings.stride // 2
    estimate[shift:, shift:] = _apply_wiener_filter(noisy[shift:, shift:], estimate[shift:, shift:], settings)
    return estimate


def extract_patches(plane: Floats, side: int, stride: int) -> Floats:
    """Return a (n, side * side) copy of the patches of a (height, width) `plane`, one every `stride` pixels."""
    return sliding_window_view(plane, (side, side))[::stride, ::stride].reshape(-1, side * side, copy=True)


def _apply_hard_threshold(noisy: Floats, settings: PatchFilterSettings) -> Floats:
    patches = extract_patches(noisy, settings.side, settings.stride)
    weights = np.empty(len(patches), np.float32)
    for indices in _cluster_patches(patches, settings.max_clusters, min_contrast=7.0):
        cluster = patches[indices]
        basis = fit_basis(_subsample_patches(cluster))
        # The Marchenko-Pastur upper edge: pure noise yields eigenvalues up to about this.
        noise_variance_bound = 0.9 * (1 + settings.side / np.sqrt(basis.sample_count)) ** 2
        basis = basis.truncate_to_rank(max(int(np.count_nonzero(basis.variances > noise_variance_bound)), 4))
        scores = basis.project_vectors(cluster)
        keep_mask = np.abs(scores) > _HARD_THRESHOLD
        keep_mask[:, 0] = True
        patches[indices] = basis.reconstruct_vectors(scores * keep_mask)
        weights[indices] = 1 / np.count_nonzero(keep_mask, axis=1)
    return _aggregate_patches(patches, weights, noisy, settings)


def _apply_wiener_filter(noisy: Floats, pilot: Floats, settings: PatchFilterSettings) -> Floats:
    patches, pilot_patches = (extract_patches(plane, settings.side, settings.stride) for plane in (noisy, pilot))
    weights = np.empty(len(patches), np.float32)
    for indices in _cluster_patches(pilot_patches, settings.max_clusters, min_contrast=3.0):
        cluster = pilot_patches[indices]
        basis = fit_basis(_subsample_patches(cluster))
        basis = basis.truncate_to_rank(max(int(np.count_nonzero(basis.variances > 0.003)), 1))
        energy = basis.project_vectors(cluster) ** 2
        gains = energy / (energy + _WIENER_NOISE)
        patches[indices] = basis.reconstruct_vectors(basis.project_vectors(patches[indices]) * gains)
        weights[indices] = 1 / (np.vecdot(gains, gains) + 0.5)
    return _aggregate_patches(patches, weights, pilot, settings)


def _subsample_patches(patches: Floats) -> Floats:
    return patches[:: max(len(patches) // _FIT_SAMPLE_SIZE, 1)]


def _cluster_patches(patches: Floats, max_clusters: int, *, min_contrast: float) -> Iterator[NDArray[np.intp] | slice]:
    """Yield index sets: the flat patches, then k-means clusters that ignore brightness, contrast and sign."""
    if max_clusters == 1:
        yield slice(None)
        return
    sample = _subsample_patches(patches)
    axes = fit_basis(sample - sample.mean(axis=1, keepdims=True), rank=_CLUSTERING_RANK).axes
    features = patches @ (axes - axes.mean(axis=1, keepdims=True)).T
    contrast = np.sqrt(np.vecdot(features, features))
    textured = np.flatnonzero(contrast > min_contrast)
    labels = np.zeros(len(patches), np.uint8)
    if cluster_count := min(max_clusters, len(textured) // _PATCHES_PER_CLUSTER):
        features = features[textured] / contrast[textured, None]
        sample = _subsample_patches(features)
        centroids = fit_spherical_kmeans(sample, sample[:: len(sample) // cluster_count][:cluster_count], 5)
        labels[textured] = np.abs(features @ centroids.T).argmax(axis=1) + 1
        # Merge small clusters into the largest, as their PCA would overfit the noise.
        labels[np.bincount(labels)[labels] < patches.shape[1]] = np.bincount(labels).argmax()
    for label in np.unique(labels):
        yield np.flatnonzero(labels == label)


def _aggregate_patches(patches: Floats, weights: Floats, plane: Floats, settings: PatchFilterSettings) -> Floats:
    """Return the weighted mean of the patches that cover each pixel, or the value of `plane` where none does."""
    side, stride = settings.side, settings.stride
    row_count, column_count = ((length - side) // stride + 1 for length in plane.shape)
    patches *= weights[:, None]
    # Each phase of the stride grid is accumulated separately, so that additions are contiguous in memory.
    phase_shape = [-(-length // stride) for length in plane.shape]
    sums, weight_sums = np.zeros((2, stride, stride, *phase_shape), np.float32)
    pixels = np.empty((side * side, len(patches)), np.float32)
    for start in range(0, len(patches), 512):  # a blocked transpose stays in the CPU cache
        pixels[:, start : start + 512] = patches[start : start + 512].T
    for index, values in enumerate(pixels):
        (top, row), (left, column) = divmod(index // side, stride), divmod(index % side, stride)
        destination = row, column, slice(top, top + row_count), slice(left, left + column_count)
        sums[destination] += values.reshape(row_count, column_count)
        weight_sums[destination] += weights.reshape(row_count, column_count)
    sums, weight_sums = (
        accumulator.transpose(2, 0, 3, 1).reshape(phase_shape[0] * stride, -1)[: plane.shape[0], : plane.shape[1]]
        for accumulator in (sums, weight_sums)
    )
    blended: Floats = np.divide(sums, weight_sums, out=plane.copy(), where=weight_sums > 0)
    return blended
