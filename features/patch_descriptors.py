"""Local descriptors of the `patches` space: circular pixel patches, normalized for rotation and mirroring.

After Ke and Sukthankar's PCA-SIFT, and Brown, Szeliski and Winder's oriented patches. A patch is sampled on
rings and stored as each ring's Fourier series, in which rotation is a phase shift and mirroring a conjugate.
Positions and sizes are in preview pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..utils.arrays import Floats
from .descriptors import Descriptors
from .keypoints import Keypoints, build_scale_space, find_keypoints, select_strongest
from .preview import PREVIEW_AREA, scale_size_to_area

RANK = 32
WHITEN = 0.5
CODE_BYTES = 8
PATCHES_PER_IMAGE = 68

_RADII = np.array([0.8, 1.6, 2.5, 3.5, 4.6], np.float32)  # in units of the keypoint's sigma
_RING_WEIGHTS = np.array([0.8, 1.0, 1.0, 0.9, 0.7], np.float32)
_SAMPLES_PER_RING = 16
_HARMONIC_COUNT = 7
DESCRIPTOR_LENGTH = len(_RADII) * (2 * _HARMONIC_COUNT - 1)

_LEVEL_COUNT = 8
_FINE_LEVEL_COUNT = 5  # the finer octave, which only queries have
_COARSE_FRACTION = 0.6
_AMBIGUOUS_FRACTION = 0.2  # of a query's patches are also searched for mirrored
_PATCHES_PER_VARIANT = 40
_STRETCH = 0.25  # one axis grows by this fraction, and the other shrinks by it
# The side of the downscaled query in pixels, and the padding's gray level, or None to replicate the border.
_PADDED_VARIANTS = (36, None), (22, 60), (22, 190)
_PADDING = 6  # pixels
_BILINEAR = Image.Resampling.BILINEAR

_RING_PHASES = 2j * np.pi * np.arange(_SAMPLES_PER_RING) / _SAMPLES_PER_RING
_RING_OFFSETS = (_RADII[:, None] * np.exp(_RING_PHASES)).ravel()
_RING_X, _RING_Y = _RING_OFFSETS.real.astype(np.float32), _RING_OFFSETS.imag.astype(np.float32)
_DFT_MATRIX = np.exp(-_RING_PHASES[:, None] * np.arange(_HARMONIC_COUNT)).astype(np.complex64).view(np.float32)
_POSITION_STEP = 2.25  # pixels
_SIZE_STEPS, _ANGLE_STEPS = 6, 64  # per octave, and per 360 degrees

Complexes = NDArray[np.complex64]


@dataclass(frozen=True)
class Poses:
    """The geometry of n patches.

    Attributes:
        positions: (n,) centers as x + iy.
        axes: (n,) complex numbers whose modulus is the patch's size and whose argument is its orientation.
        flipped: (n,) whether the patch was mirrored to normalize it.
    """

    positions: Complexes
    axes: Complexes
    flipped: NDArray[np.bool_]

    def concatenate_with(self, other: "Poses") -> "Poses":
        """Return these poses followed by those of `other`."""
        return Poses(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def describe_previews(gray_previews: Sequence[NDArray[np.uint8]]) -> list[Descriptors]:
    """Return the descriptors to store for each of the (height, width) uint8 `gray_previews`.

    Each has up to `PATCHES_PER_IMAGE` unit vectors of `DESCRIPTOR_LENGTH`, with packed poses. A blank image has none.
    """
    if not gray_previews:
        return []
    sampled_patches = [
        _sample_patches(_downsample_by_two(gray_image), _LEVEL_COUNT, PATCHES_PER_IMAGE, 2)
        for gray_image in gray_previews
    ]
    descriptors, poses, _ = _normalize_patches(sampled_patches)
    split_indices = np.cumsum([len(positions) for _, positions, _ in sampled_patches])[:-1]
    return [
        Descriptors(*parts)
        for parts in zip(np.split(descriptors, split_indices), np.split(pack_poses(poses), split_indices), strict=True)
    ]


def describe_query(gray_image: Image.Image, max_keypoints: int) -> tuple[Floats, Poses]:
    """Compute a query's descriptors, which also cover one octave finer than the stored ones.

    Args:
        gray_image: The query, in mode L, of any size.
        max_keypoints: Limit on the number of keypoints. The most symmetric fifth also get a mirrored descriptor.

    Returns:
        The (n, DESCRIPTOR_LENGTH) unit descriptors and their poses.
    """
    pixels = np.asarray(gray_image.resize(scale_size_to_area(gray_image.size, PREVIEW_AREA), Image.Resampling.HAMMING))
    coarse_count = round(_COARSE_FRACTION * max_keypoints)
    sampled_patches = [
        _sample_patches(_downsample_by_two(pixels), _LEVEL_COUNT + 1, coarse_count, 2),
        _sample_patches(pixels.astype(np.float32), _FINE_LEVEL_COUNT, max_keypoints - coarse_count, 1),
    ]
    descriptors, poses, handedness = _normalize_patches(sampled_patches)
    ambiguous = np.argsort(handedness)[: round(_AMBIGUOUS_FRACTION * len(descriptors))]
    mirrored = descriptors[ambiguous]
    mirrored[:, len(_RADII) * _HARMONIC_COUNT :] *= -1
    mirrored_poses = Poses(poses.positions[ambiguous], poses.axes[ambiguous], ~poses.flipped[ambiguous])
    return np.concatenate([descriptors, mirrored]), poses.concatenate_with(mirrored_poses)


def describe_variants(gray_image: Image.Image) -> tuple[Floats, Poses]:
    """Compute further descriptors for a query without a match: stretched in three directions, and padded three ways.

    A stored patch at the edge of a pasted cut-out or logo includes its surroundings, which the padding imitates.

    Args:
        gray_image: The query, in mode L, of any size.

    Returns:
        The (n, DESCRIPTOR_LENGTH) unit descriptors, and their poses in the undistorted query.
    """
    width = scale_size_to_area(gray_image.size, PREVIEW_AREA)[0]
    half_image = gray_image.resize(scale_size_to_area(gray_image.size, PREVIEW_AREA // 4), Image.Resampling.BOX)
    variants = []
    for stretch in _STRETCH * np.exp(2j * np.pi * np.arange(3) / 3):
        linear = np.array([[1 + stretch.real, stretch.imag], [stretch.imag, 1 - stretch.real]])
        size = np.ceil(np.abs(np.linalg.inv(linear)) @ half_image.size)
        inverse_transform = np.column_stack([linear, (half_image.size - linear @ size) / 2])
        image = half_image.transform(
            size.astype(int).tolist(), Image.Transform.AFFINE, [*inverse_transform.flat], _BILINEAR, fillcolor=128
        )
        variants.append((np.asarray(image), inverse_transform * width / half_image.width))
    for side, background in _PADDED_VARIANTS:
        small_pixels = np.asarray(
            half_image.resize(scale_size_to_area(gray_image.size, side * side), Image.Resampling.BOX)
        )
        pixels = (
            np.pad(small_pixels, _PADDING, "edge")
            if background is None
            else np.pad(small_pixels, _PADDING, constant_values=background)
        )
        variants.append((pixels, np.array([[1, 0, -_PADDING], [0, 1, -_PADDING]]) * width / small_pixels.shape[1]))
    sampled_patches = []
    for pixels, inverse_transform in variants:
        samples, positions, sizes = _sample_patches(
            pixels.astype(np.float32), _LEVEL_COUNT - 1, _PATCHES_PER_VARIANT, 1
        )
        x, y = inverse_transform @ [positions.real, positions.imag, np.ones(len(positions))]
        sampled_patches.append(
            (samples, (x + 1j * y).astype(np.complex64), sizes * float(np.linalg.det(inverse_transform[:, :2])) ** 0.5)
        )
    return _normalize_patches(sampled_patches)[:2]


def unpack_poses(geometry: NDArray[np.int64]) -> Poses:
    """Decode (n,) packed `geometry`, in steps of about two pixels, a sixth of an octave and six degrees."""
    long_coordinate, short_coordinate, is_y_longer = geometry >> 19, geometry >> 13 & 63, geometry >> 12 & 1
    positions = _POSITION_STEP * (
        np.where(is_y_longer, short_coordinate + 1j * long_coordinate, long_coordinate + 1j * short_coordinate)
        + (0.5 + 0.5j)
    )
    size, angle = (geometry >> 7 & 31) / _SIZE_STEPS, (geometry >> 1 & 63) / _ANGLE_STEPS
    axes = np.exp((size * np.log(2) + 2j * np.pi * angle).astype(np.complex64))
    return Poses(positions.astype(np.complex64), axes, unpack_flipped(geometry))


def unpack_flipped(geometry: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return only the `flipped` field of the packed poses `geometry`, in the same shape."""
    return (geometry & 1).astype(np.bool_)


