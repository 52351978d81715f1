"""Cropping, resizing and normalization of a model's input, as its preprocessor config specifies."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...errors import ModelError
from .weights import ModelWeights

_IMAGENET_SETTINGS = {
    "size": {"shortest_edge": 256},
    "crop_size": 224,
    "image_mean": (0.485, 0.456, 0.406),
    "image_std": (0.229, 0.224, 0.225),
}


@dataclass(frozen=True)
class Preprocessor:
    """Converts an image to a model's input.

    Attributes:
        size: Width and height of the input.
        crop_fraction: The central fraction of each side that is kept.
        crop_square: Whether that fraction is taken of the largest central square, instead of the whole image.
        mean: Subtracted from each channel, on a scale of 0 to 255.
        std: Divides each channel, on the same scale.
    """

    size: tuple[int, int]
    crop_fraction: float
    crop_square: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_model(cls, weights: ModelWeights, input_side: int | None = None) -> Self:
        """Read a model's preprocessing settings. ImageNet's are the default.

        Args:
            weights: The model's files.
            input_side: If given, `crop_fraction` is 1, and DINOv2, which accepts any size, gets inputs of this side.

        Raises:
            ModelError: The settings are malformed.
        """
        if input_side:
            default = cls.from_model(weights)
            return replace(
                default,
                size=(input_side, input_side) if weights.config["model_type"] == "dinov2" else default.size,
                crop_fraction=1,
            )
        try:
            config = weights.config
            if weights.preprocessor_file:
                settings = json.loads(weights.preprocessor_file.read_bytes())
                settings = settings.get("image_processor", settings)
            elif config["model_type"] != "dinov2" and (
                input_side := config.get("vision_config", config).get("image_size")
            ):
                settings = {"size": input_side}
            else:
                settings = {}
            return cls._from_settings(settings or _IMAGENET_SETTINGS)
        except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise ModelError(f"the model's settings in {weights.directory} cannot be used: {error!r}") from error

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        size_setting = settings.get("size", 224)
        size, crop_fraction = _parse_size(size_setting), float(settings.get("crop_pct") or 1)
        is_cropped = bool(settings.get("crop_size")) and settings.get("do_center_crop", True)
        if is_cropped:
            crop_size = _parse_size(settings["crop_size"])
            size, crop_fraction = crop_size, min(crop_size[0] / size[0], 1)
        crop_square = (
            "shortest_edge" in size_setting if isinstance(size_setting, dict) else is_cropped or crop_fraction < 1
        )
        scale = float(settings.get("rescale_factor", 1 / 255)) if settings.get("do_rescale", True) else 1.0
        statistics = [settings.get(name, _IMAGENET_SETTINGS[name]) for name in ("image_mean", "image_std")]
        if not settings.get("do_normalize", True):
            statistics = [0, 1]
        mean, std = (tuple((np.broadcast_to(statistic, 3) / scale).tolist()) for statistic in statistics)
        return cls(size, crop_fraction, crop_square, mean, std)

    def resize_image(self, image: Image.Image) -> NDArray[np.uint8]:
        """Crop and resize `image` to (height, width, 3) uint8, the most compact form to send to another process."""
        width, height = image.size
        crop_width, crop_height = (
            self.crop_fraction * (min(image.size) if self.crop_square else side) for side in image.size
        )
        box = (width - crop_width) / 2, (height - crop_height) / 2, (width + crop_width) / 2, (height + crop_height) / 2
        return np.asarray(image.convert("RGB").resize(self.size, Image.Resampling.BICUBIC, box, 3.0))

    def normalize_pixels(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Convert (height, width, 3) uint8 `pixels` to the normalized (3, height, width) float32 input."""
        mean, std = (np.array(statistic, np.float32)[:, None, None] for statistic in (self.mean, self.std))
        return np.ascontiguousarray((pixels.transpose(2, 0, 1) - mean) / std, np.float32)


def _parse_size(setting: Any) -> tuple[int, int]:
    if not isinstance(setting, dict):
        return int(setting), int(setting)
    if "shortest_edge" in setting:
        return _parse_size(setting["shortest_edge"])
    return int(setting["width"]), int(setting["height"])
