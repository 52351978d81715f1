"""Batched copy verification for small images: coarse-to-fine affine alignment, then high-pass correlation."""

import numpy as np

from ..features.alignment import build_pixel_grid, refine_affine_warps, sample_bilinear
from ..utils.arrays import Floats, l2_normalize
from .crops import CROP_SIDE
from .patch_features import build_pooling_matrix

_PYRAMID_LEVELS = ((12, 6), (20, 5), (40, 4))  # (side in pixels, iterations)
_COMPARED_FRACTION = 0.88  # of each side; rotation leaves blank corners
_HIGH_PASS_CELLS = 5  # variation coarser than side / this is treated as illumination


def compute_aligned_correlations(fixed_images: Floats, moving_images: Floats) -> Floats:
    """Align each pair of images, and correlate their high frequencies.

    Args:
        fixed_images: (n, 64, 64) grayscale images.
        moving_images: (n, 64, 64) grayscale images to warp onto them.

    Returns:
        (n,) correlations from 0 to 1. A pair that overlaps by less than about half of its area gets 0.
    """
    warps = np.tile(np.eye(2, 3, dtype=np.float32), (len(fixed_images), 1, 1))
    for side, iteration_count in _PYRAMID_LEVELS:
        fixed, moving = _downsample_images(fixed_images, side), _downsample_images(moving_images, side)
        warps = refine_affine_warps(fixed, moving, warps, iteration_count)
    grid = build_pixel_grid(side)
    warped, inside = sample_bilinear(moving, warps @ grid)
    inside *= np.abs(grid[:2]).max(axis=0) < _COMPARED_FRACTION
    overlap = inside.mean(axis=1) * np.minimum(np.abs(np.linalg.det(warps[:, :, :2])), 1)
    # Regress on the square and the second derivatives too, to allow for tone curves, blur and sharpening.
    second_derivatives = (np.diff(fixed, 2, axis, fixed.take([0], axis), fixed.take([-1], axis)) for axis in (1, 2))
    mask = inside.reshape(fixed.shape)
    regressors = np.stack(
        [_apply_high_pass(regressor, mask) for regressor in (fixed, fixed * fixed / 255, *second_derivatives)], axis=1
    )
    products = regressors @ _apply_high_pass(warped.reshape(fixed.shape), mask)[:, :, None]
    coefficients = np.linalg.solve(regressors @ regressors.transpose(0, 2, 1) + 1e-4 * np.eye(4), products)
    return np.asarray(np.sqrt((coefficients * products).sum(axis=(1, 2)).clip(0, 1)) * (overlap > 0.4), np.float32)


def _downsample_images(gray_images: Floats, side: int) -> Floats:
    pooling_matrix = build_pooling_matrix(side, CROP_SIDE, 0.55)
    return np.asarray(pooling_matrix @ gray_images @ pooling_matrix.T)


def _apply_high_pass(images: Floats, inside: Floats) -> Floats:
    side = images.shape[1]
    blur = build_pooling_matrix(side, side, side / _HIGH_PASS_CELLS / 2)
    illumination = blur @ (images * inside) @ blur.T / (blur @ inside @ blur.T + 1e-6)
    return l2_normalize(((images - illumination) * inside).reshape(len(images), -1), soft_norm=4)
