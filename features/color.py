"""The `colour` space: a histogram of hue, saturation and value, which is robust to a change of viewpoint."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..utils.arrays import l2_normalize
from .base import FeatureExtractor, FeatureSpace, ImageBatch, IndexConfig, ProjectionConfig, RankingConfig
from .descriptors import Descriptors, split_global_descriptors

HUE_BINS, SATURATION_BINS, VALUE_BINS = 16, 6, 4
COUNT_EXPONENT = 0.3  # compresses the counts, so that a large background does not dominate the subject
CENTER_WEIGHT_DECAY = 1.5


class ColorExtractor(FeatureExtractor):
    """Extracts a softly binned HSV histogram in which central pixels weigh most."""

    recipe = "colour/1"

    def extract_descriptors(self, batch: ImageBatch) -> list[Descriptors]:
        """Return one unit descriptor of shape (1, 384) for each image of `batch`."""
        image_count, side = batch.rgb_squares.shape[:2]
        quantized = batch.rgb_squares.reshape(image_count, -1, 3) >> 2
        colors = quantized[..., 0].astype(np.int32) << 12 | quantized[..., 1].astype(np.int32) << 6 | quantized[..., 2]
        weights, fine_bin_count = _build_center_weights(side), 8 * HUE_BINS * SATURATION_BINS * VALUE_BINS
        counts = [np.bincount(bins, weights, fine_bin_count) for bins in _build_fine_bin_table().take(colors)]
        fine_histograms = np.array(counts, np.float32).reshape(image_count, 2 * HUE_BINS, -1)
        pooling = np.kron(_build_pooling_matrix(SATURATION_BINS, False), _build_pooling_matrix(VALUE_BINS, False))
        histograms = _build_pooling_matrix(HUE_BINS, True) @ fine_histograms @ pooling.T
        return split_global_descriptors(l2_normalize(histograms.reshape(image_count, -1) ** COUNT_EXPONENT))


@cache
def _build_fine_bin_table() -> NDArray[np.int16]:
    """Map each color of 6 bits a channel to its bin in a histogram of twice the final resolution."""
    levels = np.arange(2, 256, 4, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"), axis=-1).reshape(64, -1, 3)
    hue, saturation, value = np.asarray(Image.fromarray(cube).convert("HSV"), np.int16).reshape(-1, 3).T
    bins = ((hue * HUE_BINS >> 7) * 2 * SATURATION_BINS + (saturation * SATURATION_BINS >> 7)) * 2 * VALUE_BINS
    return np.asarray(bins + (value * VALUE_BINS >> 7), np.int16)


@cache
def _build_pooling_matrix(bin_count: int, is_circular: bool) -> NDArray[np.float32]:
    """Return the (bin_count, 2 bin_count) weights that split each fine bin linearly between its two nearest bins."""
    distances = np.abs((np.arange(2 * bin_count) + 0.5) / 2 - (np.arange(bin_count)[:, None] + 0.5))
    weights = np.maximum(1 - (np.minimum(distances, bin_count - distances) if is_circular else distances), 0)
    return np.asarray(weights / weights.sum(axis=0), np.float32)


@cache
def _build_center_weights(side: int) -> NDArray[np.float64]:
    offsets = np.linspace(-1, 1, side)
    return np.exp(-CENTER_WEIGHT_DECAY * (offsets[:, None] ** 2 + offsets**2)).ravel()


SPACE = FeatureSpace(
    "colour", ColorExtractor(), IndexConfig(ProjectionConfig(rank=96, whiten=0.5)), RankingConfig(weight=0.42)
)
