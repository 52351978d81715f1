"""The classifier's input features. After changing any of them, retrain it with `benchmarks.fitting`."""

import math
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from ...utils.arrays import Floats
from .cells import (
    CELL_SIZE,
    CellComparison,
    compute_color_residuals,
    compute_weighted_mean,
    find_matching_box,
    get_pooling_matrix,
    pool_cells,
)
from .geometry import Overlap, Point, compute_polygon_area
from .image_filters import compute_edge_strength, compute_gradients, gaussian_blur
from .pyramid import ImagePyramid

CELL_SAMPLE_SIZE = 80  # number of worst-matching cells, and of uniformly sampled cells
_THUMBNAIL_SIDE = 48  # pixels; resolution at which content outside the overlap is measured


class PairFeatures:
    """Features of an aligned pair at one resolution.

    Args:
        query: The query image.
        stored: The candidate image.
        overlap: Their aligned overlap.
        side: The overlap is resampled to at most about `side` squared pixels.

    Attributes:
        cells: The per-cell comparison.
        corner_matches: Soft count of the matching cells that have gradients in two directions.
        agreement: From 0 to 1, how far `corner_matches` outweighs the mismatching cells.
    """

    def __init__(self, query: ImagePyramid, stored: ImagePyramid, overlap: Overlap, side: int) -> None:
        self.query, self.stored, self.overlap, self.side = query, stored, overlap, side
        self.cells = CellComparison(query, stored, overlap, side)
        self._structure_tensor = xx, yy, xy, _, _ = self.cells.compute_structure_tensor()
        # 1 at a corner, and 0 along a straight edge, which can align by chance.
        self._cornerness = 4 * (xx * yy - xy * xy) / np.square(xx + yy + np.float32(0.01))
        self.corner_matches = float(np.vdot(self.cells.match, (3 * self._cornerness.min(axis=0)).clip(0, 1)))
        self.agreement = self.corner_matches / (self.corner_matches + 0.25 * float(self.cells.mismatch.sum()) + 6)

    @cached_property
    def color_residuals(self) -> Floats:
        """(2, 3, rows, columns) color differences that no global color mapping explains."""
        return compute_color_residuals(self.cells)

    @cached_property
    def matching_box(self) -> tuple[slice, slice]:
        """Row and column slices of the cells in which the images match."""
        return find_matching_box(self.cells, self.color_residuals)

    @cached_property
    def correlation_error(self) -> float:
        """The weighted geometric mean of 1 - correlation over the matching cells."""
        return math.exp(compute_weighted_mean(np.log(1.002 - self.cells.correlation.clip(-1, 1)), self.cells.match**2))

    @cached_property
    def has_document_layout(self) -> bool:
        """Whether the overlap has flat areas and mostly axis-aligned edges, as documents do and few photos do."""
        gradient_x, gradient_y = compute_gradients(self.cells.grayscale[0])
        magnitudes = np.hypot(gradient_x, gradient_y)
        axis_alignment = compute_weighted_mean(
            np.cos(4 * np.arctan2(gradient_y, gradient_x)), np.minimum(magnitudes, 25)
        )
        return axis_alignment > 0.48 and bool(np.mean(magnitudes < 1.5) > 0.15)

    def compute_cell_features(self) -> Floats:
        """Return (2 * CELL_SAMPLE_SIZE, features): the worst-matching cells, then a uniform sample of cells.

        Each cell's features are followed by their means over its neighborhood.
        """
        cells = self.cells
        residuals = np.stack(
            [np.abs(self.color_residuals[:, 0]), np.hypot(self.color_residuals[:, 1], self.color_residuals[:, 2])]
        )
        features = np.concatenate(
            [*self._compute_appearance_features(), *np.log(residuals + 1), self._compute_difference_features()],
            dtype=np.float32,
        )
        valid_mask = cells.valid_mask.astype(np.float32)
        context = gaussian_blur(features * valid_mask, 1.5) / (gaussian_blur(valid_mask, 1.5) + np.float32(1e-6))
        mismatch_scores = (1 - cells.correlation) * np.log1p(cells.energies.max(axis=0) / 4) + residuals.min(1).sum(
            0
        ) / 12
        valid_indices = np.flatnonzero(valid_mask)
        worst_indices = np.resize(
            valid_indices[np.argsort(-mismatch_scores.ravel()[valid_indices], kind="stable")[:CELL_SAMPLE_SIZE]],
            CELL_SAMPLE_SIZE,
        )
        uniform_indices = valid_indices[
            (np.arange(CELL_SAMPLE_SIZE) * 0.6180339887 % 1 * len(valid_indices)).astype(np.intp)
        ]
        return (
            np.concatenate([features, context])
            .reshape(2 * len(features), -1)[:, np.r_[worst_indices, uniform_indices]]
            .T
        )

    def compute_global_features(self) -> Floats:
        """Return (features,): the geometry, totals over all cells, and each image's content outside the overlap."""
        cells, overlap = self.cells, self.overlap
        degrees, cell_count = overlap.get_orientation()[0], int(cells.valid_mask.sum())
        positive_features = [
            *(self.side, cell_count, *(min(side / cell_count**0.5, 12) for side in cells.grid.resolutions)),
            *(
                *overlap.area_fractions,
                *(1.01 - fraction for fraction in overlap.area_fractions),
                cells.gain,
                *cells.sharpness + 0.01,
            ),
            *np.add(overlap.distortion, (-0.997, -0.997, 0.002)),
            *(
                abs((degrees + 45) % 90 - 45) + 0.3,
                self.corner_matches + 1,
                self.correlation_error,
                cells.match[self.matching_box].size / cell_count,
            ),
            *(
                cells.match.sum() / cell_count + 0.01,
                cells.mismatch.sum() + 0.3,
                cells.mismatch[self.matching_box].sum() + 0.3,
            ),
        ]
        outside_features = (
            *_measure_outside_overlap(self.stored, overlap.stored_polygon),
            *_measure_outside_overlap(self.query, overlap.query_polygon),
        )
        return np.array(
            [*np.log(positive_features), not overlap.is_upright, self.agreement, *outside_features], np.float32
        )

    def _compute_appearance_features(self) -> list[Floats]:
        """Return (2, rows, columns) arrays that distinguish graphics, stickers and photographs."""
        cells, (xx, yy, *_) = self.cells, self._structure_tensor
        edge_strength, squared = compute_edge_strength(cells.grayscale), np.square(cells.high_pass)
        power = pool_cells(squared)
        return [
            np.log(cells.energies + 0.3),
            np.log(power + 0.3),
            np.log(pool_cells(edge_strength) + 0.3),
            pool_cells((edge_strength < 2).astype(np.float32)),
            np.tanh(pool_cells(squared * cells.high_pass) / (power + 1) ** 1.5),  # skewness, which pen strokes have
            self._cornerness,
            np.abs(xx - yy) / (xx + yy + 0.05),
            cells.colors[:, 0],
            np.log(np.hypot(cells.colors[:, 1], cells.colors[:, 2]) + 4),
        ]

    def _compute_difference_features(self) -> Floats:
        """Return (features, rows, columns): how the images differ in each cell, and the cell's position."""
        cells = self.cells
        fine_detail = cells.high_pass - gaussian_blur(cells.high_pass, 0.8)
        power = pool_cells(fine_detail * fine_detail)
        error = pool_cells(np.square(cells.band_pass[0] * cells.gain**0.25 - cells.band_pass[1] / cells.gain**0.25))
        # Local optical flow reveals parallax and motion, which edits do not produce.
        tensor = self._structure_tensor.sum(axis=1)
        xx, yy, xy, xt, yt = gaussian_blur(
            tensor * cells.valid_mask * cells.correlation.clip(0) / (tensor[0] + tensor[1] + 1), 1.0
        )
        xx, yy = xx + 0.02, yy + 0.02
        flow = np.hypot(yy * xt - xy * yt, xx * yt - xy * xt) / (xx * yy - xy * xy)
        row_centrality, column_centrality = (np.sin(np.pi * np.arange(0.5, length) / length) for length in error.shape)
        difference = cells.grayscale[0] * cells.gain**0.25 - cells.grayscale[1] / cells.gain**0.25
        in_box = np.zeros(error.shape)
        in_box[self.matching_box] = 1
        return np.array(
            [
                *(cells.match, cells.mismatch, cells.correlation, np.log(1.003 - cells.correlation.clip(-1, 1))),
                pool_cells(fine_detail[0] * fine_detail[1]) / np.sqrt(power[0] * power[1] + 0.01),
                np.log((cells.energies[0] * cells.gain**0.5 + 1) / (cells.energies[1] / cells.gain**0.5 + 1)),
                np.log((power[0] + 0.2) / (power[1] + 0.2) * (cells.energies[1] + 1) / (cells.energies[0] + 1)),
                *(np.log(error + 0.1), np.log(flow + 0.02), row_centrality[:, None] * column_centrality, in_box),
                np.log(np.abs(cells.colors[0] - cells.colors[1]).sum(axis=0) + 1),
                np.maximum(_compute_seam_strength(difference), _compute_seam_strength(difference.T).T),
            ],
            np.float32,
        )


