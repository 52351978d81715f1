"""Synthesizing any number of distinct images, each a blend of three rotated, cropped and tinted photos."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

IMAGES_PER_DIRECTORY = 1000
SIZES = [(192, 144), (144, 192), (208, 136)]


def synthesize_images(sources: list[Path], output_directory: Path, count: int) -> list[Path]:
    """Write `count` images from the photos `sources` below `output_directory`, and return their directories.

    Complete directories from an earlier run are reused.
    """
    directories = [output_directory / f"{number:04}" for number in range(count // IMAGES_PER_DIRECTORY)]
    with ProcessPoolExecutor() as pool:
        list(
            pool.map(
                partial(_fill_directory, sources), [directory for directory in directories if not directory.exists()]
            )
        )
    return directories


def _fill_directory(sources: list[Path], directory: Path) -> None:
    rng, noise = Random(directory.name), np.random.default_rng(int(directory.name))
    layers = [_build_layer(path, rng) for path in rng.sample(sources, 150)]
    blend_mask = Image.fromarray(noise.normal(128, 170, (24, 24)).clip(0, 255).astype(np.uint8))
    blend_mask = blend_mask.resize((1400, 1400), Image.Resampling.BILINEAR)
    partial_directory = directory.with_suffix(".partial")
    partial_directory.mkdir(parents=True, exist_ok=True)
    for number in range(IMAGES_PER_DIRECTORY):
        size = rng.choice(SIZES)
        image, *others = (_crop_randomly(layer, size, rng) for layer in rng.sample(layers, 3))
        for other in others:
            image.paste(other, mask=_crop_randomly(blend_mask, size, rng))
        image.save(partial_directory / f"{number:03}.jpg", quality=80)
    partial_directory.rename(directory)


def _build_layer(path: Path, rng: Random) -> Image.Image:
    photo = Image.open(path).convert("RGB")
    side = rng.randint(330, 480)
    photo = photo.resize((side, round(side * rng.uniform(0.95, 1.3))), Image.Resampling.BILINEAR)
    photo = photo.rotate(rng.uniform(0, 360) if rng.random() < 0.3 else rng.uniform(-20, 20), Image.Resampling.BILINEAR)
    photo = photo.crop((photo.width * 0.15, photo.height * 0.15, photo.width * 0.85, photo.height * 0.85))
    curves = [255 * np.linspace(0, 1, 256) ** rng.uniform(0.75, 1.35) for _ in range(3)]
    photo = photo.point(np.concatenate(curves).astype(int).tolist())
    return photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else photo


def _crop_randomly(image: Image.Image, size: tuple[int, int], rng: Random) -> Image.Image:
    left, top = rng.randint(0, image.width - size[0]), rng.randint(0, image.height - size[1])
    return image.crop((left, top, left + size[0], top + size[1]))
