"""Decides whether one file is derived from another, so that removing it loses nothing. The default is no."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from .detail import has_extra_detail
from .metadata_loss import find_metadata_loss
from .original import DecodedFile, DecodedFrame
from .overlay import detect_overlay
from .resampling import ResizedImage, compute_rms_difference, estimate_prior_quality
from .residual import Residual, compute_color_distance

_MAX_PIXELS = 110_000_000  # a comparison takes about 40 bytes a pixel
# Limits in 8-bit levels: for `Residual.compute_max_excess` at each scale, and for `Residual.tone_shift`.
_MAX_EXCESS_BY_SCALE = {1: 3.5, 4: 2.5}
_MAX_UNKNOWN_CODEC_EXCESS = 7.0
_MAX_TONE_SHIFT = 1.5
_MAX_RETOUCH_FRACTION = 0.02  # of the pixels; lossy compression changes more than this
_MIN_ERROR_RATIO = 0.85  # `Residual.error_ratio` below this shows that the JPEG target precedes its supposed source
_LOCAL_DIFFERENCE = "differs in places"
_POSSIBLE_WATERMARK = "has another size, and a faint watermark in the larger file cannot be excluded"
_SAME_PIXELS = "the same pixels"
_ENLARGEMENT = "is larger, with no evidence of more detail"
SOURCE_OF_ENLARGEMENT = "is smaller, and the kept file may be an enlargement of it"


class Derivation(NamedTuple):
    """The result of `infer_derivation`. Both flags are set if the files are interchangeable.

    Attributes:
        is_other_redundant: Whether the other file is redundant given the kept file.
        is_kept_redundant: Whether the kept file is redundant given the other file.
        reason: A description of the other file, for display.
    """

    is_other_redundant: bool
    is_kept_redundant: bool
    reason: str


def infer_derivation(kept: DecodedFile, other: DecodedFile) -> Derivation:
    """Compare two files on every frame and on their metadata.

    Args:
        kept: The file that is currently selected to be kept.
        other: The candidate copy.

    Returns:
        Which of the files is redundant, if any, and the reason.

    Raises:
        ImageError: If either file cannot be decoded in full.
    """
    if kept.frame_count != other.frame_count:
        return Derivation(False, False, "has other frames or pages")
    if max(kept.pixel_count, other.pixel_count) > _MAX_PIXELS:
        return Derivation(False, False, "is too large to be compared in full")
    sizes = kept.first_frame.upright_size, other.first_frame.upright_size
    if not has_same_aspect_ratio(*sizes):
        return Derivation(False, False, "has another shape")
    result = _compare_equal_sizes(kept, other) if sizes[0] == sizes[1] else _compare_different_sizes(kept, other)
    if not (result.is_other_redundant or result.is_kept_redundant):
        return result
    is_identical = result.reason == _SAME_PIXELS
    loss, reverse_loss = find_metadata_loss(kept, other), find_metadata_loss(other, kept)
    # With identical pixels, the file with more metadata is kept, regardless of the direction of derivation.
    forward = not loss and (result.is_other_redundant or (is_identical and bool(reverse_loss)))
    reverse = not reverse_loss and (result.is_kept_redundant or (is_identical and bool(loss)))
    if forward and not _match_remaining_frames(kept, other):
        return Derivation(False, False, "has other frames or pages")
    reverse = reverse and _match_remaining_frames(other, kept)
    return Derivation(forward, reverse, loss if loss and (result.is_other_redundant or is_identical) else result.reason)


def has_same_aspect_ratio(first_size: tuple[int, int], second_size: tuple[int, int]) -> bool:
    """Return whether the (width, height) `first_size` and `second_size` have one aspect ratio, up to rounding."""
    cross_product = first_size[0] * second_size[1] - first_size[1] * second_size[0]
    return abs(cross_product) <= max(sum(first_size), sum(second_size))


def _compare_different_sizes(kept: DecodedFile, other: DecodedFile) -> Derivation:
    """Only the smaller file can be redundant, and only if the larger one is shown to have more detail."""
    other_is_smaller = other.pixel_count < kept.pixel_count
    large, small = (kept, other) if other_is_smaller else (other, kept)
    residuals = _compute_residuals(large.first_frame, small, small.first_frame)
    if (mismatch := _find_mismatch(residuals)) and not _matches_double_compression(residuals):
        return Derivation(False, False, mismatch)
    if not any(has_extra_detail(residual, large) for residual in residuals):
        return Derivation(False, False, SOURCE_OF_ENLARGEMENT if other_is_smaller else _ENLARGEMENT)
    if local_edit := _find_local_edit(residuals):
        return Derivation(False, False, local_edit)
    width, height = small.first_frame.upright_size
    reason = f"shrunk to {width} x {height}" if other_is_smaller else "is larger, with more detail"
    return Derivation(other_is_smaller, not other_is_smaller, reason)


def _compare_equal_sizes(kept: DecodedFile, other: DecodedFile) -> Derivation:
    """Test both directions. `direction` is 1 if `kept` is the source, -1 if `other` is, and 0 if either may be."""
    forward = _compute_residuals(kept.first_frame, other, other.first_frame)
    backward = _compute_residuals(other.first_frame, kept, kept.first_frame)
    changed_fraction = min(_compute_changed_fraction(forward), _compute_changed_fraction(backward))
    if changed_fraction == 0:  # a lossless file with a lossy file's pixels is its decoding
        direction = kept.is_lossy - other.is_lossy
        return Derivation(direction >= 0, direction <= 0, _SAME_PIXELS)
    if changed_fraction < _MAX_RETOUCH_FRACTION and not (kept.is_lossy and other.is_lossy):
        return Derivation(False, False, _LOCAL_DIFFERENCE)
    mismatch, reverse_mismatch = _find_mismatch(forward), _find_mismatch(backward)
    if mismatch and reverse_mismatch:
        if (is_forward := _matches_double_compression(forward)) == _matches_double_compression(backward):
            return Derivation(False, False, mismatch)
        direction = 1 if is_forward else -1
    elif mismatch or reverse_mismatch:
        direction = -1 if mismatch else 1
        matching = (backward if mismatch else forward)[0]
        if matching.simulation_error > 0.25 and matching.error_ratio < _MIN_ERROR_RATIO:  # the target precedes it
            return Derivation(False, False, mismatch or reverse_mismatch or "")
    elif (inferred := _infer_direction(kept, other, forward[0], backward[0])) is None:
        return Derivation(False, False, "is compressed differently, and either may have come first")
    else:
        direction = inferred
    if direction >= 0 and _find_local_edit(forward):
        return Derivation(False, False, _LOCAL_DIFFERENCE)
    if direction <= 0 and _find_local_edit(backward):
        return Derivation(False, False, _LOCAL_DIFFERENCE)
    reason = "recompressed" if kept.format == other.format else f"converted to {other.format}"
    return Derivation(
        direction >= 0, direction <= 0, reason if direction >= 0 else "is nearer to the source than the kept file"
    )


def _compute_changed_fraction(residuals: list[Residual]) -> float:
    """Return the largest fraction of channel values that differ at all from their prediction."""
    return max(float(np.mean(np.asarray(residual.predicted) != np.asarray(residual.actual))) for residual in residuals)


def _find_local_edit(residuals: list[Residual]) -> str | None:
    """Describe a known or possible difference that is too faint or small for `_find_mismatch`, or return None."""
    if not (residuals[0].is_lossy or residuals[0].resized):
        return _LOCAL_DIFFERENCE if _compute_changed_fraction(residuals) > 0 else None
    for residual in residuals:
        overlay = detect_overlay(residual)
        if overlay.is_detected and (quality := estimate_prior_quality(residual.actual)):
            overlay = detect_overlay(replace(residual, prior_quality=quality))
        if overlay.is_detected and not residual.is_reproduced:
            return _LOCAL_DIFFERENCE
        if residual.resized and not overlay.is_sensitive and not residual.is_reproduced:
            return _POSSIBLE_WATERMARK
    return None


def _infer_direction(kept: DecodedFile, other: DecodedFile, forward: Residual, backward: Residual) -> int | None:
    """Order two files that predict each other: 1 if `kept` is the source, -1 if `other`, 0 if either, else None."""
    errors = forward.simulation_error, backward.simulation_error
    if min(errors) < min(0.5, max(errors) / 2 - 0.02):  # recompression reproduces one file
        return 1 if errors[0] < errors[1] else -1
    if kept.jpeg_settings and other.jpeg_settings:  # the higher-quality file contains the other's quantization error
        ratio = forward.error_ratio / backward.error_ratio
        return 0 if 0.95 < ratio < 1.05 else 1 if ratio > 1 else -1
    if kept.jpeg_settings or other.jpeg_settings:  # the JPEG was not encoded from the other file
        return 1 if kept.jpeg_settings else -1
    if direction := other.first_frame.has_palette - kept.first_frame.has_palette:
        return direction
    smaller_size, larger_size = sorted((kept.byte_count, other.byte_count))
    if kept.format == other.format and smaller_size < 0.6 * larger_size:
        return 1 if kept.byte_count > other.byte_count else -1
    return None


def _match_remaining_frames(source: DecodedFile, target: DecodedFile) -> bool:
    if source.frame_count == 1:
        return True
    for source_frame, target_frame in zip(source.iterate_frames(), target.iterate_frames(), strict=True):
        is_larger = math.prod(target_frame.image.size) > math.prod(source_frame.image.size)
        if is_larger or abs(source_frame.duration_ms - target_frame.duration_ms) > 10:
            return False
        residuals = _compute_residuals(source_frame, target, target_frame)
        if _find_mismatch(residuals) or _find_local_edit(residuals):
            return False
    return True


def _render_pairs(source: DecodedFrame, target: DecodedFrame) -> list[tuple[Image.Image, Image.Image]]:
    """Return (source, target) in RGB in the target's orientation: one pair per background that has to match."""
    source = source.orient_like(target)
    conversions = [True] if source.icc_profile != target.icc_profile else [False]
    conversions += (
        [False] if source.icc_profile and not target.icc_profile else []
    )  # the profile may have been stripped
    backgrounds = ["white", "black"] if source.alpha or target.alpha else ["white"]

    def compute_max_distance(pairs: list[tuple[Image.Image, Image.Image]]) -> float:
        return max(compute_color_distance(*pair) for pair in pairs)

    renderings = [
        [
            (source.render_rgb(background, to_srgb=to_srgb), target.render_rgb(background, to_srgb=to_srgb))
            for background in backgrounds
        ]
        for to_srgb in conversions
    ]
    if not target.alpha:  # it may have been flattened on either background
        renderings = [[pair] for rendering in renderings for pair in rendering]
    return min(renderings, key=compute_max_distance) if len(renderings) > 1 else renderings[0]


