"""Estimates how a copy was produced: the resampling filter, and the quality of a prior JPEG compression."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageChops, ImageFilter

from ...utils.arrays import Floats
from .original import recompress_jpeg

Size = tuple[int, int]
_KERNEL_SAMPLE_COUNT = 20_000
_LANCZOS_LOBE_COUNT = 4
_REFINEMENT_COUNT = 2
_PROBE_SIDE = 192  # pixels: the side of the central crop that is tested for a prior compression


def compute_rms_difference(first: Image.Image, second: Image.Image) -> float:
    """Return the root-mean-square luma difference, in 8-bit levels, of the equally sized `first` and `second`."""
    counts = np.array(ImageChops.difference(first.convert("L"), second.convert("L")).histogram(), np.float64)
    return float(np.sqrt(counts @ np.arange(256) ** 2 / counts.sum()))


def _weigh_linear(offsets: Floats, scale: float) -> Floats:
    return np.asarray(np.maximum(1 - np.abs(offsets), 0), np.float32)


def _weigh_cubic(offsets: Floats, scale: float) -> Floats:
    """Evaluate Keys' cubic kernel with a = -0.75, as in OpenCV and PyTorch."""
    x = np.minimum(np.abs(offsets), 2)
    return np.asarray(np.where(x < 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (x - 1) * (x - 2) ** 2), np.float32)


def _weigh_lanczos(offsets: Floats, scale: float) -> Floats:
    """Evaluate the four-lobed Lanczos kernel, as in OpenCV."""
    weights = np.sinc(offsets) * np.sinc(offsets / _LANCZOS_LOBE_COUNT) * (np.abs(offsets) < _LANCZOS_LOBE_COUNT)
    return np.asarray(weights / weights.sum(axis=0), np.float32)


def _weigh_overlap(offsets: Floats, scale: float) -> Floats:
    """Return each input pixel's share of an output pixel that is `scale` wide. Pillow's box filter gives 0 or 1."""
    overlaps = np.minimum(offsets + 0.5, scale / 2) - np.maximum(offsets - 0.5, -scale / 2)
    return np.asarray(np.maximum(overlaps, 0) / scale, np.float32)


def _resize_with_kernel(image: Image.Image, size: Size, kernel: Callable[[Floats, float], Floats]) -> Image.Image:
    """Resize with a separable `kernel(offsets, scale)`; both are in input pixels, `offsets` of shape (taps, n).

    Pillow widens its kernels when it downscales, so it cannot reproduce the methods of OpenCV and GPUs.
    """
    channels = []
    for channel in image.split():
        values = np.asarray(channel)
        for length in reversed(size):
            scale = len(values) / length
            centers = (np.arange(length) + 0.5) * scale - 0.5
            radius = max(_LANCZOS_LOBE_COUNT, math.ceil(scale / 2) + 1)
            resized = np.zeros((length, values.shape[1]), np.float32)
            taps = np.floor(centers).astype(int) + np.arange(-radius, radius + 1)[:, None]
            for indices, weights in zip(taps, kernel((taps - centers).astype(np.float32), scale), strict=True):
                if weights.any():
                    resized += weights[:, None] * values.take(indices, axis=0, mode="clip")
            values = np.ascontiguousarray(resized.T)
        channels.append(Image.fromarray((values + 0.5).clip(0, 255).astype(np.uint8)))
    return Image.merge(image.mode, channels)


def _average_blocks(image: Image.Image, size: Size) -> Image.Image:
    """Apply a box filter. For an integer factor, the last block is partial, as when a JPEG decoder scales."""
    factor = round(image.width / size[0])
    if factor > 1 and size == tuple(math.ceil(side / factor) for side in image.size):
        return image.reduce(factor)
    return image.resize(size, Image.Resampling.BOX)


class Resampler(NamedTuple):
    """A resizing method.

    Attributes:
        resize: Resizes an L or RGB image to a (width, height) size.
        is_antialiased: Whether every input pixel contributes to a downscaled image.
        replicates_pixels: Whether an upscaled image consists of constant blocks.
    """

    resize: Callable[[Image.Image, Size], Image.Image]
    is_antialiased: bool = True
    replicates_pixels: bool = False


# The common methods. They differ in their aliasing, which no convolution of the result can reproduce.
RESAMPLERS = (
    Resampler(partial(Image.Image.resize, resample=Image.Resampling.LANCZOS)),
    Resampler(partial(Image.Image.resize, resample=Image.Resampling.BICUBIC)),
    Resampler(partial(Image.Image.resize, resample=Image.Resampling.BILINEAR)),
    Resampler(partial(Image.Image.resize, resample=Image.Resampling.HAMMING)),
    Resampler(_average_blocks, replicates_pixels=True),
    Resampler(partial(_resize_with_kernel, kernel=_weigh_overlap), replicates_pixels=True),
    Resampler(partial(Image.Image.resize, resample=Image.Resampling.NEAREST), False, replicates_pixels=True),
    Resampler(partial(_resize_with_kernel, kernel=_weigh_linear), is_antialiased=False),
    Resampler(partial(_resize_with_kernel, kernel=_weigh_cubic), is_antialiased=False),
    Resampler(partial(_resize_with_kernel, kernel=_weigh_lanczos), is_antialiased=False),
)


