"""Multi-resolution access to an image, and resampling an aligned pair onto one grid.

Coordinates are in preview pixels at every resolution. An image's density is its pixels per preview pixel, along a side.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from PIL import Image

from ...errors import ImageError
from ...features.preview import PREVIEW_AREA, open_preview, scale_size_to_area
from ...media.boxes import Box
from ...media.original import OriginalImage
from ...utils.arrays import Floats
from . import geometry
from .geometry import Extent, Overlap, Transform

_MIN_SIDE = 48  # pixels; a smaller overlap is upsampled to this
_EDGE_MARGIN = 0.02  # fraction of the overlap excluded at each edge, where a border may bleed in
_MAX_PREVIEW_DENSITY = 1.15  # upper bound on the density of a stored preview


class ImagePyramid:
    """An image with lazily computed higher and lower resolutions. Not thread-safe.

    Args:
        image: The decoded pixels, at any resolution.
        extent: Width and height in preview pixels; by default those of a preview of `image`.
        open_source: Returns the original file, or None if it is offline. Called at most once.
        box: The region of the original that `image` shows; None for all of it.
    """

    def __init__(
        self,
        image: Image.Image,
        extent: Extent | None = None,
        open_source: Callable[[], OriginalImage | None] = lambda: None,
        box: Box | None = None,
    ) -> None:
        self.grayscale = image if image.mode == "L" else image.convert("L")
        self.extent = extent or scale_size_to_area(image.size, PREVIEW_AREA)
        self.density = math.sqrt(image.width * image.height / (self.extent[0] * self.extent[1]))
        self._image, self._open_source, self.box = image, open_source, box
        self._higher_levels: dict[int, ImagePyramid] = {}
        self._lower_levels: dict[tuple[int, bool], Image.Image] = {}

    @cached_property
    def source(self) -> OriginalImage | None:
        """The original file, or None if it is offline."""
        return self._open_source()

    @cached_property
    def rgb(self) -> Image.Image:
        """The image in RGB mode."""
        return self._image if self._image.mode == "RGB" else self._image.convert("RGB")

    def load_at_density(self, density: float) -> "ImagePyramid | None":
        """Return a pyramid with at least `density`, or the most that the original offers, up to 16.

        Returns None if only a preview is available, because the original is offline or cannot be decoded.
        """
        if self.density >= max(density, _MAX_PREVIEW_DENSITY):
            return self
        area = PREVIEW_AREA * 4 ** min(max(math.ceil(math.log2(density)), 1), 4)
        if area not in self._higher_levels and self.source:
            with suppress(ImageError):
                self._higher_levels[area] = ImagePyramid(self.source.decode_pixels(area, self.box).image, self.extent)
        return self._higher_levels.get(area) or (self if self.density > _MAX_PREVIEW_DENSITY else None)

    def downsample_to_density(self, density: float, color: bool) -> Image.Image:
        """Return the image at about `density`, so that sampling does not alias: RGB if `color`, else grayscale."""
        image, level = self.rgb if color else self.grayscale, math.floor(2 * math.log2(self.density / density))
        if level > 0 and (level, color) not in self._lower_levels:
            width, height = (max(round(side / 2 ** (level / 2)), 1) for side in image.size)
            self._lower_levels[level, color] = image.resize((width, height), Image.Resampling.BILINEAR)
        return self._lower_levels.get((level, color), image)


class PreviewPyramid(ImagePyramid):
    """The pyramid of a stored preview. Color is decoded lazily, as most candidates are rejected in grayscale.

    Args:
        jpeg: The encoded preview.
        open_source: Returns the original file, or None if it is offline.
    """

    def __init__(self, jpeg: bytes, open_source: Callable[[], OriginalImage | None]) -> None:
        grayscale = open_preview(jpeg, "L")
        super().__init__(grayscale, grayscale.size, open_source)
        self._jpeg = jpeg

    @cached_property
    def rgb(self) -> Image.Image:
        """The preview decoded in RGB mode."""
        return open_preview(self._jpeg)


class SamplingGrid:
    """A pixel grid over the overlap of two images, with the stored image resampled onto it.

    Args:
        query: The image that `warp_query` resamples.
        stored: The image in whose coordinates the grid is axis-aligned.
        overlap: The region to cover.
        side: The overlap gets at most about `side` squared pixels.
        cell_size: The grid's width and height are multiples of this.
        color: Resample in RGB instead of grayscale.

    Attributes:
        size: Width and height of the grid.
        resolutions: For the stored image and the query, the square root of its pixel count in the overlap.
        to_stored: The (3, 3) transform from grid pixels to the stored image's preview pixels.
        stored_image: The stored image on the grid.
    """

    def __init__(
        self,
        query: ImagePyramid,
        stored: ImagePyramid,
        overlap: Overlap,
        side: int,
        cell_size: int = 4,
        *,
        color: bool = False,
    ) -> None:
        overlap_side, zoom = math.sqrt(overlap.areas[0]), math.sqrt(overlap.areas[1] / overlap.areas[0])
        left, top, right, bottom = geometry.compute_bounds(overlap.stored_polygon)
        margin = _EDGE_MARGIN * min(right - left, bottom - top)
        left, top, right, bottom = left + margin, top + margin, right - margin, bottom - margin
        self.resolutions = (
            stored.density * overlap_side,
            query.density * zoom * overlap_side,
        )
        density = min(side, max(1.2 * min(self.resolutions), _MIN_SIDE)) / overlap_side
        self.size = width, height = (
            max(round((right - left) * density / cell_size), 2) * cell_size,
            max(round((bottom - top) * density / cell_size), 2) * cell_size,
        )
        self.to_stored = geometry.build_scaling_transform((right - left) / width, (bottom - top) / height, left, top)
        image = stored.rgb if color else stored.grayscale
        scale_x, scale_y = image.width / stored.extent[0], image.height / stored.extent[1]
        self.stored_image = image.resize(
            self.size, Image.Resampling.BILINEAR, (left * scale_x, top * scale_y, right * scale_x, bottom * scale_y)
        )
        self._query_image = query.downsample_to_density(density / zoom, color)
        self._to_query_image = geometry.build_scaling_transform(
            self._query_image.width / query.extent[0], self._query_image.height / query.extent[1]
        )
        self._pixel_centers = np.arange(0.5, width, dtype=np.float32), np.arange(0.5, height, dtype=np.float32)[:, None]

    def warp_query(self, transform: Transform) -> tuple[Image.Image, Floats]:
        """Return the query resampled through `transform`, and a (height, width) mask that is 1 where it has pixels."""
        matrix = self._to_query_image @ transform @ self.to_stored
        coefficients = (matrix / matrix[2, 2]).ravel()[:8].tolist()
        warped = self._query_image.transform(
            self.size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR
        )
        (x, y), (a, b, c, d, e, f, g, h) = self._pixel_centers, coefficients
        u, v, w = a * x + (b * y + c), d * x + (e * y + f), g * x + (h * y + 1)
        right, bottom = self._query_image.width - 0.01, self._query_image.height - 0.01
        return warped, ((u > 0.01) & (v > 0.01) & (u < right * w) & (v < bottom * w)).astype(np.float32)
