"""Hough voting: from the nearest neighbors of a query's patches to proposed alignments.

One correspondence between patches implies a similarity transform. Correspondences are binned by image and mirroring.
Random ones imply scattered transforms, so an image is proposed where several in a bin are consistent. Points are
complex numbers, and a similarity (scale and rotation) is a complex factor.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...features.descriptors import GEOMETRY_BITS, Neighbors
from ...features.patch_descriptors import Poses, unpack_flipped, unpack_poses
from .geometry import Transform

_MAX_CORRESPONDENCES = 24  # per bin; the highest-weighted ones are tested pairwise for consistency
_SIMILARITY_TOLERANCE = 0.5  # relative difference between the similarities of two correspondences
_MAX_SQUARED_DISTANCE = 5.0  # exceeds any between unit vectors, so larger values are padding
_MIN_CROP_ZOOM = 1.9
_POSITION_TOLERANCE, _RELATIVE_POSITION_TOLERANCE = (
    3.0,
    0.3,
)  # in preview pixels, and as a fraction of the distance between two correspondences


@dataclass(frozen=True)
class AlignmentProposal:
    """An approximate alignment of a stored image with the query.

    Attributes:
        image_id: The stored image.
        transform: (3, 3) affine transform from its preview pixels to the query's.
        weight: Total vote weight of the inlier correspondences.
        inlier_count: Their number.
    """

    image_id: int
    transform: Transform
    weight: float
    inlier_count: int


def propose_alignments(
    poses: Poses, neighbors: Neighbors, max_count: int, crop_weight: float = 1
) -> list[AlignmentProposal]:
    """Fit a transform to each of the bins with the most vote weight.

    Args:
        poses: Positions and orientations of the n query patches.
        neighbors: Their (n, k) nearest stored patches; an image id of -1 is padding.
        max_count: Maximum number of proposals.
        crop_weight: If above 1, correspondences that imply that the query is a small crop get separate bins and this
            weight factor, because a small region of a stored image has few patches.

    Returns:
        Proposals by descending weight. An image can have several, such as a mirrored and an unmirrored one.
    """
    valid = neighbors.image_ids >= 0
    query_indices = np.nonzero(valid)[0]
    if not len(query_indices):
        return []
    geometry, weights = neighbors.geometry[valid], _compute_vote_weights(neighbors.distances, valid)[valid]
    bins = neighbors.image_ids[valid] * 4 + (unpack_flipped(geometry) ^ poses.flipped[query_indices])
    if crop_weight > 1:
        is_crop = np.abs(poses.axes)[query_indices] > _MIN_CROP_ZOOM * np.abs(unpack_poses(geometry).axes)
        bins, weights = bins + 2 * is_crop, np.where(is_crop, weights * crop_weight, weights)
    correspondences, is_real = _select_top_bins(bins, geometry, weights, max_count)
    bins, weights, query_indices = (
        bins[correspondences[:, 0]],
        weights[correspondences] * is_real,
        query_indices[correspondences],
    )

    mirrored = (bins & 1).astype(np.bool_)[:, None]
    stored_poses = unpack_poses(geometry[correspondences])
    source, target = (
        np.where(mirrored, stored_poses.positions.conj(), stored_poses.positions),
        poses.positions[query_indices],
    )
    similarities = np.asarray(
        poses.axes[query_indices] / np.where(mirrored, stored_poses.axes.conj(), stored_poses.axes), np.complex64
    )
    weights = weights * _find_inliers(source, target, similarities, weights)
    linear, shift = _fit_affine_transforms(source, target, similarities, weights)
    linear[mirrored[:, 0], :, 1] *= -1

    transforms = np.tile(np.eye(3), (len(bins), 1, 1))
    transforms[:, :2, :2], transforms[:, :2, 2] = linear, shift
    total_weights, inlier_counts = weights.sum(axis=1), np.count_nonzero(weights, axis=1)
    return [
        AlignmentProposal(
            int(bins[bin_index] >> 2),
            transforms[bin_index],
            float(total_weights[bin_index]),
            int(inlier_counts[bin_index]),
        )
        for bin_index in np.argsort(-total_weights, kind="stable")
    ]


def _compute_vote_weights(distances: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Weight each correspondence by its distance margin over the last neighbor, plus a constant for ties."""
    distances = np.where(valid | (distances < _MAX_SQUARED_DISTANCE), np.maximum(distances, 0), 0) + np.float32(0.05)
    margin = 1 - distances / distances.max(axis=1, keepdims=True)
    return np.asarray(0.15 + 2 * margin, np.float32)


