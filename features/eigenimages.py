"""The only space of `--features pixels`: unnormalized gray values, as in eigenfaces."""

import numpy as np
from PIL import Image

from ..utils.arrays import Floats
from .base import FeatureExtractor, FeatureSpace, ImageBatch, IndexConfig, ProjectionConfig, RankingConfig
from .descriptors import Descriptors, split_global_descriptors

SIDE = 128


class EigenimageExtractor(FeatureExtractor):
    """Extracts 128 x 128 gray values."""

    recipe = "pixels-128/1"

    def extract_descriptors(self, batch: ImageBatch) -> list[Descriptors]:
        """Return one uint8 descriptor of shape (1, 16384) for each image of `batch`."""
        squares = [image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image in batch.gray_images]
        return split_global_descriptors(np.array(squares).reshape(len(squares), -1))


def compute_similarity(query: Floats, candidates: Floats) -> Floats:
    """Score (n, k) `candidates` against a (k,) `query`. An RMS difference of 32 gray levels scores 0.25."""
    rms_difference = np.linalg.norm(candidates - query, axis=1) / SIDE
    return np.asarray((32 / (32 + rms_difference)) ** 2)


SPACE = FeatureSpace(
    "pixels",
    EigenimageExtractor(),
    IndexConfig(ProjectionConfig(rank=128, whiten=0.0, normalize=False), min_training_size=2),
    RankingConfig(weight=1.0, compute_similarity=compute_similarity, enumerate_orientations=np.atleast_2d),
    image_shape=(SIDE, SIDE),
)
