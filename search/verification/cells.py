"""Comparing two aligned images in square cells, and finding the region in which they match.

An axis of length 2 holds the stored image first and the query second.
"""

from functools import lru_cache

import numpy as np

from ...utils.arrays import Floats
from .geometry import Overlap, compute_bounds
from .image_filters import compute_gradients, gaussian_blur, subtract_local_mean
from .pyramid import ImagePyramid, SamplingGrid

CELL_SIZE = 6  # pixels
_MIN_SEAM_CONTRAST = 4.0  # gray levels; median step of the difference image along an edge
_RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)


class CellComparison:
    """Per-cell statistics of two aligned images.

    Args:
        query: The query image.
        stored: The candidate image.
        overlap: Their aligned overlap.
        side: The overlap is resampled to at most about `side` squared pixels.

    Attributes:
        grid: The sampling grid.
        grayscale: (2, height, width) intensities.
        high_pass: (2, height, width) intensities minus their local mean.
        band_pass: (2, height, width) `high_pass`, denoised and blurred to equal sharpness.
        energies: (2, rows, columns) mean square of `band_pass`.
        correlation: (rows, columns) normalized cross-correlation of `band_pass`.
        colors: (2, 3, rows, columns) mean YCbCr.
        valid_mask: (rows, columns) whether the cell lies inside both images.
        match: (rows, columns) confidence from 0 to 1 that the cell is equal in both.
        mismatch: (rows, columns) confidence from 0 to 1 that it differs.
        gain: The query's energy divided by the stored image's, over matching cells.
        sharpness: (2,) ratio of fine to coarse energy, over matching cells.
    """

    def __init__(self, query: ImagePyramid, stored: ImagePyramid, overlap: Overlap, side: int) -> None:
        self.grid = SamplingGrid(query, stored, overlap, side, CELL_SIZE, color=True)
        warped, mask = self.grid.warp_query(overlap.transform)
        images = self.grid.stored_image, warped
        self.grayscale = np.array([image.convert("L") for image in images]).astype(np.float32)
        self.colors = np.moveaxis(np.array([image.reduce(CELL_SIZE) for image in images]) @ _RGB_TO_YCBCR.T, -1, 1)
        self.valid_mask = pool_cells(mask) > 0.99
        self.high_pass = subtract_local_mean(self.grayscale, mask)
        self._update_correlation(gaussian_blur(self.high_pass, 0.7))
        self._update_correlation(self._equalize_sharpness())
        log_energy_ratios = np.log((self.energies[1] + 0.5) / (self.energies[0] + 0.5))
        self.gain = float(np.exp(compute_weighted_mean(log_energy_ratios, self.match**2)))
        max_energy = np.maximum(self.energies[0] * min(self.gain, 1), self.energies[1] / max(self.gain, 1))
        self.mismatch = self.valid_mask * ((0.8 - self.correlation) / 0.3).clip(0, 1) * max_energy / (max_energy + 12)

    def compute_structure_tensor(self) -> Floats:
        """Return (5, 2, rows, columns) mean products of `band_pass` derivatives: xx, yy, xy, xt and yt.

        The derivative t is the gain-corrected difference between the two images.
        """
        gradient_x, gradient_y = compute_gradients(self.band_pass)
        error = self.band_pass[0] * self.gain**0.25 - self.band_pass[1] / self.gain**0.25
        products = (
            (gradient_x, gradient_x),
            (gradient_y, gradient_y),
            (gradient_x, gradient_y),
            (gradient_x, error),
            (gradient_y, error),
        )
        return np.array([pool_cells(first * second) for first, second in products])

    def _update_correlation(self, band_pass: Floats) -> None:
        self.band_pass, self.energies = band_pass, pool_cells(band_pass * band_pass)
        self.correlation = pool_cells(band_pass[0] * band_pass[1]) / np.sqrt(
            self.energies[0] * self.energies[1] + np.float32(1e-3)
        )
        min_energy = self.energies.min(axis=0)
        self.match = self.valid_mask * ((self.correlation - 0.75) / 0.2).clip(0, 1) * min_energy / (min_energy + 1.5)

    def _equalize_sharpness(self) -> Floats:
        """Return `band_pass` with the sharper image blurred to match the other, and set `sharpness`."""
        coarse, weights = gaussian_blur(self.band_pass, 1.5), (self.match + 1e-3) / (self.energies + np.float32(4))
        fine = self.band_pass - coarse
        fine_energy, coarse_energy = (
            (pool_cells(band * band) * weights).sum(axis=(1, 2)) + 1e-6 for band in (fine, coarse)
        )
        self.sharpness = fine_energy / coarse_energy
        return np.asarray(coarse + fine * np.sqrt(self.sharpness.min() / self.sharpness)[:, None, None], np.float32)


def pool_cells(pixels: Floats) -> Floats:
    """Average (..., height, width) `pixels` over each cell, giving (..., rows, columns)."""
    return get_pooling_matrix(pixels.shape[-2]).T @ pixels @ get_pooling_matrix(pixels.shape[-1])


