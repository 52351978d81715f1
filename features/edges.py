"""The `edges` space: a grid of gradient orientation histograms, which images of similar layout share."""

import numpy as np

from ..utils.arrays import l2_normalize
from .base import FeatureExtractor, FeatureSpace, ImageBatch, IndexConfig, ProjectionConfig, RankingConfig
from .descriptors import Descriptors, split_global_descriptors

GRID_SIZE, ORIENTATION_BINS = 6, 8


class EdgeExtractor(FeatureExtractor):
    """Extracts a histogram of unsigned gradient orientations in each of 6 x 6 cells."""

    recipe = "edges/1"

    def extract_descriptors(self, batch: ImageBatch) -> list[Descriptors]:
        """Return one descriptor of shape (1, 288), with a norm of at most 1, for each image of `batch`."""
        images = batch.gray_squares
        gradient_x = images[:, 1:-1, 2:] - images[:, 1:-1, :-2]
        gradient_y = images[:, 2:, 1:-1] - images[:, :-2, 1:-1]
        weights = np.sqrt(np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y))
        angles = np.arctan2(gradient_y, gradient_x)
        orientations = (angles * (ORIENTATION_BINS / np.pi) + (ORIENTATION_BINS + 0.5)).astype(np.int16)
        image_count, side = gradient_x.shape[:2]
        cells = np.arange(side, dtype=np.int16) * GRID_SIZE // side
        bins = (cells[:, None] * GRID_SIZE + cells) * ORIENTATION_BINS + (orientations & (ORIENTATION_BINS - 1))
        bin_count = GRID_SIZE * GRID_SIZE * ORIENTATION_BINS
        histograms = [np.bincount(bins[i].ravel(), weights[i].ravel(), bin_count) for i in range(image_count)]
        return split_global_descriptors(l2_normalize(np.sqrt(np.stack(histograms).astype(np.float32)), min_norm=1))


SPACE = FeatureSpace(
    "edges", EdgeExtractor(), IndexConfig(ProjectionConfig(rank=48, whiten=0.5)), RankingConfig(weight=0.33)
)
