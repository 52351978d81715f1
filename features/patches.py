"""The `patches` space: local descriptors at keypoints, which find the edited copies of an image."""

import math

import numpy as np

from . import patch_descriptors
from .base import FeatureExtractor, FeatureSpace, ImageBatch, IndexConfig, IndexLayout, ProjectionConfig
from .descriptors import Descriptors

_MAX_LIST_COUNT = 32768


class PatchExtractor(FeatureExtractor):
    """Extracts a normalized patch at each keypoint."""

    recipe = "patches/1"

    def extract_descriptors(self, batch: ImageBatch) -> list[Descriptors]:
        """Return the local descriptors of each image of `batch`, with their keypoint geometry."""
        return patch_descriptors.describe_previews([np.asarray(image) for image in batch.gray_images])


def choose_layout(image_count: int) -> IndexLayout:
    """Return the layout of a product-quantized index for the patches of `image_count` images."""
    list_count = round(2.2 * math.sqrt(image_count * patch_descriptors.PATCHES_PER_IMAGE))
    return IndexLayout(min(list_count, _MAX_LIST_COUNT), patch_descriptors.CODE_BYTES)


SPACE = FeatureSpace(
    "patches",
    PatchExtractor(),
    IndexConfig(ProjectionConfig(patch_descriptors.RANK, patch_descriptors.WHITEN, is_local=True), choose_layout),
)
