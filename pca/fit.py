"""Fitting a basis to vectors, all at once or incrementally."""

import math
from dataclasses import dataclass

from ..errors import InputError
from .basis import Array, Basis, get_array_namespace
from .solvers import MAX_EXACT_DIMENSION, CenteredMatrix, solve_leading_axes


def fit_basis(vectors: Array, *, rank: int | None = None) -> Basis:
    """Fit the leading principal components.

    Beyond the input, memory is O(min(n, d)²) for an exact fit and O(d k) for an iterative one.

    Args:
        vectors: (n, d) array or tensor.
        rank: Number of axes; by default, and at most, min(n, d).

    Returns:
        A float64 basis for float64 input, else float32. Variances divide by n - 1, and each axis has its largest
        entry positive.

    Raises:
        InputError: `vectors` is empty, not 2-D or not finite.
    """
    centered, sum_of_squares = _center_vectors(vectors)
    return _solve_basis(centered, _get_mean(centered), sum_of_squares, vectors.shape[0], rank or min(vectors.shape))


def fit_to_variance_ratio(vectors: Array, variance_ratio: float) -> Basis:
    """Return the smallest basis that explains `variance_ratio` of the variance of (n, d) `vectors`.

    Raises:
        InputError: `vectors` is empty, not 2-D or not finite.
    """
    max_rank = min(vectors.shape)
    rank = max_rank if max_rank <= MAX_EXACT_DIMENSION else 128
    while True:
        basis = fit_basis(vectors, rank=rank)
        required_rank = basis.find_rank_for_ratio(variance_ratio)
        if required_rank < rank or rank == max_rank:
            return basis.truncate_to_rank(required_rank)
        rank = max_rank if rank * 3 > max_rank // 5 else rank * 3


@dataclass(frozen=True, eq=False)
class ScatterSketch:
    """The running state of an incremental PCA.

    Attributes:
        mean: (d,) float64 mean of the vectors so far.
        factor: (m, d) matrix F such that F.T @ F approximates their scatter matrix.
        sum_of_squares: Their total squared distance from `mean`.
        sample_count: Their number.
    """

    mean: Array
    factor: Array
    sum_of_squares: float
    sample_count: int

    @classmethod
    def from_basis(cls, basis: Basis) -> "ScatterSketch":
        """Return a sketch with the scatter along the axes of `basis`, to continue its fit."""
        xp, degrees_of_freedom = get_array_namespace(basis.axes), basis.sample_count - 1
        factor = basis.axes * xp.astype(xp.sqrt(basis.variances * degrees_of_freedom), basis.axes.dtype)[:, None]
        return cls(
            xp.astype(basis.mean, xp.float64), factor, basis.total_variance * degrees_of_freedom, basis.sample_count
        )

    def to_basis(self, rank: int | None) -> Basis:
        """Return the basis of at most `rank` leading axes; all of them if `rank` is None."""
        max_rank = min(self.sample_count, *self.factor.shape)
        return _solve_basis(
            _wrap_without_centering(self.factor),
            self.mean,
            self.sum_of_squares,
            self.sample_count,
            min(rank or max_rank, max_rank),
        )


def extend_sketch(sketch: ScatterSketch | None, batch: Array, *, rank: int | None) -> ScatterSketch:
    """Add a batch to an incremental PCA (Ross et al., 2008).

    Args:
        sketch: The state so far, or None for the first batch.
        batch: (n, d) vectors.
        rank: The final number of axes. If d exceeds 1,024, only `2 * rank + 32` are tracked; None tracks all.

    Returns:
        The new state, which is exact if d is at most 1,024.

    Raises:
        InputError: `batch` is empty or not finite, or d differs from earlier batches'.
    """
    xp = get_array_namespace(batch)
    centered, sum_of_squares = _center_vectors(batch)
    mean, factor, sample_count = _get_mean(centered), centered.get_block(slice(None)), batch.shape[0]
    feature_count = batch.shape[1]
    if sketch is not None:
        if feature_count != sketch.factor.shape[1]:
            raise InputError(f"earlier batches had {sketch.factor.shape[1]} columns, and this has {feature_count}")
        total_count = sketch.sample_count + sample_count
        shift = (mean - sketch.mean) * math.sqrt(sketch.sample_count * sample_count / total_count)
        factor = xp.concat([sketch.factor, factor, xp.astype(shift[None, :], factor.dtype)])
        sum_of_squares += sketch.sum_of_squares + float(shift @ shift)
        mean, sample_count = sketch.mean + (mean - sketch.mean) * (sample_count / total_count), total_count
    sketch_rank = (
        feature_count if feature_count <= MAX_EXACT_DIMENSION or rank is None else min(2 * rank + 32, feature_count)
    )
    if factor.shape[0] > sketch_rank:
        axes, eigenvalues = solve_leading_axes(_wrap_without_centering(factor), sketch_rank)
        factor = axes * xp.astype(xp.sqrt(eigenvalues), axes.dtype)[:, None]
    return ScatterSketch(mean, factor, sum_of_squares, sample_count)


