"""A detector's training data, subsampled to bound memory, and its augmentation."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from ...utils.arrays import Floats, Indices, Pixels, group_indices_by_id, sample_evenly
from ..crops import CROP_SIDE
from .boxes import compute_centers, compute_sizes

CROWD_CLASS_ID = -1
_MAX_SCENE_AREA = 250_000  # pixels
_MAX_SCENES = 500
_MAX_INSTANCES = 4000
_MAX_OBJECT_SIDE = 56
_CONTEXT_FACTOR = 3.0  # patch side / object's longer side
_CROP_MARGIN = 0.08  # fraction of the box size added on each side


class TrainingScene(NamedTuple):
    """An annotated image.

    Attributes:
        image: The RGB image.
        boxes: (n, 4) boxes.
        class_ids: (n,) classes; `CROWD_CLASS_ID` marks a crowd box.
        image_index: The image's index in the input of `Detector.fit`.
    """

    image: Image.Image
    boxes: Floats
    class_ids: Indices
    image_index: int

    def augment_image(self, rng: np.random.Generator, *, mirror: bool) -> Self:
        """Return a copy downscaled and color-jittered by `rng`, and flipped horizontally if `mirror`."""
        scale = rng.uniform(0.72, 1)
        size = max(round(self.image.width * scale), 1), max(round(self.image.height * scale), 1)
        image = Image.fromarray(
            apply_color_jitter(np.asarray(self.image.resize(size, Image.Resampling.HAMMING))[None], rng)[0]
        )
        boxes = self.boxes * np.tile(np.divide(size, self.image.size), 2).astype(np.float32)
        if mirror:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes = np.stack([size[0] - boxes[:, 2], boxes[:, 1], size[0] - boxes[:, 0], boxes[:, 3]], axis=1)
        return type(self)(image, boxes, self.class_ids, self.image_index)


class ObjectInstance(NamedTuple):
    """One annotated object with its surroundings.

    Attributes:
        patch: A square image centered on the object.
        size: (2,) width and height of the object, in pixels of `patch`.
        class_id: The object's class.
        image_index: The index of the image that it comes from.
    """

    patch: Image.Image
    size: Floats
    class_id: int
    image_index: int

    def rotate_patch(self, rng: np.random.Generator, *, mirror: bool) -> Image.Image:
        """Return `patch`, flipped horizontally if `mirror`, and rotated by up to 12 degrees drawn from `rng`."""
        patch = self.patch.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else self.patch
        return patch.rotate(float(np.clip(rng.normal(0, 5), -12, 12)), Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class TrainingSet:
    """The `scenes` that negatives are mined from, and the object `instances` that positives are generated from."""

    scenes: list[TrainingScene]
    instances: list[ObjectInstance]

    @classmethod
    def from_scenes(cls, scenes: Iterable[TrainingScene], class_ids_by_image: Sequence[Indices]) -> Self:
        """Keep an evenly spaced, class-balanced subsample in one pass.

        Args:
            scenes: The decoded images, in order. Their crowd boxes are erased, so that they give no negatives.
            class_ids_by_image: The classes of each scene's boxes, which fix the subsample before decoding.

        Returns:
            At most 500 downscaled scenes and 4,000 instances.
        """
        selected_scenes = set(sample_evenly(len(class_ids_by_image), _MAX_SCENES).tolist())
        all_class_ids = np.concatenate(class_ids_by_image)
        groups = [group for group in group_indices_by_id(all_class_ids) if all_class_ids[group[0]] != CROWD_CLASS_ID]
        max_per_class = max(_MAX_INSTANCES // len(groups), 1)
        selected_boxes = {int(index) for group in groups for index in group[sample_evenly(len(group), max_per_class)]}
        box_offsets = np.cumsum([0, *map(len, class_ids_by_image)])
        training_set, fully_ignored_scenes = cls([], []), list[TrainingScene]()
        for scene in scenes:
            for box_index, (box, class_id) in enumerate(zip(scene.boxes, scene.class_ids.tolist(), strict=True)):
                if box_offsets[scene.image_index] + box_index in selected_boxes:
                    training_set.instances.append(
                        ObjectInstance(*_extract_context_patch(scene.image, box), class_id, scene.image_index)
                    )
            if scene.image_index in selected_scenes:
                is_fully_ignored = (scene.boxes[scene.class_ids == CROWD_CLASS_ID] == (0, 0, *scene.image.size)).all(1)
                destination = fully_ignored_scenes if is_fully_ignored.any() else training_set.scenes
                destination.append(_downscale_scene(_erase_crowds(scene)))
        return cls(training_set.scenes or fully_ignored_scenes, training_set.instances)

    @property
    def budget_fraction(self) -> float:
        """The fraction of the full training budget to use, from 0.25 to 1, which grows with the instance count."""
        return min(max(len(self.instances) / 60, 0.25), 1)

    def sample_instances(self, count: int, rng: np.random.Generator) -> list[ObjectInstance]:
        """Draw about `count` instances with `rng`, weighting each class by the square root of its size."""
        groups = group_indices_by_id(np.array([instance.class_id for instance in self.instances]))
        class_weights = np.sqrt([len(group) for group in groups])
        counts = np.ceil(count * class_weights / class_weights.sum()).astype(int)
        sampled_indices = (
            np.resize(rng.permutation(group), class_count) for group, class_count in zip(groups, counts, strict=True)
        )
        return [self.instances[i] for i in np.concatenate(list(sampled_indices))]

    def sample_scenes(self, pixel_budget: int, rng: np.random.Generator) -> Iterator[TrainingScene]:
        """Yield scenes shuffled by `rng`, for at most six epochs, until their total area reaches `pixel_budget`."""
        for index in np.concatenate([rng.permutation(len(self.scenes)) for _ in range(6)]):
            yield (scene := self.scenes[index])
            if (pixel_budget := pixel_budget - scene.image.width * scene.image.height) <= 0:
                return


def crop_with_margin(image: Image.Image, box: Floats) -> Pixels:
    """Return the (4,) `box` of `image`, extended by 8% on each side, as a (64, 64, 3) array."""
    left, top, right, bottom = box.tolist()
    margin_x, margin_y = (right - left) * _CROP_MARGIN, (bottom - top) * _CROP_MARGIN
    return np.asarray(
        crop_and_resize(image, (left - margin_x, top - margin_y, right + margin_x, bottom + margin_y), CROP_SIDE)
    )


def crop_and_resize(image: Image.Image, box: tuple[float, float, float, float], side: int) -> Image.Image:
    """Resize the `box` of `image` to a square of `side` pixels, replicating the border where it overhangs."""
    left, top, right, bottom = box
    width, height = image.size
    if left >= 0 and top >= 0 and right <= width and bottom <= height:
        return image.resize((side, side), Image.Resampling.BICUBIC, box, reducing_gap=3)
    clipped_box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    scale_x, scale_y = side / (right - left), side / (bottom - top)
    start = (
        min(round((clipped_box[0] - left) * scale_x), side - 1),
        min(round((clipped_box[1] - top) * scale_y), side - 1),
    )
    size = (
        max(round((clipped_box[2] - left) * scale_x) - start[0], 1),
        max(round((clipped_box[3] - top) * scale_y) - start[1], 1),
    )
    padding = [(before, side - before - length) for before, length in zip(start[::-1], size[::-1], strict=True)]
    visible_pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC, clipped_box, reducing_gap=3))
    return Image.fromarray(np.pad(visible_pixels, [*padding, (0, 0)], "edge"))


def apply_color_jitter(images: Pixels, rng: np.random.Generator) -> Pixels:
    """Return (n, height, width, 3) `images`, each with an exposure, gamma and white balance drawn from `rng`."""
    count = len(images)
    gains = np.exp(rng.normal(-0.08, 0.22, (count, 1, 1)) + rng.normal(0, 0.04, (count, 3, 1)))
    curves = (np.arange(256) / 255) ** np.exp(rng.normal(0, 0.2, (count, 1, 1))) * gains
    lookup_tables = (curves * 255).clip(0, 255).round().astype(np.uint8).reshape(count, -1).tolist()
    return np.array(
        [Image.fromarray(image).point(lookup_table) for image, lookup_table in zip(images, lookup_tables, strict=True)]
    )


def _extract_context_patch(image: Image.Image, box: Floats) -> tuple[Image.Image, Floats]:
    (x, y), size = compute_centers(box[None])[0].tolist(), compute_sizes(box[None])[0]
    half_side = float(size.max()) * _CONTEXT_FACTOR / 2
    side = math.ceil(min(float(size.max()), _MAX_OBJECT_SIDE) * _CONTEXT_FACTOR)
    return crop_and_resize(
        image, (x - half_side, y - half_side, x + half_side, y + half_side), side
    ), size * np.float32(side / half_side / 2)


def _erase_crowds(scene: TrainingScene) -> TrainingScene:
    """Return `scene` with its crowd boxes filled with gray, except for the annotated objects inside them."""
    is_crowd = scene.class_ids == CROWD_CLASS_ID
    if not is_crowd.any():
        return scene
    image = scene.image.copy()
    pixel_boxes = np.hstack([np.floor(scene.boxes[:, :2]), np.ceil(scene.boxes[:, 2:])]).astype(int)
    for box in pixel_boxes[is_crowd].tolist():
        image.paste("gray", tuple(box))
    for box in pixel_boxes[~is_crowd].tolist():
        image.paste(scene.image.crop(tuple(box)), tuple(box))
    return scene._replace(image=image)


def _downscale_scene(scene: TrainingScene) -> TrainingScene:
    width, height = scene.image.size
    if (scale := math.sqrt(_MAX_SCENE_AREA / (width * height))) >= 1:
        return scene
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    image = scene.image.resize(size, Image.Resampling.HAMMING, reducing_gap=2)
    return scene._replace(image=image, boxes=scene.boxes * np.float32(scale))
