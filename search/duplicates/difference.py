"""Renders a map of the differences between two images."""

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

from ...media.original import OriginalImage
from ...results import Corners
from ..verification.comparison import compare
from .derivation import has_same_aspect_ratio
from .resampling import ResizedImage

_MAX_SIDE = 1400
_HIGHLIGHT_RANGE = 6, 32  # differences, in 8-bit levels, at which the highlight starts and saturates
_DIFFERENCE_COLOR, _NO_OVERLAP_COLOR = "#ff2d55", "#2f7bff"


def draw_difference(kept: OriginalImage, other: OriginalImage) -> Image.Image:
    """Align two images and highlight their differences.

    Args:
        kept: The reference image.
        other: The image to draw.

    Returns:
        `other` in dark grey, as RGB of at most 1,400 pixels a side: red where it differs from `kept`, and blue where
        `kept` does not overlap it.

    Raises:
        ImageError: If either image cannot be decoded.
    """
    match = compare(other.content, kept.content)
    kept_image, other_image = (source.decode_pixels(_MAX_SIDE * _MAX_SIDE // 2).image for source in (kept, other))
    other_image.thumbnail((_MAX_SIDE, _MAX_SIDE), Image.Resampling.LANCZOS)
    overlap_mask = Image.new("L", other_image.size, 255)
    other_region, kept_region = match.query_region, match.region
    if not (other_region and kept_region) or (
        has_same_aspect_ratio(kept_image.size, other_image.size) and np.allclose(other_region, kept_region, atol=0.006)
    ):
        aligned = ResizedImage(kept_image, other_image.size).fit_to(other_image)
    else:
        other_extent = np.ptp(np.multiply(other_region, other_image.size), axis=0).max()
        kept_extent = np.ptp(np.multiply(kept_region, kept_image.size), axis=0).max()
        kept_image = ImageOps.scale(kept_image, min(float(other_extent / kept_extent), 1), Image.Resampling.LANCZOS)
        coefficients = _solve_homography(other_region, other_image.size, kept_region, kept_image.size)
        aligned, overlap_mask = (
            image.transform(other_image.size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC)
            for image in (kept_image, Image.new("L", kept_image.size, 255))
        )
    blurred = (image.filter(ImageFilter.GaussianBlur(1.2)) for image in (aligned, other_image))
    differences = np.asarray(ImageChops.difference(*blurred)).max(axis=2)
    opacity = Image.fromarray(np.interp(differences, _HIGHLIGHT_RANGE, (0, 230)).astype(np.uint8))
    result = ImageOps.colorize(other_image.convert("L"), "#111", "#999")
    result.paste(_DIFFERENCE_COLOR, mask=ImageChops.darker(opacity, overlap_mask))
    result.paste(_NO_OVERLAP_COLOR, mask=overlap_mask.point(lambda level: (255 - level) // 2))
    return result


def _solve_homography(
    source_corners: Corners, source_size: tuple[int, int], target_corners: Corners, target_size: tuple[int, int]
) -> list[float]:
    """Return Pillow's 8 perspective coefficients for corners given as fractions of each image's size."""
    equations, targets = [], np.multiply(target_corners, target_size)
    for (x, y), (u, v) in zip(np.multiply(source_corners, source_size), targets, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return list(np.linalg.lstsq(np.array(equations), targets.ravel())[0].tolist())