def _center_vectors(vectors: Array) -> tuple[CenteredMatrix, float]:
    """Return the lazily centered vectors and their sum of squares.

    Far from the origin float32 cannot represent the mean, so its rounding residual is subtracted separately.
    """
    xp = get_array_namespace(vectors)
    if vectors.ndim != 2 or 0 in vectors.shape:
        raise InputError(f"PCA needs a matrix with at least one row and column, not shape {tuple(vectors.shape)}")
    sample_count = vectors.shape[0]
    dtype = xp.float64 if vectors.dtype == xp.float64 else xp.float32
    approximate_mean = xp.mean(xp.astype(vectors[:: max(sample_count // 64, 1), :], xp.float64), axis=0)
    approximate_mean = xp.astype(approximate_mean, dtype)
    column_sums, sum_of_squares = xp.zeros_like(approximate_mean, dtype=xp.float64), 0.0
    for block in CenteredMatrix(vectors, approximate_mean).iterate_blocks():
        column_sums += xp.sum(block, axis=0, dtype=xp.float64 if block.shape[0] > 2048 else dtype)
        sum_of_squares += float(xp.sum(xp.vecdot(block, block), dtype=xp.float64))
    if not math.isfinite(sum_of_squares):
        raise InputError("PCA needs finite numbers, and the input contains NaN, infinity or values that overflow")
    sum_of_squares = max(sum_of_squares - float(column_sums @ column_sums) / sample_count, 0.0)
    mean = xp.astype(approximate_mean, xp.float64) + column_sums / sample_count
    offset = xp.astype(mean, dtype)
    residual = mean - offset
    keeps_residual = float(residual @ residual) * sample_count > 1e-10 * sum_of_squares
    return CenteredMatrix(vectors, offset, xp.astype(residual, dtype) if keeps_residual else None), sum_of_squares


def _get_mean(centered: CenteredMatrix) -> Array:
    xp = get_array_namespace(centered.offset)
    return xp.astype(centered.offset, xp.float64) + (0.0 if centered.residual is None else centered.residual)


def _wrap_without_centering(vectors: Array) -> CenteredMatrix:
    xp = get_array_namespace(vectors)
    return CenteredMatrix(vectors, xp.zeros(vectors.shape[1], dtype=vectors.dtype, device=vectors.device))


def _solve_basis(centered: CenteredMatrix, mean: Array, sum_of_squares: float, sample_count: int, rank: int) -> Basis:
    xp = get_array_namespace(mean)
    axes, eigenvalues = solve_leading_axes(centered, min(rank, *centered.vectors.shape))
    # Make the largest entry positive. The first entry within rounding error of it is used, so ties are deterministic.
    magnitudes = xp.abs(axes)
    is_largest = xp.astype(magnitudes >= xp.max(magnitudes, axis=1, keepdims=True) * (1 - 1e-5), xp.int8)
    signs = xp.sign(xp.take_along_axis(axes, xp.argmax(is_largest, axis=1, keepdims=True), axis=1))
    degrees_of_freedom = max(sample_count - 1, 1)
    mean, variances = xp.astype(mean, axes.dtype), xp.astype(eigenvalues / degrees_of_freedom, axes.dtype)
    return Basis(mean, axes * signs, variances, sum_of_squares / degrees_of_freedom, sample_count)
