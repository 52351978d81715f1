"""Linear filters over the last two axes of float32 arrays. Leading axes are batch axes."""

from functools import lru_cache

import numpy as np

from ...features.keypoints import build_gaussian_matrix
from ...utils.arrays import Floats

_BLOCK_SIZE, _BLOCK_OVERLAP = (
    96,
    10,
)  # pixels; the blur matrix is banded, so long axes are processed in blocks


@lru_cache(maxsize=1024)
def _get_blur_matrices(length: int, sigma: float) -> tuple[Floats, Floats]:
    """Return the (length, length) Gaussian convolution matrix and its contiguous transpose."""
    matrix = build_gaussian_matrix(length, sigma)
    return matrix, np.ascontiguousarray(matrix.T)


def gaussian_blur(pixels: Floats, sigma: float) -> Floats:
    """Return (..., height, width) `pixels` blurred with a standard deviation of `sigma` pixels, at most 2.5."""
    height, width = pixels.shape[-2:]
    if max(height, width) > 2 * _BLOCK_SIZE:
        return _blur_rows(_blur_rows(pixels.swapaxes(-1, -2), sigma).swapaxes(-1, -2), sigma)
    return _get_blur_matrices(height, sigma)[0] @ pixels @ _get_blur_matrices(width, sigma)[1]


def _blur_rows(pixels: Floats, sigma: float) -> Floats:
    """Blur the last axis in overlapping blocks, so that the cost is linear in its length."""
    blurred = np.empty(pixels.shape, np.float32)
    for start in range(0, pixels.shape[-1], _BLOCK_SIZE):
        padded_start = max(start - _BLOCK_OVERLAP, 0)
        block = pixels[..., padded_start : start + _BLOCK_SIZE + _BLOCK_OVERLAP]
        matrix = _get_blur_matrices(block.shape[-1], sigma)[1]
        blurred[..., start : start + _BLOCK_SIZE] = (
            block @ matrix[:, start - padded_start : start - padded_start + _BLOCK_SIZE]
        )
    return blurred


def compute_gradients(pixels: Floats) -> Floats:
    """Return the (2, ..., height, width) central differences of `pixels` in x and y; they are 0 at the borders."""
    gradients = np.zeros((2, *pixels.shape), np.float32)
    gradients[0, ..., 1:-1] = pixels[..., 2:] - pixels[..., :-2]
    gradients[1, ..., 1:-1, :] = pixels[..., 2:, :] - pixels[..., :-2, :]
    return gradients / np.float32(2)


def subtract_local_mean(pixels: Floats, mask: Floats) -> Floats:
    """High-pass filter (..., height, width) `pixels` inside a (height, width) `mask` of 0 and 1; 0 outside it."""
    return (pixels - gaussian_blur(pixels * mask, 2.5) / (gaussian_blur(mask, 2.5) + np.float32(1e-6))) * mask


def compute_edge_strength(grayscale: Floats) -> Floats:
    """Return each pixel's absolute differences from its upper and left neighbors, summed, in `grayscale`'s shape."""
    differences = np.zeros(grayscale.shape, np.float32)
    differences[..., 1:, :] = np.abs(grayscale[..., 1:, :] - grayscale[..., :-1, :])
    differences[..., 1:] += np.abs(grayscale[..., 1:] - grayscale[..., :-1])
    return differences
