"""Detects faint local changes of brightness, such as a translucent watermark, that are below the compression noise.

Compression distorts single pixels by many levels, but JPEG preserves each DCT coefficient to within half of its
quantization step. An overlay shifts the DC coefficients, the block means, by more than that.
"""

import io
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, JpegImagePlugin

from ...media.encoding import encode_image
from ...utils.arrays import Floats
from .blocks import JPEG_BLOCK_SIDE, compute_dct, get_quantization_steps, split_blocks
from .residual import Residual, dilate_cells

_ROUNDING_TOLERANCE = 0.5  # 8-bit levels
# A watermark shifts a thumbnail's blocks less, and fewer blocks give fewer chances of a false detection.
_MAX_THUMBNAIL_SIDE = 256
_THUMBNAIL_ROUNDING_TOLERANCE = 0.3
# The error of a block mean per unit of RMS error in the AC coefficients nearby.
_RESAMPLING_TOLERANCE = 0.5
_UNKNOWN_CODEC_TOLERANCE = 0.1  # for the mean of 2 x 2 blocks
_UNKNOWN_CODEC_MEDIAN_MULTIPLE = 5.0  # of the median shift
_MIN_CONTRAST = 10.0  # 8-bit levels, added to each block's standard deviation
_FILTERED_ROUNDING_TOLERANCE = 0.75
_MAX_UNFILTERED_ERROR_RATIO = 1.2  # of the AC error without a fitted filter to the AC error with one
# The faintest watermark that a test must be able to detect: text of 5% opacity, 64 levels from its background.
_WATERMARK_CONTRAST = 0.05 * 64
_WATERMARK_HEIGHT = 1 / 20  # of the image's longer side
_WATERMARK_INK_FRACTION = 0.3  # of a square as high as the text
_MIN_SENSITIVE_SIDE = 120  # pixels; in a smaller image, a watermark touches too few blocks


class _Excess(NamedTuple):
    """Each block's error beyond the bounds of quantization, in 8-bit levels, with shape (rows, columns).

    Attributes:
        shifts: The absolute error of the block's mean.
        ac_errors: The RMS error of the block's AC coefficients.
    """

    shifts: Floats
    ac_errors: Floats


class OverlayTest(NamedTuple):
    """The result of `detect_overlay`.

    Attributes:
        is_detected: Whether the images differ locally.
        is_sensitive: Whether a faint watermark would have been detected. Small or coarsely quantized images hide it.
    """

    is_detected: bool
    is_sensitive: bool


def detect_overlay(residual: Residual) -> OverlayTest:
    """Test whether some block's mean luma is unexplained under the prediction that fits best.

    Args:
        residual: The target, and its prediction from the candidate source. The overlay may be in either image.

    Returns:
        The result. Both flags are False if the target is under 16 pixels a side.
    """
    if min(residual.actual.size) < 2 * JPEG_BLOCK_SIDE:
        return OverlayTest(False, False)
    is_unknown_codec = residual.is_lossy and not residual.jpeg_settings
    shifts, tolerances = _measure_window_shifts(residual) if is_unknown_codec else _measure_block_shifts(residual)
    window_side = JPEG_BLOCK_SIDE * (2 if is_unknown_codec else 1)
    coverage = min(_WATERMARK_INK_FRACTION * _WATERMARK_HEIGHT * max(residual.actual.size) / window_side, 1)
    # A further shift of a quarter step moves a quarter of the watermark's blocks beyond the quantization bounds.
    detectable_shift = np.median(tolerances) + _sum_quantization_steps(residual)[0] / JPEG_BLOCK_SIDE / 4
    is_sensitive = (
        max(residual.actual.size) >= _MIN_SENSITIVE_SIDE and detectable_shift < _WATERMARK_CONTRAST * coverage
    )
    return OverlayTest(bool((shifts > tolerances).any()), bool(is_sensitive))


