"""Extraction of one fixed-length descriptor per image, for each kind of features."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ..utils.arrays import Floats, l2_normalize, sample_evenly
from ..utils.threads import count_usable_cores, limit_blas_threads
from .crops import CROP_SIDE, CropBatch, convert_to_gray, stack_square_crops
from .patch_features import PATCH_SCALES, FilterBank, build_pooling_matrix, compute_patch_features, fit_filter_bank
from .synthetic_negatives import generate_dead_leaves

_COLOR_GRID_SIDE = 16
_COLOR_CELLS_PER_SIDE = 3
_HUE_BINS = 12
_BRIGHTNESS_BINS = 8
_SATURATION_BIN_CENTERS = np.array([0.15, 0.45, 0.9], np.float32)
_RGB_TO_OPPONENT = np.array([[1, -0.5, -0.5], [0, 0.866, -0.866]], np.float32)
_GAUSSIAN_WINDOW = np.exp(-0.5 * (np.linspace(-1, 1, _COLOR_GRID_SIDE, dtype=np.float32) / 0.55) ** 2)
_CENTER_WEIGHTS = np.outer(_GAUSSIAN_WINDOW, _GAUSSIAN_WINDOW).ravel()
_COLOR_DIMENSION = _COLOR_CELLS_PER_SIDE**2 * _HUE_BINS * len(_SATURATION_BIN_CENTERS)
_BRIGHTNESS_DIMENSION = _COLOR_CELLS_PER_SIDE**2 * _BRIGHTNESS_BINS

# A visual descriptor has five blocks: coarse, medium and fine patch features, color, and brightness.
BLOCK_DIMENSIONS = (*(scale.dimension for scale in PATCH_SCALES), _COLOR_DIMENSION, _BRIGHTNESS_DIMENSION)
DEFAULT_BLOCK_WEIGHTS: tuple[float, ...] = (1.0, 1.0, 0.8, 1.0, 0.2)
_BATCH_SIZE = 32
_MAX_THREADS = 4  # more threads would only contend for the GIL
_FIT_SAMPLE_SIZE = 160


def compute_color_histograms(images: Floats) -> tuple[Floats, Floats]:
    """Compute spatially pooled hue-saturation and brightness histograms.

    Color votes are weighted by saturation and by proximity to the center, so that a small saturated object
    outweighs its background.

    Args:
        images: (n, 64, 64, 3) RGB values from 0 to 255.

    Returns:
        (n, 324) color histograms, which are zero for gray images, and (n, 72) brightness histograms.
    """
    downsampling = build_pooling_matrix(_COLOR_GRID_SIDE, CROP_SIDE, 0.4)
    rgb = (downsampling @ np.ascontiguousarray(images.transpose(0, 3, 1, 2)) @ downsampling.T).reshape(
        -1, 3, _COLOR_GRID_SIDE**2
    )
    red_green, yellow_blue = (_RGB_TO_OPPONENT @ rgb).transpose(1, 0, 2)[:, :, None]
    brightness = rgb.max(axis=1, keepdims=True)
    saturation = np.hypot(red_green, yellow_blue) / (brightness + 16)
    hue_offsets = (
        np.arctan2(yellow_blue, red_green) / (2 * np.pi) * _HUE_BINS - np.arange(_HUE_BINS, dtype=np.float32)[:, None]
    )
    hue_weights = _compute_triangular_weights((hue_offsets + _HUE_BINS / 2) % _HUE_BINS - _HUE_BINS / 2, 1.5)
    saturation_weights = (
        _compute_triangular_weights(saturation - _SATURATION_BIN_CENTERS[:, None], 0.45)
        * np.maximum(saturation - 0.04, 0)
        * saturation
        * _CENTER_WEIGHTS
    )
    color_votes = (hue_weights[:, :, None] * saturation_weights[:, None]).reshape(len(rgb), -1, _COLOR_GRID_SIDE**2)
    brightness_votes = _compute_triangular_weights(
        brightness / 255 * (_BRIGHTNESS_BINS - 1) - np.arange(_BRIGHTNESS_BINS, dtype=np.float32)[:, None], 1.5
    )
    return l2_normalize(_pool_histograms(color_votes), soft_norm=0.1), l2_normalize(_pool_histograms(brightness_votes))


def _compute_triangular_weights(distances: Floats, radius: float) -> Floats:
    return np.asarray(np.maximum(1 - np.abs(distances) / radius, 0), np.float32)


def _pool_histograms(votes: Floats) -> Floats:
    pooling_matrix = build_pooling_matrix(_COLOR_CELLS_PER_SIDE, _COLOR_GRID_SIDE, 0.6)
    cells = pooling_matrix @ votes.reshape(len(votes), -1, _COLOR_GRID_SIDE, _COLOR_GRID_SIDE) @ pooling_matrix.T
    return np.asarray(np.sqrt(cells).reshape(len(votes), -1), np.float32)


@dataclass(frozen=True, eq=False)
class DescriptorExtractor:
    """A fitted mapping from images to descriptors.

    Attributes:
        features: "visual", "pixels", "neural" or "words".
        filter_banks: One per entry of `PATCH_SCALES`; empty unless `features` is "visual".
        block_weights: One per entry of `BLOCK_DIMENSIONS`; empty unless `features` is "visual".
    """

    features: str
    filter_banks: tuple[FilterBank, ...] = ()
    block_weights: tuple[float, ...] = ()

    @property
    def dimension(self) -> int:
        """The length of a `visual` or `pixels` descriptor. A pretrained model determines its own."""
        return CROP_SIDE * CROP_SIDE if self.features == "pixels" else sum(BLOCK_DIMENSIONS)

    def compute_descriptors(self, batch: CropBatch) -> Floats:
        """Return the (n, d) descriptors of `batch`: values from 0 to 1 for `pixels`, otherwise unit vectors."""
        if batch.embeddings is not None:
            return l2_normalize(batch.embeddings)
        descriptors = np.empty((len(batch), self.dimension), np.float32)

        def describe_chunk(start: int) -> None:
            descriptors[start : start + _BATCH_SIZE] = self._describe_images(
                stack_square_crops(batch.crops[start : start + _BATCH_SIZE])
            )

        with limit_blas_threads():
            if len(batch) <= _BATCH_SIZE:
                describe_chunk(0)
            else:
                with ThreadPoolExecutor(min(count_usable_cores(), _MAX_THREADS)) as pool:
                    list(pool.map(describe_chunk, range(0, len(batch), _BATCH_SIZE)))
        return descriptors

    def _describe_images(self, images: Floats) -> Floats:
        gray_images = convert_to_gray(images)
        if self.features == "pixels":
            return gray_images.reshape(len(gray_images), -1) / np.float32(255)
        patch_blocks = (
            compute_patch_features(gray_images, *pair) for pair in zip(PATCH_SCALES, self.filter_banks, strict=True)
        )
        blocks = (*patch_blocks, *compute_color_histograms(images))
        return l2_normalize(
            np.hstack([block * weight for block, weight in zip(blocks, self.block_weights, strict=True)])
        )


def fit_descriptor_extractor(features: str, batch: CropBatch) -> DescriptorExtractor:
    """Learn the filter banks that `features` needs, if any.

    Args:
        features: The kind of descriptor.
        batch: Training images. Dead leaves images are added, since these may be too few or too uniform.

    Returns:
        The extractor, with the default block weights.
    """
    if features != "visual":
        return DescriptorExtractor(features)
    sample = batch.select_indices(sample_evenly(len(batch), _FIT_SAMPLE_SIZE))
    gray_images = convert_to_gray(stack_square_crops([*sample.crops, *generate_dead_leaves()]))
    return DescriptorExtractor(
        features, tuple(fit_filter_bank(gray_images, scale) for scale in PATCH_SCALES), DEFAULT_BLOCK_WEIGHTS
    )
