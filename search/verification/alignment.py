"""Refining a proposed transform on the pixels of both images, by coarse-to-fine Lucas-Kanade alignment."""

import math
from contextlib import suppress

import numpy as np
from PIL import Image

from ...errors import ImageError
from ...features.alignment import build_homography_update, compute_homography_jacobian, solve_gauss_newton_step
from ...media.color import array_to_image, composite_on_background
from ...media.original import OriginalImage
from ...media.samples import load_samples
from .geometry import Overlap, Transform, build_scaling_transform
from .image_filters import compute_gradients, gaussian_blur, subtract_local_mean
from .pyramid import ImagePyramid, SamplingGrid

_MIN_OVERLAP_AREA = 14 * 14  # preview pixels, in both images
_MAX_DISTORTION = 2.5, 3.2, math.inf  # perspective, anisotropy, shear
_NOISE_FLOOR = 3.0  # gray levels; contrast normalization does not amplify variation below this
_MIN_RETRY_VOTE_WEIGHT = 8.0
_MIN_BACKGROUND_FRACTION = 0.1  # of the overlap


def align_with_background_retry(
    query: ImagePyramid, stored: ImagePyramid, transform: Transform, vote_weight: float
) -> tuple[ImagePyramid, ImagePyramid, Overlap] | None:
    """Align two images, and retry on a black background if that fails.

    Transparent images are decoded on white, but a copy may have been flattened on black.

    Args:
        query: The query image.
        stored: The candidate image.
        transform: The initial (3, 3) homography from `stored` to `query`.
        vote_weight: Total weight of the correspondences behind `transform`. Only a high weight gets the retry.

    Returns:
        The query and the stored image as they were aligned, and their overlap; None if alignment fails.
    """
    overlap = align_coarse_to_fine(query, stored, transform)
    if overlap is None and vote_weight > _MIN_RETRY_VOTE_WEIGHT and _backgrounds_differ(query, stored, transform):
        query, stored = _flatten_on_black(query), _flatten_on_black(stored)
        overlap = align_coarse_to_fine(query, stored, transform)
    return (query, stored, overlap) if overlap else None


def align_coarse_to_fine(query: ImagePyramid, stored: ImagePyramid, transform: Transform) -> Overlap | None:
    """Refine an approximate `transform` from `stored` to `query`. Returns the overlap, or None if alignment fails."""
    initial_overlap = compute_plausible_overlap(query, stored, transform)
    coarse_overlap = initial_overlap and refine_alignment(
        query, stored, initial_overlap, 22, (0.12, 0.25, 0.33, 0.4, 0.45, 0.45, 0.45), 0.001
    )
    return coarse_overlap and refine_alignment(
        query, stored, coarse_overlap, 64, (0.2, 0.27, 0.3, 0.35, 0.4, 0.5), 0.0005
    )


def compute_plausible_overlap(query: ImagePyramid, stored: ImagePyramid, transform: Transform) -> Overlap | None:
    """Return the overlap of `query` and `stored` under `transform`; None if it is too small or too distorted."""
    overlap = Overlap.from_transform(transform, stored.extent, query.extent)
    return (
        overlap
        if min(overlap.areas) > _MIN_OVERLAP_AREA and np.less(overlap.distortion, _MAX_DISTORTION).all()
        else None
    )


def refine_alignment(
    query: ImagePyramid,
    stored: ImagePyramid,
    initial_overlap: Overlap,
    side: int,
    min_correlations: tuple[float, ...],
    regularization: float,
) -> Overlap | None:
    """Refine a homography by iteratively reweighted Lucas-Kanade steps on contrast-normalized pixels.

    Regions where the images disagree get low weights, so an overlay such as a caption does not bias the fit.

    Args:
        query: The query image.
        stored: The candidate image.
        initial_overlap: The overlap under the transform to refine.
        side: Resolution of the sampling grid.
        min_correlations: For each iteration, the correlation below which alignment is abandoned.
        regularization: Damping of the anisotropy, shear and perspective parameters.

    Returns:
        The refined overlap, or None if alignment was abandoned or its result is implausible.
    """
    grid, transform = SamplingGrid(query, stored, initial_overlap, side), initial_overlap.transform
    width, height = grid.size
    radius = max(width, height) / 2
    from_normalized = grid.to_stored @ build_scaling_transform(radius, radius, width / 2, height / 2)
    to_normalized = np.linalg.inv(from_normalized)
    pixels, jacobian = np.asarray(grid.stored_image), None
    damping = np.array([1e-4] * 4 + [regularization] * 2 + [4 * regularization] * 2)
    for min_correlation in min_correlations:
        warped, mask = grid.warp_query(transform)
        normalized = subtract_local_mean(np.stack([pixels, np.asarray(warped)], dtype=np.float32), mask)
        normalized /= np.sqrt(gaussian_blur(normalized * normalized, 2.5) + np.float32(_NOISE_FLOOR**2))
        fixed, moving = normalized
        if np.vdot(fixed, moving) < min_correlation * (
            math.sqrt(np.vdot(fixed, fixed) * np.vdot(moving, moving)) + 1e-6
        ):
            return None
        if jacobian is None:
            jacobian = compute_homography_jacobian(compute_gradients(fixed), radius)
        weights = mask / np.square(np.float32(0.3) + gaussian_blur(np.square(fixed - moving), 2.5))
        step = solve_gauss_newton_step(
            jacobian, weights.ravel(), (fixed - moving).ravel(), damping, relative_damping=True
        )
        transform = transform @ from_normalized @ build_homography_update(step) @ to_normalized
        if np.abs(step).sum() * radius < (0.4 if side > 40 else 1):  # the coarse level needs less precision
            break
    return compute_plausible_overlap(query, stored, transform)


def _backgrounds_differ(query: ImagePyramid, stored: ImagePyramid, transform: Transform) -> bool:
    """Return whether enough of the overlap is white in one image and black in the other."""
    if (overlap := compute_plausible_overlap(query, stored, transform)) is None:
        return False
    grid = SamplingGrid(query, stored, overlap, 32)
    warped, mask = grid.warp_query(transform)
    return bool(
        np.mean(mask * np.abs(np.asarray(warped, float) - np.asarray(grid.stored_image)) > 245)
        > _MIN_BACKGROUND_FRACTION
    )


def _flatten_on_black(pyramid: ImagePyramid) -> ImagePyramid:
    """Return the original composited on black, or `pyramid` itself if it has no alpha channel or is offline."""
    with suppress(ImageError):
        if pyramid.source and (image := array_to_image(load_samples(pyramid.source.content))).mode in ("LA", "RGBA"):
            flattened_source = OriginalImage(
                composite_on_background(image.convert("RGB"), image.getchannel("A"), "black")
            )
            cropped = flattened_source.decode_pixels(box=pyramid.box).image
            return ImagePyramid(
                cropped.resize(pyramid.grayscale.size, Image.Resampling.LANCZOS),
                pyramid.extent,
                lambda: flattened_source,
                pyramid.box,
            )
    return pyramid