def pack_poses(poses: Poses) -> NDArray[np.int64]:
    """Return (n,) integers that encode `poses` in 28 bits each. This is a stored format.

    A preview's shorter side is at most 144 pixels, so the smaller coordinate needs only six bits.
    """
    x, y = (
        (poses.positions.real // _POSITION_STEP).astype(np.int64),
        (poses.positions.imag // _POSITION_STEP).astype(np.int64),
    )
    long_coordinate, short_coordinate = np.maximum(x, y).clip(0, 511), np.minimum(x, y).clip(0, 63)
    size = np.rint(np.log2(np.abs(poses.axes)) * _SIZE_STEPS).astype(np.int64).clip(0, 31)
    angle = np.rint(np.angle(poses.axes) / (2 * np.pi) * _ANGLE_STEPS).astype(np.int64) % _ANGLE_STEPS
    return np.asarray(
        long_coordinate << 19 | short_coordinate << 13 | (y > x) << 12 | size << 7 | angle << 1 | poses.flipped
    )


def _downsample_by_two(gray_image: NDArray[np.uint8]) -> Floats:
    pixels = gray_image[: len(gray_image) // 2 * 2, : gray_image.shape[1] // 2 * 2].astype(np.float32)
    row_sums = pixels[::2] + pixels[1::2]
    return (row_sums[:, ::2] + row_sums[:, 1::2]) * np.float32(0.25)


def _sample_patches(
    image: Floats, level_count: int, max_count: int, pixel_size: int
) -> tuple[Floats, Complexes, Floats]:
    """Return the ring samples, positions and sizes of keypoints. `pixel_size` is in preview pixels."""
    levels = build_scale_space(image, level_count)
    keypoints = select_strongest(find_keypoints(levels), max_count, cell_size=32 / pixel_size)
    return (
        _sample_rings(levels, keypoints),
        (keypoints.positions + np.complex64(0.5 + 0.5j)) * pixel_size,
        keypoints.sigmas * pixel_size,
    )


def _sample_rings(scale_space: Floats, keypoints: Keypoints) -> Floats:
    """Sample bilinearly on rings around each keypoint, from the level just finer than its scale."""
    _, height, width = scale_space.shape
    sigmas = keypoints.sigmas[:, None]
    x = (keypoints.positions.real[:, None] + sigmas * _RING_X).clip(0, width - 1.001)
    y = (keypoints.positions.imag[:, None] + sigmas * _RING_Y).clip(0, height - 1.001)
    left, top = np.floor(x), np.floor(y)
    level = np.maximum(np.rint(keypoints.levels) - 1, 0)[:, None]
    indices = (top * width + left + level * (height * width)).astype(np.intp)
    x -= left
    flat = scale_space.ravel()
    upper, lower = flat.take(indices), flat[width:].take(indices)
    upper += (flat[1:].take(indices) - upper) * x
    lower += (flat[width + 1 :].take(indices) - lower) * x
    return np.asarray(upper + (lower - upper) * (y - top), np.float32)


def _normalize_patches(sampled_patches: Sequence[tuple[Floats, Complexes, Floats]]) -> tuple[Floats, Poses, Floats]:
    """Return unit descriptors, the poses that were normalized away, and each patch's margin over its mirror image."""
    samples, positions, sizes = (np.concatenate(part) for part in zip(*sampled_patches, strict=True))
    patch_count = len(samples)
    samples = samples - samples.mean(axis=1, keepdims=True)
    series = (
        (samples.reshape(-1, _SAMPLES_PER_RING) @ _DFT_MATRIX)
        .view(np.complex64)
        .reshape(patch_count, len(_RADII), _HARMONIC_COUNT)
    )
    series *= _RING_WEIGHTS[:, None]
    series[:, :, 0] *= np.float32(0.5)
    angle = -np.angle(series[:, :, 1].sum(axis=1))  # toward the brighter side
    series *= np.exp(1j * angle[:, None] * np.arange(_HARMONIC_COUNT, dtype=np.float32))[:, None]
    handedness = series[:, :, 2].imag.sum(axis=1)
    odd_part = series[:, :, 1:].imag * np.where(handedness < 0, np.float32(-1), np.float32(1))[:, None, None]
    even_width = len(_RADII) * _HARMONIC_COUNT
    descriptors = np.hstack(
        [series.real.reshape(patch_count, even_width), odd_part.reshape(patch_count, DESCRIPTOR_LENGTH - even_width)]
    )
    norms = np.maximum(np.linalg.norm(descriptors, axis=1), np.float32(1e-6))
    axes = (sizes * np.exp(1j * angle)).astype(np.complex64)
    return descriptors / norms[:, None], Poses(positions, axes, handedness < 0), np.abs(handedness) / norms
