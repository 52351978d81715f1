"""Estimating and removing an image's Gaussian noise, tile by tile."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import InputError
from ..media.color import infer_value_range
from ..media.image import ImageLike
from ..media.samples import Samples, cast_samples, compute_bounds, load_samples
from ..pca.fit import fit_basis
from ..utils.arrays import Floats
from ..utils.threads import count_usable_cores, limit_blas_threads
from .patch_filter import PatchFilterSettings, filter_plane

_LUMA_SETTINGS = PatchFilterSettings(side=8, stride=2, max_clusters=20)
_CHROMA_SETTINGS = PatchFilterSettings(side=9, stride=4, max_clusters=1)
_TILE_SIDE = 512
_TILE_MARGIN = 16
_MAX_THREADS = 4  # each uses about 100 MB
_NOISE_PATCH_SIDE = 6
_NOISE_PATCH_COUNT = 9000
# Luma and two chroma channels. The rows are orthonormal, so white noise stays white.
_RGB_TO_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)


def denoise(image: ImageLike, sigma: float | None = None) -> Samples:
    """Remove Gaussian noise. The alpha channel is unchanged, and working memory is independent of the image size.

    Args:
        image: A path, encoded bytes, a Pillow image, or a (height, width) or (height, width, channels) array.
        sigma: Standard deviation of the noise, in the units of the pixel values; estimated if None.

    Returns:
        A new array of the input's shape, dtype and range.

    Raises:
        InputError: `sigma` is negative or not finite.
        ImageError: `image` cannot be decoded.
    """
    pixels = load_samples(image)
    if sigma is not None and not 0 <= sigma < math.inf:
        raise InputError(f"sigma must be finite and at least 0, not {sigma}")
    colors, (black, white) = _get_color_channels(pixels), infer_value_range(pixels)
    sigmas = _estimate_plane_noise(colors, black, white) if sigma is None else np.full(colors.shape[2], float(sigma))
    result = pixels.copy()
    if sigmas[0] < (white - black) * 1e-5 or (pixels.dtype.kind != "f" and sigmas[0] < 0.5):
        return result
    bounds = compute_bounds(pixels)
    is_clipped = bounds == (black, white)

    def denoise_tile(tile: tuple[slice, slice]) -> None:
        values = _filter_tile(colors, tile, sigmas)
        if is_clipped:
            values = _correct_clipping_bias(values, float(sigmas[0]), black, white)
        _get_color_channels(result)[tile] = cast_samples(values, pixels.dtype, bounds)

    tiles = list(itertools.product(*map(_split_axis, pixels.shape[:2])))
    with limit_blas_threads(), ThreadPoolExecutor(min(count_usable_cores(), _MAX_THREADS)) as executor:
        list(executor.map(denoise_tile, tiles))
    return result


def estimate_noise(image: ImageLike) -> float:
    """Return the standard deviation of the luma noise of `image`, in the units of its pixel values.

    Raises:
        ImageError: `image` cannot be decoded.
    """
    pixels = load_samples(image)
    return float(_estimate_plane_noise(_get_color_channels(pixels), *infer_value_range(pixels))[0])


def _get_color_channels(pixels: Samples) -> Samples:
    """Return a (height, width, 1 or 3) view of `pixels` without the alpha channel."""
    channels = np.atleast_3d(pixels)
    return channels[..., : 3 if channels.shape[2] >= 3 else 1]


def _get_color_transform(channels: int) -> Floats:
    return _RGB_TO_OPPONENT if channels == 3 else np.ones((1, 1), np.float32)


def _split_axis(length: int) -> list[slice]:
    """Split `length` pixels into near-equal slices of at most `_TILE_SIDE`."""
    tile_count = math.ceil(length / _TILE_SIDE)
    return [slice(index * length // tile_count, (index + 1) * length // tile_count) for index in range(tile_count)]


def _filter_tile(colors: Samples, tile: tuple[slice, slice], sigmas: Samples) -> Floats:
    padded_indices = (
        np.pad(np.arange(length), _TILE_MARGIN, "reflect")[span.start : span.stop + 2 * _TILE_MARGIN]
        for span, length in zip(tile, colors.shape, strict=False)
    )
    color_transform, plane_sigmas = _get_color_transform(colors.shape[2]), sigmas.astype(np.float32)[:, None]
    planes = np.tensordot(color_transform / plane_sigmas, colors[np.ix_(*padded_indices)].astype(np.float32), (1, 2))
    for index, plane in enumerate(planes):
        plane[:] = filter_plane(plane, _CHROMA_SETTINGS if index else _LUMA_SETTINGS)
    return np.tensordot(
        planes[:, _TILE_MARGIN:-_TILE_MARGIN, _TILE_MARGIN:-_TILE_MARGIN], color_transform * plane_sigmas, (0, 0)
    )


def _correct_clipping_bias(values: Floats, sigma: float, black: float, white: float) -> Samples:
    """Remove the bias toward gray that clipping the noise at `black` and `white` gives to local means."""
    true_levels = np.linspace(black, white, 256)

    def compute_bias(distance: Samples) -> Samples:
        z = distance / sigma
        tail = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in z])
        return np.asarray(sigma * (np.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * tail))

    return np.asarray(
        np.interp(
            values, true_levels + compute_bias(true_levels - black) - compute_bias(white - true_levels), true_levels
        )
    )


def _estimate_plane_noise(colors: Samples, black: float, white: float) -> Samples:
    """Return the noise's standard deviation in luma and in each chroma plane.

    JPEG and demosaicing remove only the finest chroma noise, so each chroma estimate is at least the luma estimate.
    """
    height, width, channels = colors.shape
    side = min(_NOISE_PATCH_SIDE, height, width)
    windows = sliding_window_view(colors, (side, side), axis=(0, 1))
    window_count = windows.shape[0] * windows.shape[1]
    if side < 3 or window_count < 4 * side * side:
        return np.zeros(channels)
    window_indices = np.random.default_rng(0).choice(window_count, min(window_count, _NOISE_PATCH_COUNT), replace=False)
    patches = windows[np.divmod(window_indices, windows.shape[1])].reshape(len(window_indices), channels, -1)
    # Flat and mostly clipped patches (borders, captions, highlights) carry no information about the noise.
    clipped_fractions = ((patches == black) | (patches == white)).mean(axis=(1, 2), dtype=np.float32)
    usable = (patches != patches[..., :1]).any(axis=(1, 2)) & (clipped_fractions <= 0.7)
    if np.count_nonzero(usable) < max(4 * side * side, len(patches) // 20):
        return np.zeros(channels)
    planes = np.tensordot(_get_color_transform(channels), patches[usable].astype(np.float32), (1, 1))
    # Approximate fraction of a Gaussian's standard deviation that remains after clipping.
    remaining_std_ratio = (1 - np.minimum(clipped_fractions[usable, None], 0.55)) ** 0.78
    sigmas = _estimate_noise_floors((planes - planes.mean(axis=2, keepdims=True)) / remaining_std_ratio)
    return sigmas.clip(min=sigmas[0])


def _estimate_noise_floors(planes: Floats) -> Samples:
    """Return the noise's standard deviation for each plane of (channels, n, d) zero-mean patches, luma first.

    Noise, unlike texture, is present in every direction and every patch. It is therefore bounded by the weakest
    principal components of the smooth patches, and by the lowest-energy patches. Smooth patches are selected by their
    leading scores and measured by the trailing ones, which avoids a selection bias toward weak noise.
    """
    dimension = planes.shape[2]
    axes = fit_basis(planes[0], rank=dimension - 1).axes
    leading_axes, trailing_axes = axes[: dimension // 3], axes[dimension // 3 :]
    texture = np.linalg.norm(planes[0] @ leading_axes.T, axis=1)
    smooth_indices = np.argsort(texture)[: max(len(texture) // 6, 4 * dimension)]
    # The 5% quantile of a patch's noise, relative to sigma (Wilson-Hilferty chi-square approximation).
    chi_square_variance = 2 / (9 * len(trailing_axes))
    quantile_factor = (1 - chi_square_variance - 1.645 * math.sqrt(chi_square_variance)) ** 1.5
    noise_floors = []
    for scores in planes @ trailing_axes.T:
        # Cross-validate: the weakest axes are fitted on one half and measured on the other, to avoid a low bias.
        halves = scores[smooth_indices[::2]], scores[smooth_indices[1::2]]
        weakest_scores = [
            fit_basis(fit_half).project_vectors(test_half)[:, -4:] for fit_half, test_half in (halves, halves[::-1])
        ]
        quantile_estimate = (
            math.sqrt(np.quantile(np.vecdot(scores, scores), 0.05) / len(trailing_axes)) / quantile_factor
        )
        noise_floors.append(
            min(float(np.std(weakest_scores[0]) + np.std(weakest_scores[1])) / 2, 1.1 * quantile_estimate)
        )
    return np.array(noise_floors)
