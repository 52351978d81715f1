"""The `pixels` space: the whole image as a vector of gray values."""

import numpy as np
from PIL import Image

from ..utils.arrays import Floats, l2_normalize
from .base import FeatureExtractor, FeatureSpace, ImageBatch, IndexConfig, ProjectionConfig, RankingConfig
from .descriptors import ORIENTATIONS, Descriptors, split_global_descriptors

SIDE = 32


class PixelExtractor(FeatureExtractor):
    """Extracts 32 x 32 gray values with zero mean and unit norm, which makes them invariant to tone changes."""

    recipe = "pixels-32/1"

    def extract_descriptors(self, batch: ImageBatch) -> list[Descriptors]:
        """Return one descriptor of shape (1, 1024) for each image of `batch`."""
        row_sums = batch.gray_squares[:, ::2] + batch.gray_squares[:, 1::2]
        values = (row_sums[:, :, ::2] + row_sums[:, :, 1::2]).reshape(-1, SIDE * SIDE)
        values -= values.mean(axis=1, keepdims=True)
        # The minimum norm, about half a gray level, keeps the noise of a blank image from being amplified.
        return split_global_descriptors(l2_normalize(values, min_norm=2 * SIDE))


def enumerate_orientations(descriptor: Floats) -> Floats:
    """Return the (1024,) `descriptor` in each of `ORIENTATIONS`, as an array of shape (8, 1024)."""
    image = Image.fromarray(descriptor.reshape(SIDE, SIDE))
    variants = (image if orientation is None else image.transpose(orientation) for orientation in ORIENTATIONS)
    return np.stack([np.asarray(variant).ravel() for variant in variants])


SPACE = FeatureSpace(
    "pixels",
    PixelExtractor(),
    IndexConfig(ProjectionConfig(rank=96, whiten=0.4)),
    RankingConfig(weight=0.1, enumerate_orientations=enumerate_orientations),
    image_shape=(SIDE, SIDE),
)
