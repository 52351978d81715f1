"""Illumination-invariant local features, after the single-layer networks of Coates, Lee and Ng (2011).

Each patch of the log image is projected on whitened eigenpatches and L2-normalized, which removes brightness and
contrast. Its soft-thresholded cosines to a k-means codebook are pooled over a grid of cells, and a second PCA
reduces each cell's histogram.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from ..pca.fit import fit_basis
from ..utils.arrays import Floats, fit_spherical_kmeans, l2_normalize, sample_evenly
from .crops import CROP_SIDE


@dataclass(frozen=True)
class PatchScale:
    """The hyperparameters of the features at one scale."""

    image_side: int  # pixels
    patch_side: int
    eigenpatch_count: int
    whitening_power: float
    codebook_size: int  # each codeword also represents its negative
    min_cosine: float  # soft threshold on a patch's response to a codeword
    cells_per_side: int
    pooling_sigma: float  # in cells
    components_per_cell: int  # PCA components per cell

    @property
    def dimension(self) -> int:
        """The length of this scale's block of a descriptor."""
        return self.cells_per_side**2 * self.components_per_cell


# The coarse scale tolerates pose changes, and the fine scale discriminates details under hard shadows.
PATCH_SCALES = (
    PatchScale(
        image_side=48,
        patch_side=7,
        eigenpatch_count=20,
        whitening_power=1.0,
        codebook_size=128,
        min_cosine=0.5,
        cells_per_side=4,
        pooling_sigma=0.5,
        components_per_cell=96,
    ),
    PatchScale(
        image_side=32,
        patch_side=5,
        eigenpatch_count=12,
        whitening_power=1.2,
        codebook_size=64,
        min_cosine=0.45,
        cells_per_side=8,
        pooling_sigma=0.4,
        components_per_cell=64,
    ),
    PatchScale(
        image_side=64,
        patch_side=5,
        eigenpatch_count=12,
        whitening_power=1.6,
        codebook_size=16,
        min_cosine=0.3,
        cells_per_side=16,
        pooling_sigma=0.4,
        components_per_cell=12,
    ),
)
_BATCH_SIZE = 2  # images whose filter responses fit in the CPU cache
_MIN_CONTRAST = 0.02  # patches with less contrast are treated as noise


@dataclass(frozen=True, eq=False)
class FilterBank:
    """The learned parameters of one scale.

    Attributes:
        eigenpatches: (e, patch_side²) whitened principal axes of the patches.
        codebook: (w, e) spherical k-means centroids.
        mean: (2w,) mean cell histogram.
        axes: (k, 2w) scaled principal axes of the cell histograms.
    """

    eigenpatches: Floats
    codebook: Floats
    mean: Floats
    axes: Floats


def fit_filter_bank(gray_images: Floats, scale: PatchScale) -> FilterBank:
    """Learn the filters of one `scale` from (n, 64, 64) `gray_images` with values from 0 to 255."""
    patches = _extract_patches(gray_images[sample_evenly(len(gray_images), 48)], scale)[:, :, ::7]
    patches = patches.transpose(0, 2, 1).reshape(-1, scale.patch_side**2)
    patches = l2_normalize(patches - patches.mean(axis=1, keepdims=True), soft_norm=0.05)
    basis = fit_basis(patches, rank=scale.eigenpatch_count)
    eigenpatches = basis.axes * ((basis.variances[0] / basis.variances) ** (scale.whitening_power / 2))[:, None]
    initial_codebook = l2_normalize(
        np.random.default_rng(0).standard_normal((scale.codebook_size, len(eigenpatches)), np.float32)
    )
    codebook = fit_spherical_kmeans(
        l2_normalize(patches @ eigenpatches.T, soft_norm=_MIN_CONTRAST), initial_codebook, 8, inertia=1e-3
    )
    histograms = _compute_histograms(gray_images, scale, eigenpatches, codebook).reshape(-1, 2 * scale.codebook_size)
    basis = fit_basis(histograms, rank=scale.components_per_cell)
    gains = (basis.variances + basis.variances[0] * 1e-4) ** -0.3
    gains /= np.sqrt(scale.cells_per_side**2 * (gains**2 @ basis.variances))  # unit mean squared norm
    return FilterBank(eigenpatches, codebook, basis.mean, basis.axes * gains[:, None])


