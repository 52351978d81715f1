"""Plane geometry. A transform is a (3, 3) homography from a stored image's preview pixels to the query's."""

import cmath
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...results import Corners, Match

Transform = NDArray[np.float64]
Extent = tuple[int, int]
Bounds = tuple[float, float, float, float]  # left, top, right, bottom
Point = tuple[float, float]


def build_scaling_transform(scale_x: float, scale_y: float, left: float = 0, top: float = 0) -> Transform:
    """Return the transform that scales by `scale_x` and `scale_y`, then translates by `left` and `top`."""
    return np.array([[scale_x, 0, left], [0, scale_y, top], [0, 0, 1]], np.float64)


def build_full_image_transform(
    stored_extent: Extent, query_extent: Extent, transpose: Image.Transpose | None
) -> Transform:
    """Return the transform under which the whole query, after `transpose`, is the whole stored image.

    Args:
        stored_extent: Width and height of the stored image.
        query_extent: Width and height of the query.
        transpose: A flip or right-angle rotation of the query, or None.
    """
    corners = Image.fromarray(np.arange(4, dtype=np.uint8).reshape(2, 2))
    transposed_corners = np.asarray(corners if transpose is None else corners.transpose(transpose)).ravel()[:3]
    origin, right_corner, bottom_corner = np.stack(
        [transposed_corners % 2, transposed_corners // 2, np.ones(3)], axis=1
    )
    unit_transform = np.column_stack([right_corner - origin, bottom_corner - origin, origin])
    return np.asarray(
        build_scaling_transform(*query_extent)
        @ unit_transform
        @ build_scaling_transform(1 / stored_extent[0], 1 / stored_extent[1])
    )


@dataclass(frozen=True)
class Overlap:
    """The convex region that two images have in common under a transform.

    Attributes:
        transform: The homography from the stored image to the query.
        stored_polygon: The region's vertices in the stored image; empty if there is no overlap.
        query_polygon: The same vertices in the query.
        extents: Width and height of the stored image and of the query.
    """

    transform: Transform
    stored_polygon: list[Point]
    query_polygon: list[Point]
    extents: tuple[Extent, Extent]

    @classmethod
    def from_transform(
        cls, transform: Transform, stored_extent: Extent, query_extent: Extent, stored_bounds: Bounds | None = None
    ) -> Self:
        """Return the overlap of images of `stored_extent` and `query_extent` under `transform`.

        `stored_bounds` (left, top, right, bottom) restricts it to a box of the stored image.
        """
        x, y, w = transform
        polygon = _build_rectangle(*stored_bounds or (0, 0, *stored_extent))
        for line in np.array([x, y, query_extent[0] * w - x, query_extent[1] * w - y]).tolist():
            polygon = _clip_polygon(polygon, *line)
        return cls(transform, polygon, _transform_points(transform, polygon), (stored_extent, query_extent))

    @cached_property
    def areas(self) -> tuple[float, float]:
        """The region's area in the stored image and in the query, in preview pixels."""
        return compute_polygon_area(self.stored_polygon), compute_polygon_area(self.query_polygon)

    @property
    def area_fractions(self) -> list[float]:
        """The fractions of the stored image and of the query that the region covers."""
        return [min(area / math.prod(extent), 1.0) for area, extent in zip(self.areas, self.extents, strict=True)]

    @cached_property
    def distortion(self) -> tuple[float, float, float]:
        """Perspective and anisotropy, as ratios of the largest scale to the smallest, and shear."""
        g, h, i = self.transform[2].tolist()
        depths = [g * x + h * y + i for x, y in self.stored_polygon]
        conformal, anticonformal = self._linear_parts
        smaller, larger = sorted([abs(conformal), abs(anticonformal) + 1e-9])
        # One product is real for a stretch along the stored image's axes, the other along the query's.
        shear = min(abs((conformal * anticonformal.conjugate()).imag), abs((conformal * anticonformal).imag))
        perspective = max(depths) / min(depths) if min(depths) > 0 else math.inf
        return perspective, (larger + smaller) / (larger - smaller + 1e-9), shear / (larger**2 + smaller**2)

    @property
    def is_upright(self) -> bool:
        """Whether the query is unmirrored and rotated by at most 45 degrees."""
        degrees, mirrored = self.get_orientation()
        return abs(degrees) <= 45 and not mirrored

    def is_near(self, transform: Transform, tolerance: float) -> bool:
        """Return whether `transform` maps every vertex to within `tolerance` preview pixels of `query_polygon`."""
        return max(map(math.dist, _transform_points(transform, self.stored_polygon), self.query_polygon)) < tolerance

    def get_orientation(self) -> tuple[float, bool]:
        """Return the counterclockwise rotation in degrees, in (-180, 180], and whether mirroring precedes it."""
        conformal, anticonformal = self._linear_parts
        mirrored = abs(anticonformal) > abs(conformal)
        degrees = -math.degrees(cmath.phase(-anticonformal if mirrored else conformal))
        nearest_right_angle = 90 * round(degrees / 90)
        degrees = float(nearest_right_angle) if abs(degrees - nearest_right_angle) < 0.5 else round(degrees, 1)
        return 180.0 if degrees == -180 else degrees, mirrored

    def get_regions(self) -> tuple[Corners, Corners]:
        """Return the vertices as fractions of the stored image and of the query, clockwise from the stored top left.

        There are four, unless a rotation cuts more than 2.5% off the bounding box in both images.
        """
        boxes = [
            _build_rectangle(*compute_bounds(self.stored_polygon)),
            _transform_points(
                np.linalg.inv(self.transform).astype(np.float64), _build_rectangle(*compute_bounds(self.query_polygon))
            ),
        ]
        box = min(boxes, key=compute_polygon_area)
        polygon = box if compute_polygon_area(box) < 1.025 * self.areas[0] else self.stored_polygon
        if _compute_signed_area(polygon) < 0:
            polygon = polygon[::-1]
        start_index = polygon.index(min(polygon, key=sum))
        polygon = polygon[start_index:] + polygon[:start_index]
        return _normalize_polygon(polygon, self.extents[0]), _normalize_polygon(
            _transform_points(self.transform, polygon), self.extents[1]
        )

    @cached_property
    def _linear_parts(self) -> tuple[complex, complex]:
        """The transform's derivative at the region's center, as z -> conformal * z + anticonformal * conj(z)."""
        left, top, right, bottom = compute_bounds(self.stored_polygon)
        x, y = (left + right) / 2, (top + bottom) / 2
        center, x_step, y_step = (
            complex(*point) for point in _transform_points(self.transform, [(x, y), (x + 1, y), (x, y + 1)])
        )
        x_step, y_step = x_step - center, y_step - center
        return (x_step - 1j * y_step) / 2, (x_step + 1j * y_step) / 2


def compute_polygon_area(polygon: list[Point]) -> float:
    """Return the unsigned area of `polygon`, a list of (x, y) vertices."""
    return abs(_compute_signed_area(polygon))


def compute_bounds(polygon: list[Point]) -> Bounds:
    """Return the (left, top, right, bottom) bounding box of a non-empty `polygon`."""
    xs, ys = zip(*polygon, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def describe_geometric_edits(match: Match) -> list[str]:
    """Return phrases for the mirroring, rotation and cropping of `match`, such as ["mirrored", "60% crop"]."""
    descriptions = ["mirrored"] if match.mirrored else []
    if degrees := round((match.rotation or 0) + 180) % 360 - 180:
        descriptions.append(
            "upside down" if degrees == -180 else f"turned {abs(degrees)}° {'left' if degrees > 0 else 'right'}"
        )
    if match.region and (area_fraction := compute_polygon_area(list(match.region))) < 0.9:
        descriptions.append(f"{area_fraction:.0%} crop")
    return descriptions


def _compute_signed_area(polygon: list[Point]) -> float:
    edges = zip(polygon, polygon[1:] + polygon[:1], strict=True)
    return sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in edges) / 2


def _build_rectangle(left: float, top: float, right: float, bottom: float) -> list[Point]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _transform_points(transform: Transform, points: list[Point]) -> list[Point]:
    (a, b, c), (d, e, f), (g, h, i) = transform.tolist()
    depths = [g * x + h * y + i or 1e-12 for x, y in points]
    return [((a * x + b * y + c) / w, (d * x + e * y + f) / w) for (x, y), w in zip(points, depths, strict=True)]


def _clip_polygon(polygon: list[Point], a: float, b: float, c: float) -> list[Point]:
    """Return the part of a convex `polygon` where a * x + b * y + c >= 0."""
    signed_distances = [a * x + b * y + c for x, y in polygon]
    clipped = []
    for index, (x1, y1) in enumerate(polygon):
        if (signed_distances[index - 1] < 0) != (signed_distances[index] < 0):
            (x0, y0), fraction = (
                polygon[index - 1],
                signed_distances[index - 1] / (signed_distances[index - 1] - signed_distances[index]),
            )
            clipped.append((x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0)))
        if signed_distances[index] >= 0:
            clipped.append((x1, y1))
    return clipped


def _normalize_polygon(polygon: list[Point], extent: Extent) -> Corners:
    return tuple(map(tuple, (np.array(polygon) / extent).clip(0, 1).round(4).tolist()))