def _compute_seam_strength(difference: Floats) -> Floats:
    """Return, per cell, the strength of a horizontal edge in `difference` that spans five cells, as pasting leaves."""
    edge_strength = np.log(np.abs(np.diff(difference, axis=0, prepend=difference[:1])) + 2)
    cell_rows = (edge_strength @ get_pooling_matrix(edge_strength.shape[1], 2)).reshape(
        len(edge_strength) // CELL_SIZE, CELL_SIZE, -1
    )
    return np.asarray(cell_rows.max(axis=1) - cell_rows.mean(axis=1))


def _measure_outside_overlap(pyramid: ImagePyramid, polygon: list[Point]) -> tuple[float, float, float]:
    """Return the roots of the textured and blank area fractions outside `polygon`, and the edge strength along it.

    Each of two photographs extends the scene past the overlap, whereas an edit adds padding or unrelated content.
    """
    if compute_polygon_area(polygon) > 0.985 * math.prod(pyramid.extent):
        return 0, 0, 0
    mask = Image.new("F", (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    ImageDraw.Draw(mask).polygon((np.divide(polygon, pyramid.extent) * _THUMBNAIL_SIDE).ravel().tolist(), 1)
    overlap_mask = gaussian_blur(np.asarray(mask), 1.0)
    outside, boundary = overlap_mask < 0.1, np.asarray((overlap_mask > 0.25) & (overlap_mask < 0.85), np.float32)
    if not outside.any():
        return 0, 0, 0
    edge_strength = compute_edge_strength(
        np.asarray(pyramid.grayscale.resize(mask.size, Image.Resampling.BOX), np.float32)
    )
    textured_fraction, edge_strength = float((outside & (edge_strength > 2)).mean()), np.log(edge_strength + 2)
    seam = compute_weighted_mean(edge_strength, boundary) - compute_weighted_mean(
        edge_strength, 4 * overlap_mask * (1 - overlap_mask) * (1 - boundary)
    )
    return textured_fraction**0.5, float((outside.mean() - textured_fraction).clip(0)) ** 0.5, seam