def compute_patch_features(gray_images: Floats, scale: PatchScale, filter_bank: FilterBank) -> Floats:
    """Map (n, 64, 64) `gray_images` to (n, `scale.dimension`) unit vectors, using that scale's `filter_bank`."""
    histograms = _compute_histograms(gray_images, scale, filter_bank.eigenpatches, filter_bank.codebook)
    return l2_normalize(((histograms - filter_bank.mean) @ filter_bank.axes.T).reshape(len(gray_images), -1))


@cache
def build_pooling_matrix(output_size: int, input_size: int, sigma: float) -> Floats:
    """Return the (`output_size`, `input_size`) matrix of 1-D Gaussian pooling, with `sigma` in output cells."""
    distances = (np.arange(input_size) + 0.5) * output_size / input_size - (np.arange(output_size)[:, None] + 0.5)
    windows = np.exp(-0.5 * (distances / sigma) ** 2)
    windows[windows < 1e-6] = 0  # denormal numbers are slow
    return np.asarray(windows / windows.sum(axis=1, keepdims=True), np.float32)


@cache
def _build_resize_matrix(side: int) -> Floats:
    identity = Image.fromarray(np.eye(CROP_SIDE, dtype=np.float32))
    return np.asarray(identity.resize((CROP_SIDE, side), Image.Resampling.LANCZOS))


def _extract_patches(gray_images: Floats, scale: PatchScale) -> Floats:
    """Return the log-intensity patch around every pixel, as (n, patch_side², image_side²)."""
    margin = scale.patch_side // 2
    padded = _build_resize_matrix(scale.image_side)[
        np.arange(-margin, scale.image_side + margin).clip(0, scale.image_side - 1)
    ]
    log_images = np.log(np.maximum(padded @ gray_images @ padded.T, 0) + np.float32(1))
    windows = sliding_window_view(log_images, (scale.image_side, scale.image_side), axis=(1, 2))
    return np.asarray(windows.reshape(len(gray_images), scale.patch_side**2, -1))


def _compute_histograms(gray_images: Floats, scale: PatchScale, eigenpatches: Floats, codebook: Floats) -> Floats:
    """Return each cell's pooled response to each codeword and its negative, as (n, cells, 2 * codebook_size)."""
    pooling_matrix = build_pooling_matrix(scale.cells_per_side, scale.image_side, scale.pooling_sigma)
    histograms = np.empty(
        (len(gray_images), 2, scale.codebook_size, scale.cells_per_side, scale.cells_per_side), np.float32
    )
    for start in range(0, len(gray_images), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        cosines = codebook @ l2_normalize(
            eigenpatches @ _extract_patches(gray_images[batch], scale), axis=1, soft_norm=_MIN_CONTRAST
        )
        cosines -= cosines.clip(-scale.min_cosine, scale.min_cosine)
        signed = cosines.reshape(-1, scale.image_side) @ pooling_matrix.T
        unsigned = np.abs(cosines, out=cosines).reshape(-1, scale.image_side) @ pooling_matrix.T
        for sign, pooled_rows in enumerate((unsigned + signed, unsigned - signed)):
            histograms[batch, sign] = pooling_matrix @ pooled_rows.reshape(
                -1, scale.codebook_size, scale.image_side, scale.cells_per_side
            )
    roots = np.sqrt(histograms.clip(min=0)).reshape(len(gray_images), 2 * scale.codebook_size, -1)
    return l2_normalize(roots, axis=1, soft_norm=0.02).transpose(0, 2, 1)
