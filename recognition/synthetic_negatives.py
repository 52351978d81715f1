"""Seeded synthetic images, used as background examples and to regularize filter learning."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..utils.arrays import Pixels
from .crops import CROP_SIDE

_DEAD_LEAVES_COUNT = 32
_NEGATIVE_COUNT = 300


@cache
def generate_dead_leaves() -> list[Pixels]:
    """Return 32 gray (64, 64, 3) images of the dead leaves model, whose edge statistics resemble photographs'."""
    rng = np.random.default_rng(0)
    images = []
    for _ in range(_DEAD_LEAVES_COUNT):
        image = Image.new("L", (2 * CROP_SIDE, 2 * CROP_SIDE), 128)
        draw = ImageDraw.Draw(image)
        for radius in np.geomspace(CROP_SIDE, 2, 80):
            center, radii = rng.uniform(0, 2 * CROP_SIDE, 2), radius * rng.uniform(0.3, 1, 2)
            draw.ellipse([*(center - radii), *(center + radii)], int(rng.integers(20, 236)))
        images.append(np.asarray(image.reduce(2).convert("RGB")))
    return images


@cache
def generate_negatives() -> list[Pixels]:
    """Return 300 (64, 64, 3) images of random shapes, which represent images unrelated to every class."""
    rng = np.random.default_rng(0)
    return [_draw_random_shapes(rng) for _ in range(_NEGATIVE_COUNT)]


def _draw_random_shapes(rng: np.random.Generator) -> Pixels:
    shape_count, saturation, max_offset = (
        rng.integers(8, 120),
        rng.choice([0, 0.15, 0.4, 1]),
        rng.choice([20, 35, CROP_SIDE]),
    )
    tints = saturation * (rng.uniform(-50, 50, 3) + rng.normal(0, 60, (shape_count + 1, 3)))
    background, *colors = map(
        tuple, (rng.uniform(0, 255, (shape_count + 1, 1)) + tints).clip(0, 255).astype(int).tolist()
    )
    radii = np.geomspace(rng.uniform(30, CROP_SIDE), rng.uniform(2, 8), shape_count)[:, None]
    centers = rng.normal(CROP_SIDE, 6, 2) + rng.uniform(-1, 1, (shape_count, 2)) * np.maximum(
        max_offset - 0.6 * radii, 3
    )
    half_sizes = radii * rng.uniform(0.25, 1, (shape_count, 2))
    boxes = np.hstack([centers - half_sizes, centers + half_sizes]).tolist()
    triangles = (np.tile(centers, 3) + rng.normal(0, 0.7, (shape_count, 6)) * radii).tolist()
    image = Image.new("RGB", (2 * CROP_SIDE, 2 * CROP_SIDE), background)
    draw = ImageDraw.Draw(image)
    for kind, box, triangle, color in zip(rng.integers(4, size=shape_count), boxes, triangles, colors, strict=True):
        (draw.polygon, draw.rectangle, draw.ellipse, draw.ellipse)[kind](box if kind else triangle, color)
    blurred = image.reduce(2).filter(ImageFilter.GaussianBlur(rng.uniform(0, 1)))
    noise = rng.normal(0, rng.uniform(0, 4), (CROP_SIDE, CROP_SIDE, 1))
    return np.asarray((np.asarray(blurred) + noise).clip(0, 255), np.uint8)