def _compute_residuals(source: DecodedFrame, file: DecodedFile, target: DecodedFrame) -> list[Residual]:
    residuals = []
    for source_image, actual in _render_pairs(source, target):
        resized = ResizedImage(source_image, actual.size) if source_image.size != actual.size else None
        # A palette loses colours only if there were too many for it.
        is_lossy = file.is_lossy or (
            target.has_palette and (resized is not None or source_image.getcolors(256) is None)
        )
        predicted = resized.fit_to(actual) if resized else source_image
        residuals.append(Residual(predicted, actual, file.jpeg_settings, is_lossy, resized))
    return residuals


def _matches_double_compression(residuals: list[Residual]) -> bool:
    """Return whether the target matches once a prior JPEG compression of lower quality is simulated too."""
    if (quality := estimate_prior_quality(residuals[0].actual)) is None:
        return False
    two_pass_residuals = [replace(residual, prior_quality=quality) for residual in residuals]
    is_exact = all(
        residual.resized or compute_rms_difference(residual.simulated, residual.actual) < residual.distance / 2
        for residual in two_pass_residuals
    )
    return is_exact and not _find_mismatch(two_pass_residuals)


def _find_mismatch(residuals: list[Residual]) -> str | None:
    """Describe how the target differs from its prediction, or return None if compression and resampling explain it."""
    for residual in residuals:
        unknown_codec = residual.is_lossy and not residual.jpeg_settings
        if residual.tone_shift > _MAX_TONE_SHIFT:
            return "differs in tone or content"
        for scale, max_excess in _MAX_EXCESS_BY_SCALE.items():
            if scale == 1 and unknown_codec and not residual.resized:
                max_excess = _MAX_UNKNOWN_CODEC_EXCESS
            if residual.compute_max_excess(scale) > max_excess:
                return _LOCAL_DIFFERENCE
        if not residual.resized and not residual.is_explained_by_compression:
            return "differs in its grain"
    return None
