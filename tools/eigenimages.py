"""The mean and principal components of a collection of images, rendered as images."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import ImageError, InputError
from ..media.contact_sheet import render_contact_sheet
from ..media.image import ImageLike, decode_image
from ..pca.basis import Basis
from ..pca.fit import fit_basis
from ..pca.gpu import fit_on_device
from ..utils.arrays import sample_evenly
from ..utils.threads import count_usable_cores

MAX_SIZE = 512
MAX_COUNT = 400
MAX_PIXEL_BYTES = 400_000_000  # a larger collection is sampled evenly
_SHAPE_SAMPLE_SIZE = 25


@dataclass(frozen=True)
class EigenimageFit:
    """The output of `fit_eigenimages`.

    Attributes:
        basis: The PCA of the flattened images.
        shape: (height, width) or (height, width, 3) of each image.
        skipped: The error message of each undecodable image, by its index in the input.
    """

    basis: Basis
    shape: tuple[int, ...]
    skipped: dict[int, str]

    def draw_sheet(self) -> Image.Image:
        """Return a contact sheet of the mean and the components, captioned with their explained variance ratios."""
        tiles = [(render_vector(self.basis.mean, self.shape), f"mean of {self.basis.sample_count:,}")]
        for number, (axis, variance_ratio) in enumerate(
            zip(self.basis.axes, self.basis.variance_ratios, strict=True), 1
        ):
            tiles.append((render_axis(axis, self.shape), f"{number}: {variance_ratio:.1%}"))
        return render_contact_sheet(tiles, columns=math.ceil(math.sqrt(len(tiles) * 2)))


def fit_eigenimages(
    images: Sequence[ImageLike], *, count: int = 17, size: int = 128, grayscale: bool = False
) -> EigenimageFit:
    """Fit principal components to images, resized to their median aspect ratio.

    Args:
        images: The images. Past `MAX_PIXEL_BYTES`, an evenly spaced sample is used.
        count: Maximum number of components, from 1 to `MAX_COUNT`.
        size: Maximum length of the longer side, from 1 to `MAX_SIZE`.
        grayscale: Discard color. Images that are all gray are fitted in grayscale regardless.

    Returns:
        The basis, the image shape and the skipped inputs.

    Raises:
        InputError: `count` or `size` is out of range, or fewer than two images can be decoded.
    """
    if not (1 <= count <= MAX_COUNT and 1 <= size <= MAX_SIZE):
        raise InputError(f"count must be from 1 to {MAX_COUNT}, and size from 1 to {MAX_SIZE}")
    width, height = _estimate_typical_size(images, size)
    sampled_indices = sample_evenly(len(images), MAX_PIXEL_BYTES // (width * height * 3)).tolist()
    pixels = np.empty((len(sampled_indices), height, width, 3), np.uint8)
    skipped: dict[int, str] = {}

    def load_image(index: int) -> bool:
        try:
            image = decode_image(images[sampled_indices[index]], area=width * height).image
        except ImageError as error:
            skipped[sampled_indices[index]] = str(error)
            return False
        image = image.resize((width, height), Image.Resampling.HAMMING)
        pixels[index] = np.asarray(image.convert("L").convert("RGB") if grayscale else image)
        return True

    with ThreadPoolExecutor(count_usable_cores()) as executor:
        loaded_indices = np.flatnonzero(list(executor.map(load_image, range(len(sampled_indices)))))
    if len(loaded_indices) < 2:
        raise InputError(f"eigenimages need at least 2 readable images, got {len(loaded_indices)}")
    for index, source_index in enumerate(loaded_indices):  # compact in place
        pixels[index] = pixels[source_index]
    loaded_pixels = pixels[: len(loaded_indices)]
    if all((image_pixels == image_pixels[..., :1]).all() for image_pixels in loaded_pixels):
        loaded_pixels = loaded_pixels[..., 0]
    basis = fit_on_device(
        partial(fit_basis, rank=min(count, len(loaded_pixels) - 1)), loaded_pixels.reshape(len(loaded_pixels), -1)
    )
    return EigenimageFit(basis, loaded_pixels.shape[1:], dict(sorted(skipped.items())))


def render_vector(vector: NDArray[Any], shape: Sequence[int], *, stretch: bool = False) -> Image.Image:
    """Return a mean or a reconstruction as an 8-bit image.

    Args:
        vector: (d,) values from 0 to 255.
        shape: (height, width) or (height, width, 3), with d elements.
        stretch: Map the minimum to black and the maximum to white, instead of clipping.
    """
    if stretch:
        vector = (vector - vector.min()) * (255 / (float(np.ptp(vector)) or 1.0))
    return Image.fromarray(vector.clip(0, 255).round().astype(np.uint8).reshape(shape))


def render_axis(axis: NDArray[Any], shape: Sequence[int]) -> Image.Image:
    """Return a (d,) `axis` as an image of `shape` in which mid-gray is 0, with the top 0.2% of magnitudes clipped."""
    magnitudes = np.abs(axis)
    limit = float(np.percentile(magnitudes, 99.8)) or float(magnitudes.max()) or 1.0
    return render_vector(127.5 + axis * (127.5 / limit), shape)


def _estimate_typical_size(images: Sequence[ImageLike], max_side: int) -> tuple[int, int]:
    """Return a width and height, at most `max_side`, with the median aspect ratio of a sample of `images`."""
    sizes = []
    for index in sample_evenly(len(images), _SHAPE_SAMPLE_SIZE):
        try:
            decoded = decode_image(images[index], area=1)
        except ImageError:
            continue  # reported when the images are loaded
        sizes.append((decoded.width, decoded.height))
    sizes.sort(key=lambda size: size[0] / size[1])
    aspect = sizes[len(sizes) // 2] if sizes else (1, 1)
    scale = min(max_side, max(map(max, sizes), default=max_side)) / max(aspect)
    return max(round(aspect[0] * scale), 1), max(round(aspect[1] * scale), 1)