class ResizedImage:
    """The results of every element of `RESAMPLERS` for one image and size. Each is computed once.

    Args:
        source: An L or RGB image.
        size: The (width, height) to resize to.

    Attributes:
        lumas: The resized luma, by resampler.
    """

    def __init__(self, source: Image.Image, size: Size) -> None:
        self.source, self._size, luma = source, size, source.convert("L")
        self.lumas = {resampler: resampler.resize(luma, size) for resampler in RESAMPLERS}
        self._images = dict(self.lumas) if source.mode == "L" else {}

    def select_resampler(self, target: Image.Image) -> Resampler:
        """Return the resampler whose result has the least RMS luma difference from `target`."""
        target_luma = target.convert("L")
        return min(self.lumas, key=lambda resampler: compute_rms_difference(self.lumas[resampler], target_luma))

    def get_image(self, resampler: Resampler) -> Image.Image:
        """Return the result of `resampler` in the mode of `source`."""
        if resampler not in self._images:
            self._images[resampler] = resampler.resize(self.source, self._size)
        return self._images[resampler]

    def fit_to(self, target: Image.Image) -> Image.Image:
        """Return the result that best approximates `target`, after `filter_to_match`."""
        return filter_to_match(self.get_image(self.select_resampler(target)), target)


def filter_to_match(resized: Image.Image, target: Image.Image) -> Image.Image:
    """Apply the least-squares 5 x 5 filter for the target's sharpening, blur and subpixel offset.

    The filter sums to 1, so it cannot model a change of tone.

    Args:
        resized: An L or RGB image.
        target: The image to approximate, of the same size.

    Returns:
        The filtered image, or `resized` itself if a side is under 16 pixels.
    """
    if min(target.size) < 16:
        return resized
    windows = sliding_window_view(np.asarray(resized.convert("L")), (5, 5))
    rng = np.random.default_rng(0)
    rows, columns = (rng.integers(0, length, _KERNEL_SAMPLE_COUNT) for length in windows.shape[:2])
    patches = windows[rows, columns].reshape(-1, 25).astype(np.float64)
    errors = np.asarray(target.convert("L"))[rows + 2, columns + 2] - patches[:, 12]
    patches -= patches[:, 12:13].copy()
    kernel = np.linalg.solve(patches.T @ patches + 0.1 * _KERNEL_SAMPLE_COUNT * np.eye(25), patches.T @ errors)
    kernel[12] = 1 - kernel.sum()
    pixels = np.asarray(resized)
    padded = Image.fromarray(np.pad(pixels, [(2, 2), (2, 2), (0, 0)][: pixels.ndim], "edge"))
    filtered = padded.filter(ImageFilter.Kernel((5, 5), kernel.reshape(5, 5)[::-1].ravel().tolist(), 1))
    return filtered.crop((2, 2, padded.width - 2, padded.height - 2))


def filter_to_match_jpeg(resized: Image.Image, target: Image.Image, jpeg_settings: dict[str, Any]) -> Image.Image:
    """Estimate a JPEG's pixels before its compression.

    `filter_to_match` alone would include the blur of the quantization in the filter. Each iteration subtracts the
    simulated quantization error from the target and fits the filter again.

    Args:
        resized: An L or RGB image.
        target: The decoded JPEG, of the same size and mode.
        jpeg_settings: The encoder settings of `target`.

    Returns:
        The filtered image.
    """
    filtered = filter_to_match(resized, target)
    for _ in range(_REFINEMENT_COUNT):
        error = ImageChops.subtract(recompress_jpeg(filtered, jpeg_settings), filtered, offset=128)
        filtered = filter_to_match(resized, ImageChops.subtract(target, error, offset=128))
    return filtered


def estimate_prior_quality(image: Image.Image) -> int | None:
    """Detect a prior JPEG compression: recompressing at its quality changes little, but only on its block grid.

    Args:
        image: A decoded image in its stored orientation.

    Returns:
        The quality, a multiple of 5 from 20 to 95, or None if no quality is detected.
    """
    left, top = (max(side - _PROBE_SIDE, 0) // 32 * 16 for side in image.size)
    box = left, top, min(left + _PROBE_SIDE, image.width), min(top + _PROBE_SIDE, image.height)
    aligned = image.crop(box).convert("L")
    probes = aligned, ImageChops.offset(aligned, 3, 3)  # on the block grid, and off it
    errors = {
        quality: [compute_rms_difference(probe, recompress_jpeg(probe, {"quality": quality})) for probe in probes]
        for quality in range(20, 96, 5)
    }
    best_quality = max(errors, key=lambda quality: errors[quality][1] - errors[quality][0])
    return best_quality if errors[best_quality][0] < 0.7 * errors[best_quality][1] else None
