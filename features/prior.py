"""Synthetic descriptors that regularize the PCA of a library with too few images to span a feature space."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .base import FeatureSpace, run_extractors, select_preview_extractors
from .preview import make_preview

_IMAGE_COUNT = 48
_EMBEDDING_COUNT = 256


def generate_prior(space: FeatureSpace, descriptors: NDArray[Any]) -> NDArray[Any]:
    """Return (m, d) synthetic descriptors of `space`, to be fitted together with the real (n, d) `descriptors`."""
    if space.requires_model:  # random directions of the same norm, because a refit must not need the model
        noise = np.random.default_rng(0).standard_normal((_EMBEDDING_COUNT, descriptors.shape[1]), dtype=np.float32)
        return np.asarray(noise * np.sqrt(np.mean(np.square(descriptors))), np.float32)
    descriptor_sets = run_extractors(select_preview_extractors([space]), generate_prior_previews())
    return np.concatenate([descriptor_set[space.recipe].values for descriptor_set in descriptor_sets])


@cache
def generate_prior_previews() -> list[bytes]:
    """Return preview JPEGs that, like photographs, are mostly smooth with some sharp edges."""
    rng = np.random.default_rng(0)

    def generate_noise(grid_size: int) -> Image.Image:
        luminance = rng.normal(0, 50, (grid_size, grid_size, 1))
        values = luminance + rng.normal(rng.normal(128, 30, 3), 20, (grid_size, grid_size, 3))
        return Image.fromarray(values.clip(0, 255).astype(np.uint8)).resize((128, 128), Image.Resampling.BILINEAR)

    def generate_image() -> Image.Image:
        mask = generate_noise(9).convert("L").convert("1", dither=Image.Dither.NONE)
        return Image.blend(Image.composite(generate_noise(3), generate_noise(6), mask), generate_noise(24), 0.25)

    return [make_preview(generate_image()) for _ in range(_IMAGE_COUNT)]
