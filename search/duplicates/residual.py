"""The difference between an image and its prediction from another file, beyond what compression explains."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from ...media.encoding import encode_image
from ...utils.arrays import Floats
from .original import recompress_jpeg
from .resampling import ResizedImage, compute_rms_difference

_CELL_SIDE = 4  # pixels: small enough that a punctuation mark is not averaged out
# Multiples of the local simulated compression error, in luma and in the worst channel: chroma is quantized more.
_COMPRESSION_TOLERANCE = {"L": 1.3, "RGB": 2.2}
_RESAMPLING_TOLERANCE = 0.6  # multiple of the local contrast, for the ringing and aliasing of an unknown filter
_PROXY_QUALITIES = (95, 85, 70, 50, 30, 15)  # JPEG qualities that approximate a codec with unknown settings
_WEBP_QUALITIES = range(50, 100, 5)
_MAX_REPRODUCED_PIXELS = 1_000_000  # the search takes about 20 encodings


@dataclass(frozen=True)
class Residual:
    """Compares a target image with its prediction from a candidate source. Differences are in 8-bit levels.

    Attributes:
        predicted: The source, resampled to the size of `actual`, in RGB.
        actual: The decoded target, in RGB.
        jpeg_settings: The target's encoder settings, or None if it is not a JPEG.
        is_lossy: Whether the target's encoding loses information. Without `jpeg_settings`, a lossy target is allowed
            the error of a JPEG with the same RMS error, and a lossless target none.
        resized: The source under each resampler, or None if it has the size of `actual`.
        prior_quality: The quality of a JPEG compression that preceded the target's own.
    """

    predicted: Image.Image
    actual: Image.Image
    jpeg_settings: dict[str, Any] | None
    is_lossy: bool
    resized: ResizedImage | None
    prior_quality: int | None = None

    @cached_property
    def distance(self) -> float:
        """The RMS luma difference between `predicted` and `actual`."""
        return compute_rms_difference(self.predicted, self.actual)

    @cached_property
    def simulated(self) -> Image.Image:
        """`predicted`, compressed as `actual` was."""
        if self.jpeg_settings or not self.is_lossy:
            image = self.predicted
            if self.prior_quality:
                image = recompress_jpeg(image, {"quality": self.prior_quality})
            return recompress_jpeg(image, self.jpeg_settings) if self.jpeg_settings else image
        for quality in _PROXY_QUALITIES:
            simulated = recompress_jpeg(self.predicted, {"quality": quality})
            if compute_rms_difference(simulated, self.predicted) >= self.distance:
                break
        return simulated

    @property
    def is_explained_by_compression(self) -> bool:
        """Whether compression alone accounts for `distance`. It does not for a second exposure's sensor noise."""
        return self.distance <= 1.1 * compute_rms_difference(self.simulated, self.predicted) + 0.25

    @property
    def simulation_error(self) -> float:
        """The RMS difference of `simulated` and `actual`, over `distance`: 0 for an exact simulation, 1 if not JPEG."""
        if not self.jpeg_settings:
            return 1.0
        return compute_rms_difference(self.simulated, self.actual) / max(self.distance, 1e-3)

    @cached_property
    def is_reproduced(self) -> bool:
        """Whether resizing the source and encoding it yields `actual` in every pixel. False at equal sizes."""
        if not self.resized or math.prod(self.actual.size) > _MAX_REPRODUCED_PIXELS:
            return False
        images: Iterator[Image.Image] = map(self.resized.get_image, self.resized.lumas)
        if self.jpeg_settings:
            images = (recompress_jpeg(image, self.jpeg_settings) for image in images)
        elif self.is_lossy:
            quality = self._estimate_webp_quality(self.resized.get_image(self.resized.select_resampler(self.actual)))
            images = (_recompress_as_webp(image, quality) for image in images)
        return any(ImageChops.difference(image, self.actual).getbbox() is None for image in images)

    def _estimate_webp_quality(self, image: Image.Image) -> int:
        """Return the WebP quality whose error on `image` is closest to the difference of `image` and `actual`."""
        distance = compute_rms_difference(image, self.actual)
        errors = {
            quality: compute_rms_difference(_recompress_as_webp(image, quality), image) for quality in _WEBP_QUALITIES
        }
        return min(errors, key=lambda quality: abs(errors[quality] - distance))

    def compute_max_excess(self, scale: int) -> float:
        """Return the largest difference beyond the tolerance in any cell and channel.

        Args:
            scale: The integer factor by which the images are downscaled first.
        """
        reduced = [image.reduce(scale) for image in (self.predicted, self.actual, self.simulated)]
        excesses = []
        contrast: Floats | float = 0.0
        if self.resized:
            contrast = _compute_cell_differences(reduced[0], reduced[0].filter(ImageFilter.BoxBlur(1)))
        for mode, multiple in _COMPRESSION_TOLERANCE.items():
            predicted, actual, simulated = (image if image.mode == mode else image.convert(mode) for image in reduced)
            tolerance = multiple * _compute_cell_differences(predicted, simulated)
            tolerance += _RESAMPLING_TOLERANCE / scale * contrast
            excesses.append(float((_compute_cell_differences(predicted, actual) - dilate_cells(tolerance)).max()))
        return max(excesses)

    @property
    def tone_shift(self) -> float:
        """The mean excess difference after downscaling by 16, which removes most compression error."""
        predicted, actual, simulated = (image.reduce(16) for image in (self.predicted, self.actual, self.simulated))
        excess = _compute_cell_differences(predicted, actual) - _compute_cell_differences(predicted, simulated)
        return float(np.mean(excess))

    @cached_property
    def error_ratio(self) -> float:
        """`distance`, over the error that the target's JPEG settings add to an image that was never so compressed.

        Near 1 if the target was encoded from the source, and 1 if it is not a JPEG. A much lower value means that
        the source already contains the target's quantization error.
        """
        if self.jpeg_settings is None or min(self.actual.size) < 16:
            return 1.0
        shifted = ImageChops.offset(self.predicted, 3, 3)  # off the JPEG block grid
        return self.distance / max(compute_rms_difference(shifted, recompress_jpeg(shifted, self.jpeg_settings)), 1e-3)


def compute_color_distance(first: Image.Image, second: Image.Image) -> float:
    """Return the mean absolute difference of 32 x 32 thumbnails of `first` and `second`, of equal mode."""
    thumbnails = (image.resize((32, 32), Image.Resampling.BOX) for image in (first, second))
    return float(np.asarray(ImageChops.difference(*thumbnails)).mean())


def dilate_cells(cells: Floats) -> Floats:
    """Return the maximum over each 3 x 3 neighborhood of the (rows, columns) array `cells`, in the same shape."""
    padded = np.pad(cells, 1, "edge")
    row_maxima = np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]), padded[:, 1:-1])
    return np.asarray(np.maximum(np.maximum(row_maxima[:-2], row_maxima[2:]), row_maxima[1:-1]))


def _recompress_as_webp(image: Image.Image, quality: int) -> Image.Image:
    return Image.open(io.BytesIO(encode_image(image, "WEBP", quality=quality)), formats=["WEBP"]).convert("RGB")


def _compute_cell_differences(first: Image.Image, second: Image.Image) -> Floats:
    """Return each cell's mean absolute difference in its worst channel, with shape (rows, columns)."""
    channels = ImageChops.difference(first, second).reduce(_CELL_SIDE).split()
    return np.asarray(reduce(ImageChops.lighter, channels), np.float32)
