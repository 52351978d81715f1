"""Tests for evidence that a larger image has real detail that a smaller one lacks, and so is not its enlargement.

An enlargement can be denoised, sharpened, given grain or recompressed in too many ways to be modelled. The larger
image is therefore presumed to be an enlargement until one of several independent tests rejects that hypothesis.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageChops

from ...utils.arrays import Floats
from .blocks import compute_dct, get_quantization_steps, split_blocks
from .original import DecodedFile, recompress_jpeg
from .resampling import RESAMPLERS, ResizedImage, Size, compute_rms_difference, filter_to_match, filter_to_match_jpeg
from .residual import Residual

_MAX_WINDOW_SIDE = 512  # pixels of the smaller image whose DCT coefficients are tested
_FILTERED_COUNT = 2  # resamplers, the closest ones, whose result is also tested with a fitted filter
_MIN_QUANTIZATION_STEP = 3  # smaller steps are masked by rounding to 8 bits
# Gaussian error of any variance gives concentration + outlier rate >= 0.24; uniform quantization error gives 0.
_MAX_NONUNIFORMITY = 0.16
_MAX_CONCENTRATION = 0.15
_MAX_ROUNDING_DISTANCE = 0.35  # RMS luma difference
_MAX_DISTANCE_RATIO = 0.05  # of the downscaling error to the upscaling error
_MIN_WEBP_DISTANCE = 1.0  # RMS luma difference
_ENERGY_BLOCK_SIDE = 16
_MIN_TEXTURE_ENERGY = 5.0  # mean square, in 8-bit levels
_MIN_DETAIL_TO_TEXTURE = 0.1
_MIN_DETAIL_TO_ERROR = 1.5
_PROXY_JPEG_SETTINGS = {"quality": 75}  # approximates a lossy codec with unknown settings


class _QuantizationErrors(NamedTuple):
    """The distribution of the downscaled image's DCT coefficients around the smaller JPEG's nonzero coefficients.

    If the JPEG was encoded from that image, the errors are uniform within half a quantization step, and both
    statistics are 0. In an enlargement of the JPEG they are concentrated near 0, or spread beyond half a step.

    Attributes:
        concentration: The mean of cos(2 pi error), with errors in quantization steps.
        outlier_rate: The fraction of errors above half a step.
        margin: About two standard errors of the statistics.
    """

    concentration: float
    outlier_rate: float
    margin: float


def has_extra_detail(residual: Residual, large_file: DecodedFile) -> bool:
    """Test whether the larger of two images has detail that the smaller lacks.

    Args:
        residual: The smaller image, and its prediction from the larger one, which approximates it.
        large_file: The file of the larger image, for its compression settings.

    Returns:
        True only on positive evidence. False means that the larger image may be an enlargement of the smaller.
    """
    assert residual.resized
    downscaled, small = residual.resized, residual.actual
    large_luma, small_luma = downscaled.source.convert("L"), small.convert("L")
    if residual.jpeg_settings:
        errors = _measure_quantization_errors(downscaled, small_luma, residual.jpeg_settings)
        if errors.concentration + errors.outlier_rate + errors.margin < _MAX_NONUNIFORMITY:
            return True
        if errors.concentration - errors.margin > _MAX_CONCENTRATION:
            return False
    upscaler, upscaled = min(
        ((resampler, resampler.resize(small_luma, large_luma.size)) for resampler in RESAMPLERS),
        key=lambda candidate: compute_rms_difference(candidate[1], large_luma),
    )
    downscaler = downscaled.select_resampler(small_luma)
    # Point sampling also reproduces an image from its enlargement, which interpolates the original pixels.
    if downscaler.is_antialiased and not residual.is_lossy:
        distance = compute_rms_difference(downscaled.get_image(downscaler), small)
        if distance < min(_MAX_ROUNDING_DISTANCE, _MAX_DISTANCE_RATIO * compute_rms_difference(upscaled, large_luma)):
            return True
    # Unlike JPEG, WebP does not map an approximation of its own output back to that output.
    if (
        residual.is_lossy
        and not residual.jpeg_settings
        and residual.distance > _MIN_WEBP_DISTANCE
        and residual.is_reproduced
    ):
        return True
    if upscaler.replicates_pixels:  # The larger image has the pixel grid of `small`, whose edges would count as detail.
        return False
    predicted = filter_to_match(downscaled.lumas[downscaler], small_luma)
    jpeg_settings = large_file.jpeg_settings or (_PROXY_JPEG_SETTINGS if large_file.is_lossy else None)
    upscaled = filter_to_match(upscaled, large_luma)
    return _has_structure_above_nyquist(large_luma, upscaled, small_luma, predicted, jpeg_settings)


def _measure_quantization_errors(
    downscaled: ResizedImage, small: Image.Image, jpeg_settings: dict[str, Any]
) -> _QuantizationErrors:
    """Measure the errors of the prediction that best fits the luma image `small`.

    Other predictions do not count: a filter that is too blurry shifts uniform errors, which then seem concentrated.
    """
    steps = get_quantization_steps(jpeg_settings["qtables"])[1:]
    left, top = (max(side - _MAX_WINDOW_SIDE, 0) // 16 * 8 for side in small.size)  # centred, on the block grid
    box = left, top, min(left + _MAX_WINDOW_SIDE, small.width), min(top + _MAX_WINDOW_SIDE, small.height)
    window = small.crop(box)
    quantized = np.round(_compute_ac_coefficients(window) / steps)
    is_informative = (quantized != 0) & (steps >= _MIN_QUANTIZATION_STEP)
    if not is_informative.any():
        return _QuantizationErrors(0, 1, 1)
    # The larger half of the steps is least affected by rounding and by errors in the estimated filter.
    is_informative &= steps >= np.median(np.broadcast_to(steps, quantized.shape)[is_informative])
    predictions = sorted(
        (luma.crop(box) for luma in downscaled.lumas.values()), key=lambda luma: compute_rms_difference(luma, window)
    )
    predictions += [filter_to_match_jpeg(luma, window, jpeg_settings) for luma in predictions[:_FILTERED_COUNT]]
    errors = min(
        ((_compute_ac_coefficients(luma) / steps - quantized)[is_informative] for luma in predictions),
        key=lambda candidate: float(np.square(candidate).mean()),
    )
    concentration, outlier_rate = np.cos(2 * np.pi * errors).mean(), (np.abs(errors) > 0.5).mean()
    return _QuantizationErrors(float(concentration), float(outlier_rate), 1.5 / math.sqrt(len(errors)))


def _compute_ac_coefficients(luma: Image.Image) -> Floats:
    """Return the AC coefficients of each JPEG block, with shape (rows, columns, 63)."""
    return compute_dct(split_blocks(luma))[..., 1:]


def _has_structure_above_nyquist(
    large: Image.Image,
    upscaled: Image.Image,
    small: Image.Image,
    downscaled: Image.Image,
    jpeg_settings: dict[str, Any] | None,
) -> bool:
    """Test the octave above the Nyquist limit of `small` for energy that `upscaled` does not predict.

    The energy must be located where `small` has texture, exceed the grain in blocks of equal brightness, and exceed
    both the compression error of `large` and the error of `downscaled`. All images are luma.
    """
    size = min(large.width, 2 * small.width), min(large.height, 2 * small.height)

    def resize_to_array(image: Image.Image) -> Floats:
        return np.asarray(image.convert("F").resize(size, Image.Resampling.LANCZOS))

    def compute_energy(values: Floats) -> Floats:
        return _compute_block_means(np.square(values))

    if min(size) < 2 * _ENERGY_BLOCK_SIDE:
        return False
    predicted = resize_to_array(upscaled)
    texture = compute_energy(
        _filter_low_pass(predicted, small.size) - _filter_low_pass(predicted, (small.width // 2, small.height // 2))
    )
    if not (is_textured := texture > _MIN_TEXTURE_ENERGY).any():
        return False
    unpredicted = resize_to_array(large) - predicted
    detail = compute_energy(unpredicted - _filter_low_pass(unpredicted, small.size))
    detail -= 1.5 * _estimate_grain(detail, _compute_block_means(predicted))
    artifacts = np.zeros_like(detail)
    if jpeg_settings:
        # The offset moves the image off the block grid of any earlier compression.
        compressed = ImageChops.offset(recompress_jpeg(ImageChops.offset(upscaled, 3), jpeg_settings), -3)
        compression_error = resize_to_array(compressed) - predicted
        artifacts = compute_energy(compression_error - _filter_low_pass(compression_error, small.size))
    downscaling_error = compute_energy(resize_to_array(downscaled) - resize_to_array(small))
    selected = texture >= np.quantile(texture[is_textured], 2 / 3)
    detail_to_texture = np.median((detail - artifacts)[selected] / (texture[selected] + _MIN_TEXTURE_ENERGY))
    detail_to_error = np.median((detail / (downscaling_error + artifacts + 0.5))[selected])
    return bool(detail_to_texture > _MIN_DETAIL_TO_TEXTURE and detail_to_error > _MIN_DETAIL_TO_ERROR)


def _compute_block_means(values: Floats) -> Floats:
    """Return the mean of each energy block of a (height, width) array, with shape (block_count,)."""
    return np.asarray(split_blocks(values, _ENERGY_BLOCK_SIDE).mean(axis=(2, 3)).ravel())


def _filter_low_pass(values: Floats, size: Size) -> Floats:
    """Remove from a (height, width) array the frequencies that an image of `size` cannot represent."""
    image = Image.fromarray(values)
    return np.asarray(image.resize(size, Image.Resampling.LANCZOS).resize(image.size, Image.Resampling.LANCZOS))


def _estimate_grain(energy: Floats, brightness: Floats) -> Floats:
    """Return for each block the low quantile of `energy` among blocks of similar `brightness`; shapes are (n,)."""
    grain, bin_indices = np.empty_like(energy), brightness // 32
    for bin_index in np.unique(bin_indices):
        grain[bin_indices == bin_index] = np.quantile(energy[bin_indices == bin_index], 0.15)
    return grain
