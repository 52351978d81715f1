"""Splits an image into blocks on JPEG's grid, and computes their DCT coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from ...utils.arrays import Floats

JPEG_BLOCK_SIDE = 8
_INDICES = np.arange(JPEG_BLOCK_SIDE)
_DCT_1D = np.cos(np.outer(2 * _INDICES + 1, _INDICES) * np.pi / 16) / np.where(_INDICES, 2, 8**0.5)
_DCT_BASIS = np.kron(_DCT_1D, _DCT_1D).astype(np.float32)  # (64 pixels, 64 coefficients)


def split_blocks(values: Image.Image | Floats, side: int = JPEG_BLOCK_SIDE) -> Floats:
    """Split into complete blocks. Partial blocks at the right and bottom edges are omitted.

    Args:
        values: A single-channel image, or an array of shape (height, width).
        side: The side of a block in pixels.

    Returns:
        An array of shape (height // side, width // side, side, side).
    """
    array = np.asarray(values, np.float32)
    row_count, column_count = array.shape[0] // side, array.shape[1] // side
    return array[: row_count * side, : column_count * side].reshape(row_count, side, column_count, side).swapaxes(1, 2)


def compute_dct(blocks: Floats) -> Floats:
    """Apply JPEG's orthonormal discrete cosine transform.

    Args:
        blocks: An array of shape (..., 8, 8).

    Returns:
        The coefficients in row-major order, with shape (..., 64). The first is 8 times the block's mean.
    """
    return np.asarray(blocks.reshape(*blocks.shape[:-2], JPEG_BLOCK_SIDE**2) @ _DCT_BASIS)


def get_quantization_steps(tables: Mapping[int, Sequence[int]]) -> Floats:
    """Return the luma steps from Pillow's `quantization` tables, with shape (64,), in the order of `compute_dct`."""
    return np.array(tables[min(tables)], np.float32).clip(1)
