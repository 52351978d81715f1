"""Keypoint detection: difference-of-Gaussians extrema, which are repeatable under cropping, rotation and scaling."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..utils.arrays import Floats

BASE_SIGMA = 0.8  # in pixels
LEVEL_RATIO = 2**0.5
_MAX_CACHED_LENGTH = 200  # pixels; the matrices of long strips are rare, and take megabytes each
_MIN_RESPONSE = 0.4  # gray levels; weaker extrema are rounding noise


@dataclass(frozen=True)
class Keypoints:
    """The keypoints of one image.

    Attributes:
        positions: (n,) centers as x + iy, with pixel centers at integers.
        levels: (n,) fractional indices into the scale space.
        strengths: (n,) responses, reduced along edges.
    """

    positions: NDArray[np.complex64]
    levels: Floats
    strengths: Floats

    @property
    def sigmas(self) -> Floats:
        """The (n,) Gaussian scales, in pixels."""
        return np.asarray(BASE_SIGMA * LEVEL_RATIO**self.levels, np.float32)

    def select_indices(self, indices: NDArray[np.intp]) -> "Keypoints":
        """Return the keypoints at `indices`."""
        return Keypoints(self.positions[indices], self.levels[indices], self.strengths[indices])


def build_gaussian_matrix(length: int, sigma: float) -> Floats:
    """Return the (length, length) matrix that blurs a column by `sigma` pixels, renormalized at the borders."""
    offsets = np.arange(length, dtype=np.float32)
    squared_distances = np.square(offsets / np.float32(sigma))
    kernel = np.where(
        squared_distances < 16, np.exp(-0.5 * np.minimum(squared_distances, 16)), 0
    )  # denormal tails would be slow
    weights = kernel[np.abs(offsets[:, None] - offsets).astype(np.intp)]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _build_blur_matrices(length: int, level_count: int) -> Floats:
    """Return (level_count, length, length) blur matrices, transposed to multiply rows from the right."""
    sigmas = BASE_SIGMA * LEVEL_RATIO ** np.arange(level_count)
    return np.ascontiguousarray([build_gaussian_matrix(length, sigma).T for sigma in sigmas])


_get_cached_blur_matrices = lru_cache(maxsize=384)(_build_blur_matrices)


def build_scale_space(image: Floats, level_count: int) -> Floats:
    """Return (level_count, height, width) Gaussian blurs of the (height, width) `image`, `LEVEL_RATIO` apart in sigma.

    At preview sizes, two matrix products are faster than a convolution.
    """
    vertical_blurs, horizontal_blurs = (
        (_get_cached_blur_matrices if side <= _MAX_CACHED_LENGTH else _build_blur_matrices)(side, level_count)
        for side in image.shape
    )
    return vertical_blurs.transpose(0, 2, 1) @ (image @ horizontal_blurs)


def find_keypoints(scale_space: Floats) -> Keypoints:
    """Return the extrema of a (levels, height, width) `scale_space`, interpolated in position and level."""
    _, height, width = scale_space.shape
    plane_size = height * width
    response = (scale_space[:-1] - scale_space[1:]).ravel()
    magnitude = np.abs(response)
    # Shifted views of the flat array test the six nearest neighbors. Only the maxima are tested on the diagonals.
    end = len(magnitude) - plane_size
    inner = magnitude[plane_size:end]
    neighbor_maximum = np.maximum(magnitude[plane_size - 1 : end - 1], magnitude[plane_size + 1 : end + 1])
    for shift in (-width, width, -plane_size, plane_size):
        np.maximum(neighbor_maximum, magnitude[plane_size + shift : end + shift], out=neighbor_maximum)
    indices = np.flatnonzero(inner >= neighbor_maximum) + plane_size
    row, column = np.divmod(indices % plane_size, width)
    is_candidate = (
        (magnitude[indices] > _MIN_RESPONSE) & (row > 0) & (row < height - 1) & (column > 0) & (column < width - 1)
    )
    indices, row, column = indices[is_candidate], row[is_candidate], column[is_candidate]

    shifts = [0, -1, -width, -plane_size, 1, width, plane_size, -width - 1, width + 1, -width + 1, width - 1]
    neighborhood = response[indices + np.array(shifts)[:, None]] * np.sign(response[indices])
    peak, before, after = neighborhood[0], neighborhood[1:4], neighborhood[4:7]
    curvature = np.maximum(2 * peak - before - after, 1e-6)
    offset = (after - before) / (2 * curvature)
    mixed_derivative = (neighborhood[7] + neighborhood[8] - neighborhood[9] - neighborhood[10]) / 4
    roundness = (curvature[0] * curvature[1] - mixed_derivative**2) / (
        curvature[0] + curvature[1]
    ) ** 2  # 1/4 for a disc, 0 along an edge
    positions = (column + offset[0] + 1j * (row + offset[1])).astype(np.complex64)
    levels = (indices // plane_size + offset[2]).astype(np.float32)
    strengths = peak * np.sqrt(np.maximum(roundness, 0))
    return Keypoints(positions, levels, strengths).select_indices(
        np.flatnonzero((roundness > 0.03) & (peak >= neighborhood[7:].max(0)))
    )


def select_strongest(keypoints: Keypoints, max_count: int, cell_size: float) -> Keypoints:
    """Return the best `max_count` of `keypoints`, or all if there are fewer, spread over the image.

    Each further keypoint in a square of `cell_size` pixels scores lower. Otherwise a caption or a page of text, which
    has many strong corners, would supply all of them.
    """
    if len(keypoints.levels) <= max_count:
        return keypoints
    cell_ids = (keypoints.positions.real // cell_size * 4096 + keypoints.positions.imag // cell_size).astype(np.int64)
    scores = np.sqrt(keypoints.strengths) * keypoints.sigmas**0.5
    order = np.lexsort((-scores, cell_ids))
    rank_in_cell = np.arange(len(order)) - np.searchsorted(cell_ids[order], cell_ids[order])
    return keypoints.select_indices(
        order[np.argsort(-scores[order] / (1 + 0.2 * rank_in_cell), kind="stable")[:max_count]]
    )
