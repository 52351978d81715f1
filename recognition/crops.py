"""Decoding of images and boxes into the small crops and embeddings that recognition works on."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import PurePath
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from ..errors import ImageError, InputError
from ..features.choices import DEFAULT_MODELS, validate_features
from ..features.inference.encoder import ImageEncoder
from ..features.inference.weights import find_weights
from ..features.preview import DECODE_AREA
from ..media.boxes import Box
from ..media.image import ImageLike, decode_image
from ..utils.arrays import Floats, Indices, Pixels

_ASPECT_RATIO_TOLERANCE = 1.1
_CENTER_CROP_SCALES = (1.0, 0.84, 0.7, 0.58)

CROP_SIDE = 64
OptionalBoxes = Iterable[Box | None] | None
ImageWithBox = tuple[ImageLike, Box | None]

_BATCH_SIZE = 256


class AspectRatioRange(NamedTuple):
    """The 5th, 50th and 95th percentiles of the training images' width / height."""

    low: float
    median: float
    high: float

    @classmethod
    def from_aspect_ratios(cls, aspect_ratios: Floats) -> Self | None:
        """Summarize (n,) `aspect_ratios`, where 0 means unknown. Return None if all are unknown."""
        return (
            cls(*np.quantile(aspect_ratios[aspect_ratios > 0], [0.05, 0.5, 0.95]).tolist())
            if aspect_ratios.any()
            else None
        )

    def make_test_time_crops(self, image: Image.Image, side: int) -> list[Image.Image]:
        """Build undistorted crops of an image whose aspect ratio is outside this range.

        Args:
            image: An RGB query image.
            side: The side of each square result, in pixels.

        Returns:
            Center crops of the median aspect ratio at several scales, then the whole image padded to that ratio.
            Empty if the image's aspect ratio is within the range.
        """
        width, height = image.size
        if self.low / _ASPECT_RATIO_TOLERANCE <= width / height <= self.high * _ASPECT_RATIO_TOLERANCE:
            return []
        crop_width, crop_height = min(width, height * self.median), min(height, width / self.median)
        margins = (
            ((width - crop_width * scale) / 2, (height - crop_height * scale) / 2) for scale in _CENTER_CROP_SCALES
        )
        center_crops = [image.resize((side, side), box=(x, y, width - x, height - y)) for x, y in margins]
        inner_size = math.ceil(side * crop_height / height), math.ceil(side * crop_width / width)
        padding = [((side - length) // 2, (side - length + 1) // 2) for length in inner_size[::-1]]
        return [
            *center_crops,
            Image.fromarray(np.pad(np.asarray(image.resize(inner_size)), [*padding, (0, 0)], "mean")),
        ]


@dataclass(frozen=True, eq=False)
class CropBatch:
    """A batch of n decoded images. `+` concatenates two batches and drops their test-time crops.

    Attributes:
        crops: (height, width, 3) RGB arrays, with no side above 64 pixels.
        sources: Each file's parent directory and name; None for an in-memory image.
        aspect_ratios: (n,) width / height before resizing; 0 if unknown.
        embeddings: (n, d) outputs of a pretrained model, or None.
        test_time_crops: Additional crops of some images, by index.
    """

    crops: list[Pixels]
    sources: list[str | None]
    aspect_ratios: Floats
    embeddings: Floats | None = None
    test_time_crops: Mapping[int, list[Pixels]] = field(default_factory=dict)

    @classmethod
    def from_crops(cls, crops: list[Pixels]) -> Self:
        """Wrap (height, width, 3) `crops` that have no sources, aspect ratios or embeddings."""
        return cls(crops, [None] * len(crops), np.zeros(len(crops), np.float32))

    def __len__(self) -> int:
        return len(self.crops)

    def __add__(self, other: Self) -> "CropBatch":
        embedding_arrays = [batch.embeddings for batch in (self, other) if batch.embeddings is not None]
        embeddings = np.concatenate(embedding_arrays) if embedding_arrays else None
        aspect_ratios = np.concatenate([self.aspect_ratios, other.aspect_ratios])
        return CropBatch(self.crops + other.crops, self.sources + other.sources, aspect_ratios, embeddings)

    def select_indices(self, indices: Indices) -> "CropBatch":
        """Return a batch of the images at `indices`, in that order."""
        return CropBatch(
            [self.crops[i] for i in indices],
            [self.sources[i] for i in indices],
            self.aspect_ratios[indices],
            None if self.embeddings is None else self.embeddings[indices],
            {
                new_index: self.test_time_crops[old_index]
                for new_index, old_index in enumerate(indices)
                if old_index in self.test_time_crops
            },
        )

    def iter_chunks(self) -> Iterator["CropBatch"]:
        """Yield consecutive batches of at most 256 images."""
        for start in range(0, len(self), _BATCH_SIZE):
            yield self.select_indices(np.arange(start, min(start + _BATCH_SIZE, len(self))))


class CropReader:
    """Decodes images for one kind of features. A pretrained model is loaded on first use.

    Args:
        features: "visual", "pixels", "neural" or "words".
        model: The pretrained model's hub name or directory; None for the default.
        device: The device that runs the pretrained model.
        revision: The pretrained model's revision, or None.
        side: The pretrained model's input side in pixels; None for its default.

    Raises:
        InputError: `features` is unknown, or does not use a `model`.
    """

    def __init__(
        self, features: str, model: str | None, device: str, revision: str | None = None, side: int | None = None
    ) -> None:
        if validate_features(features, model) is None:
            raise InputError("features cannot be None")
        self.features, default_model = features, DEFAULT_MODELS.get(features)
        self.encoder = (
            ImageEncoder(model or default_model, revision=revision, device=device, input_side=side)
            if default_model
            else None
        )

    @property
    def model_and_revision(self) -> tuple[str | None, str | None]:
        """The pretrained model's name and revision, or (None, None) without one."""
        return (self.encoder.model, self.encoder.revision) if self.encoder else (None, None)

    def embed_class_names(self, names: Iterable[str]) -> Floats:
        """Return the (classes, d) unit text embeddings of the prompt "a photo of NAME." for each of `names`."""
        from ..features.inference.text import TOKENIZER_FILE, TextEncoder

        assert self.encoder
        text_encoder = TextEncoder(find_weights(*self.encoder.download_model(extra_files=[TOKENIZER_FILE])))
        return np.array(
            [text_encoder.embed_text(f"a photo of {name.replace('_', ' ')}.") for name in names], np.float32
        )

    def iter_batches(
        self, items: Iterable[ImageWithBox], aspect_ratio_range: AspectRatioRange | None = None
    ) -> Iterator[CropBatch]:
        """Decode any number of `items` in batches of at most 256. See `read_batch` for `aspect_ratio_range`."""
        items = iter(items)
        for first in items:
            yield self.read_batch(chain([first], islice(items, _BATCH_SIZE - 1)), aspect_ratio_range=aspect_ratio_range)

    def read_batch(
        self,
        items: Iterable[ImageWithBox],
        on_error: Callable[[int, ImageError], None] | None = None,
        aspect_ratio_range: AspectRatioRange | None = None,
    ) -> CropBatch:
        """Decode, crop and embed images, holding few at full size at a time.

        Args:
            items: (image, box or None) pairs.
            on_error: Called with the index and the error of each unreadable image, which is then omitted.
            aspect_ratio_range: If given, images outside this range also get test-time crops.

        Returns:
            The decoded images, in order.

        Raises:
            ImageError: An image or its box is invalid, and `on_error` is None.
        """
        crops: list[Pixels] = []
        sources: list[str | None] = []
        aspect_ratios: list[float] = []
        test_time_crops: dict[int, list[Pixels]] = {}
        area = DECODE_AREA if self.encoder else 4 * CROP_SIDE * CROP_SIDE

        def decode_images() -> Iterator[Image.Image]:
            for position, (source, box) in enumerate(items):
                path = PurePath(source) if isinstance(source, str | os.PathLike) else None
                try:
                    image = decode_image(source, area=area, box=box).image
                except ImageError as error:
                    if on_error is None:
                        raise type(error)(f"{path}: {error}" if path else str(error)) from error
                    on_error(position, error)
                    continue
                if aspect_ratio_range and (extra_crops := aspect_ratio_range.make_test_time_crops(image, CROP_SIDE)):
                    test_time_crops[len(crops)] = list(map(np.asarray, extra_crops))
                aspect_ratios.append(image.width / image.height)
                size = min(image.width, CROP_SIDE), min(image.height, CROP_SIDE)
                crops.append(np.asarray(image.resize(size, Image.Resampling.BICUBIC)))
                sources.append(PurePath(path.parent.name, path.name).as_posix() if path else None)
                yield image

        images = decode_images()
        embeddings = self.encoder.embed_images(images) if self.encoder else None
        deque(images, 0)
        return CropBatch(crops, sources, np.array(aspect_ratios, np.float32), embeddings, test_time_crops)


def pair_with_boxes(images: Iterable[ImageLike], boxes: OptionalBoxes) -> Iterator[ImageWithBox]:
    """Yield each of `images` with its entry of `boxes`, or with None if `boxes` is None.

    Raises:
        InputError: `images` is a single image, or the two lengths differ.
    """
    is_single_array = isinstance(images, np.ndarray) and (
        images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    )
    if is_single_array or isinstance(images, str | bytes) or hasattr(images, "read") or not np.iterable(images):
        raise InputError("images must be a list of images, not flattened; pass [image] for a single one")
    if boxes is None:
        yield from ((image, None) for image in images)
        return
    box_list, image_count = list(boxes), 0
    for image_count, image in enumerate(images, 1):
        if image_count <= len(box_list):
            yield image, box_list[image_count - 1]
    if image_count != len(box_list):
        raise InputError(f"there are {image_count} images and {len(box_list)} boxes; use None for a whole image")


def stack_square_crops(crops: Iterable[Pixels]) -> Floats:
    """Resize RGB `crops` to one (n, 64, 64, 3) float32 array with values from 0 to 255."""
    size = CROP_SIDE, CROP_SIDE
    return np.array(
        [
            crop if crop.shape[:2] == size else Image.fromarray(crop).resize(size, Image.Resampling.BICUBIC)
            for crop in crops
        ],
        np.float32,
    )


def convert_to_gray(images: Floats) -> Floats:
    """Convert (..., 3) RGB `images` to (...) BT.601 luma."""
    return images @ np.array([0.299, 0.587, 0.114], np.float32)