def _measure_block_shifts(residual: Residual) -> tuple[Floats, Floats]:
    """Return each block's shift and its tolerance, with shape (rows, columns), for a JPEG or lossless target."""
    excess, rounding_tolerance = _compute_excess(residual), _ROUNDING_TOLERANCE
    if resized := residual.resized:
        # Selection by RMS difference would favour a blurrier resampler, which imitates the target's quantization.
        ac_errors = {
            resampler: float(_compute_excess(replace(residual, predicted=luma)).ac_errors.mean())
            for resampler, luma in resized.lumas.items()
        }
        prediction = resized.get_image(min(ac_errors, key=ac_errors.__getitem__))
        unfiltered = _compute_excess(replace(residual, predicted=prediction))
        if unfiltered.ac_errors.mean() > _MAX_UNFILTERED_ERROR_RATIO * excess.ac_errors.mean():
            # The target was sharpened or has an unknown filter, which the prediction only approximates.
            return excess.shifts, _FILTERED_ROUNDING_TOLERANCE + dilate_cells(excess.ac_errors)
        excess = unfiltered
        if max(residual.actual.size) <= _MAX_THUMBNAIL_SIDE:
            rounding_tolerance = _THUMBNAIL_ROUNDING_TOLERANCE
    # Inexact resampling shows in the AC coefficients all over the image, in proportion to contrast. An overlay does
    # so only locally, so the smaller of the local and the global estimate applies.
    contrast = dilate_cells(split_blocks(residual.predicted.convert("L")).std(axis=(2, 3))) + _MIN_CONTRAST
    global_estimate = np.mean(excess.ac_errors / contrast) * contrast
    tolerances = np.minimum(_RESAMPLING_TOLERANCE * dilate_cells(excess.ac_errors), global_estimate)
    return excess.shifts, rounding_tolerance + tolerances


def _compute_error_coefficients(image: Image.Image, predicted: Image.Image) -> Floats:
    """Return the DCT coefficients of the luma difference, with shape (rows, columns, 64)."""
    difference = np.asarray(image.convert("L"), np.float32) - np.asarray(predicted.convert("L"), np.float32)
    errors = compute_dct(split_blocks(np.asarray(difference, np.float32)))
    errors[..., 0] -= np.median(errors[..., 0])  # codecs and colour conversions can have a constant rounding bias
    return errors


def _measure_window_shifts(residual: Residual) -> tuple[Floats, Floats]:
    """Return the shift of each 2 x 2 blocks and its tolerance. An unknown codec's error averages out over them."""
    errors = _compute_error_coefficients(residual.actual, residual.predicted)
    shifts = np.abs(sliding_window_view(errors[..., 0], (2, 2)).mean(axis=(2, 3))) / JPEG_BLOCK_SIDE
    ac_errors = sliding_window_view(np.sqrt(np.square(errors[..., 1:]).mean(axis=2)), (2, 2)).max(axis=(2, 3))
    tolerance = _UNKNOWN_CODEC_TOLERANCE * dilate_cells(ac_errors) + _UNKNOWN_CODEC_MEDIAN_MULTIPLE * np.median(shifts)
    return shifts, _ROUNDING_TOLERANCE + tolerance


def _compute_excess(residual: Residual) -> _Excess:
    """Compare the DCT errors of a JPEG or lossless target with the bounds of its quantization."""
    errors = _compute_error_coefficients(residual.actual, residual.predicted)
    # The simulated error exceeds half a step in blocks that the decoder clips.
    bounds = _compute_error_coefficients(residual.simulated, residual.predicted)
    np.maximum(np.abs(bounds, out=bounds), _sum_quantization_steps(residual) / 2, out=bounds)
    excess = np.maximum(np.abs(errors, out=errors) - bounds, 0)
    shifts = np.asarray(excess[..., 0] / JPEG_BLOCK_SIDE, np.float32)
    return _Excess(shifts, np.asarray(np.sqrt(np.square(excess[..., 1:]).mean(axis=2)), np.float32))


def _sum_quantization_steps(residual: Residual) -> Floats:
    """Return the sum of the luma quantization steps over the target's JPEG compressions, with shape (64,)."""
    steps = np.zeros(JPEG_BLOCK_SIDE**2, np.float32)
    if residual.jpeg_settings:
        steps += get_quantization_steps(residual.jpeg_settings["qtables"])
    if residual.prior_quality:
        probe = io.BytesIO(encode_image(Image.new("L", (1, 1)), "JPEG", quality=residual.prior_quality))
        steps += get_quantization_steps(JpegImagePlugin.JpegImageFile(probe).quantization)
    return steps