def compute_weighted_mean(values: Floats, weights: Floats) -> float:
    """Return the mean of `values` under `weights` of the same shape; 0 if all weights are 0."""
    return float(np.vdot(values, weights) / (weights.sum() + 1e-3))


def compute_color_residuals(cells: CellComparison) -> Floats:
    """Return (2, 3, rows, columns) residuals of a robust regression of each image's `cells.colors` on the other's."""
    targets = cells.colors.reshape(2, 3, -1)
    sources = targets[::-1] / np.float32(64)
    luma = sources[:, :1] - 2
    terms = np.concatenate([np.ones_like(luma), luma, luma**2, luma * luma**2, sources[:, 1:]], axis=1)
    prior = weights = (cells.match + 0.02 * cells.valid_mask).ravel()
    for _ in range(3):
        weighted = terms * weights
        coefficients = np.linalg.solve(weighted @ terms.mT + 0.01 * np.eye(6), weighted @ targets.mT).astype(np.float32)
        residuals = targets - coefficients.mT @ terms
        weights = prior / (1 + np.square(residuals).sum(axis=1, keepdims=True) / 40)
    return np.asarray(residuals.reshape(cells.colors.shape))


@lru_cache(maxsize=256)
def get_pooling_matrix(length: int, cell_radius: int = 0) -> Floats:
    """Return the (length, cells) matrix that averages `length` pixels over each cell and `cell_radius` neighbors."""
    membership = np.abs(np.arange(length)[:, None] // CELL_SIZE - np.arange(length // CELL_SIZE)) <= cell_radius
    return np.asarray(membership / membership.sum(axis=0), np.float32)


def find_matching_box(cells: CellComparison, residuals: Floats) -> tuple[slice, slice]:
    """Find the box of cells in which matches most outweigh mismatches.

    Args:
        cells: The compared pair.
        residuals: (2, 3, rows, columns) output of `compute_color_residuals`.

    Returns:
        The box's row and column slices.
    """
    color_mismatch = (np.abs(residuals).sum(axis=1).min(axis=0) / 12 - 1).clip(0, 1) * cells.valid_mask
    cell_scores = cells.match + 0.02 - 0.5 * np.maximum(cells.mismatch, color_mismatch * (1 - cells.match))
    rows = _find_max_subarray(cell_scores.clip(0).sum(axis=1) - 0.02 * cell_scores.clip(0).sum(axis=1).max())
    for _ in range(2):
        columns = _find_max_subarray(cell_scores[rows].sum(axis=0))
        rows = _find_max_subarray(cell_scores[:, columns].sum(axis=1))
    return rows, columns


def trim_overlap(overlap: Overlap, cells: CellComparison, box: tuple[slice, slice]) -> Overlap:
    """Shrink the overlap to each side of `box` that has a straight seam nearby and few matches outside.

    When a crop is pasted into a page, the geometric overlap also covers parts of the page around the crop.

    Args:
        overlap: The geometric overlap.
        cells: The pair compared over `overlap`.
        box: Row and column slices from `find_matching_box`.

    Returns:
        The trimmed overlap, or `overlap` if trimming would leave less than 2% of it.
    """
    rows, columns = box
    edges = list(compute_bounds(overlap.stored_polygon))
    for axis, (span, cross_span) in enumerate([(columns, rows), (rows, columns)]):
        grayscale, match = (array if axis else array.mT for array in (cells.grayscale, cells.match))
        difference = (grayscale[1] - grayscale[0] * cells.gain**0.5)[
            :, cross_span.start * CELL_SIZE : cross_span.stop * CELL_SIZE
        ]
        for end, (boundary, outside_match) in enumerate(
            [(span.start, match[: span.start]), (span.stop, match[span.stop :])]
        ):
            if not len(outside_match) or outside_match[:, cross_span].mean() > 0.3 * match[span, cross_span].mean():
                continue
            strip_start = max((boundary - 2) * CELL_SIZE, 0)
            boundary_strip = difference[strip_start : (boundary + 2) * CELL_SIZE]
            seam_contrasts = np.median(np.abs(boundary_strip[2:] - boundary_strip[:-2]), axis=1)
            if seam_contrasts.max() > _MIN_SEAM_CONTRAST:
                scale, offset = cells.grid.to_stored[axis, [axis, 2]].tolist()
                edges[axis + 2 * end] = (strip_start + int(seam_contrasts.argmax()) + 1.5) * scale + offset
    left, top, right, bottom = edges
    trimmed = Overlap.from_transform(overlap.transform, *overlap.extents, (left, top, right, bottom))
    return trimmed if left < right and top < bottom and trimmed.areas[0] > 0.02 * overlap.areas[0] else overlap


def _find_max_subarray(cell_scores: Floats) -> slice:
    """Return the non-empty slice of `cell_scores` with the largest sum."""
    prefix_sums = np.concatenate([[0], np.cumsum(cell_scores)])
    stop = int((prefix_sums[1:] - np.minimum.accumulate(prefix_sums[:-1])).argmax()) + 1
    return slice(int(prefix_sums[:stop].argmin()), stop)