def _select_top_bins(
    bins: NDArray[np.int64], geometry: NDArray[np.int64], weights: NDArray[np.float32], max_count: int
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return (bins, _MAX_CORRESPONDENCES) indices of the top bins' best correspondences, and a mask of non-padding.

    Each stored patch votes once; otherwise every repeated letter of a text would vote through the same patch.
    """
    order = np.argsort(-weights)
    _, first_indices = np.unique((bins << GEOMETRY_BITS | geometry)[order], return_index=True)
    order = order[np.sort(bins[order[first_indices]] << 24 | first_indices) & (2**24 - 1)]  # by bin, then by weight
    starts = np.flatnonzero(np.diff(bins[order], prepend=-1))
    sizes = np.diff(starts, append=len(order))
    top_bins = np.argsort(-np.add.reduceat(weights[order], starts), kind="stable")[:max_count]
    offsets = np.arange(min(_MAX_CORRESPONDENCES, sizes.max()))
    is_real = offsets < sizes[top_bins, None]
    return order[starts[top_bins, None] + offsets * is_real], is_real


def _find_inliers(
    source: NDArray[np.complex64],
    target: NDArray[np.complex64],
    similarities: NDArray[np.complex64],
    weights: NDArray[np.float32],
) -> NDArray[np.bool_]:
    """Return a mask of the correspondences that are consistent with the best-supported one of their bin."""
    source_offsets = source[:, None, :] - source[:, :, None]
    target_offsets = target[:, None, :] - target[:, :, None]
    mean_similarity = (similarities[:, None, :] + similarities[:, :, None]) * np.float32(0.5)
    scale = np.abs(mean_similarity)
    consistent = np.abs(similarities[:, None, :] - similarities[:, :, None]) < _SIMILARITY_TOLERANCE * scale
    consistent &= np.abs(target_offsets - mean_similarity * source_offsets) < scale * (
        _POSITION_TOLERANCE + _RELATIVE_POSITION_TOLERANCE * np.abs(source_offsets)
    )
    consistent &= target_offsets != 0  # each query patch also votes once
    consistent |= np.eye(source.shape[1], dtype=np.bool_)
    support = (consistent @ weights[:, :, None])[:, :, 0] * (weights > 0)
    return np.asarray(consistent[np.arange(len(consistent)), support.argmax(axis=1)])


def _fit_affine_transforms(
    source: NDArray[np.complex64],
    target: NDArray[np.complex64],
    similarities: NDArray[np.complex64],
    weights: NDArray[np.float32],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Fit target = similarity * source + stretch * conj(source) + shift to each bin, by reweighted least squares.

    The similarity is regularized toward that of the patch poses, and the stretch toward 0. Returns the (bins, 2, 2)
    linear parts and the (bins, 2) translations.
    """
    robust_weights = weights.astype(np.float64)
    for _ in range(3):
        total = robust_weights.sum(axis=1, keepdims=True)
        source_mean, target_mean, similarity_prior = (
            (robust_weights * values).sum(axis=1, keepdims=True) / total for values in (source, target, similarities)
        )
        centered_source, centered_target = source - source_mean, target - target_mean
        source_scatter = (robust_weights * np.abs(centered_source) ** 2).sum(axis=1, keepdims=True)
        similarity = (
            (robust_weights * centered_target * centered_source.conj()).sum(axis=1, keepdims=True)
            + 100 * similarity_prior
        ) / (source_scatter + 100)
        stretch = (robust_weights * (centered_target - similarity * centered_source) * centered_source).sum(
            axis=1, keepdims=True
        ) / (source_scatter + 400)
        reprojection_errors = np.abs(
            centered_target - similarity * centered_source - stretch * centered_source.conj()
        ) / (np.abs(similarity) + 1e-9)
        robust_weights = weights / (1 + (reprojection_errors / _POSITION_TOLERANCE) ** 2)
    columns = np.hstack([similarity + stretch, 1j * (similarity - stretch)])
    shift = target_mean - similarity * source_mean - stretch * source_mean.conj()
    return np.stack([columns.real, columns.imag], axis=1), np.hstack([shift.real, shift.imag])
