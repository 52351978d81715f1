"""Three solvers for the leading eigenvectors of a scatter matrix, and the choice between them.

They use the array API, so the same code runs on numpy arrays and GPU tensors. Each takes a `CenteredMatrix` and a
rank, and returns (rank, d) orthonormal axes and their (rank,) float64 eigenvalues, descending.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .basis import Array, get_array_namespace

BLOCK_ELEMENTS = 1 << 23
MAX_EXACT_DIMENSION = 1024  # up to this min(n, d), an eigendecomposition is faster than iteration
MAX_ITERATIONS = 12
CONVERGENCE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class CenteredMatrix:
    """A matrix that is centered block by block, so that the caller's array is neither modified nor copied whole.

    Attributes:
        vectors: (n, d) uncentered input, of any numeric dtype.
        offset: (d,) mean, in the floating-point dtype of the blocks.
        residual: (d,) rounding error of `offset`, or None if it is negligible.
    """

    vectors: Array
    offset: Array
    residual: Array | None = None

    def iterate_blocks(self) -> Iterator[Array]:
        """Yield consecutive centered (m, d) blocks of about `BLOCK_ELEMENTS` elements."""
        sample_count, feature_count = self.vectors.shape
        block_size = max(BLOCK_ELEMENTS // feature_count, 256)
        for start in range(0, sample_count, block_size):
            yield self.get_block(slice(start, start + block_size))

    def get_block(self, selection: slice) -> Array:
        """Return a centered (m, d) copy of the vectors in `selection`."""
        block = self.vectors[selection, :] - self.offset
        if self.residual is not None:
            block -= self.residual
        return block


def solve_leading_axes(centered: CenteredMatrix, rank: int) -> tuple[Array, Array]:
    """Return the `rank` leading axes and eigenvalues of `centered`, from the fastest solver for its shape."""
    sample_count, feature_count = centered.vectors.shape
    max_rank = min(sample_count, feature_count)
    if max_rank > MAX_EXACT_DIMENSION and rank <= max_rank // 5:
        return solve_by_subspace_iteration(centered, rank)
    return (
        solve_by_covariance(centered, rank) if feature_count <= sample_count else solve_by_gram_matrix(centered, rank)
    )


def solve_by_covariance(centered: CenteredMatrix, rank: int) -> tuple[Array, Array]:
    """Return the exact `rank` leading axes and eigenvalues of `centered` from its (d, d) scatter, in O(n d²) time.

    Up to 32 features are multiplied in float64, as a table's columns may differ in scale beyond float32's precision.
    """
    xp = get_array_namespace(centered.offset)
    product_dtype = xp.float64 if centered.vectors.shape[1] <= 32 else centered.offset.dtype
    blocks = (xp.astype(block, product_dtype, copy=False) for block in centered.iterate_blocks())
    eigenvalues, eigenvectors = _compute_top_eigenpairs(
        sum(xp.astype(block.T @ block, xp.float64) for block in blocks), rank
    )
    return xp.astype(eigenvectors.T, centered.offset.dtype), eigenvalues


def solve_by_gram_matrix(centered: CenteredMatrix, rank: int) -> tuple[Array, Array]:
    """Return the exact `rank` leading axes and eigenvalues of `centered` from its (n, n) Gram matrix, in O(n² d)."""
    xp = get_array_namespace(centered.offset)
    matrix = centered.get_block(slice(None))
    eigenvalues, eigenvectors = _compute_top_eigenpairs(matrix @ matrix.T, rank)
    return _orthonormalize_columns(matrix.T @ xp.astype(eigenvectors, matrix.dtype)).T, eigenvalues


def solve_by_subspace_iteration(centered: CenteredMatrix, rank: int) -> tuple[Array, Array]:
    """Approximate the `rank` leading axes and eigenvalues of `centered`, in O(n d k) time per iteration.

    This is subspace iteration (Halko, Martinsson and Tropp, 2011), initialized from data vectors. It stops when an
    iteration would raise the captured variance by less than about `CONVERGENCE_TOLERANCE` of it.
    """
    xp = get_array_namespace(centered.offset)
    subspace = _initialize_subspace(centered, min(rank + max(rank // 2 - 8, 24), *centered.vectors.shape))
    for passes_left in reversed(range(MAX_ITERATIONS)):
        product = _multiply_by_scatter(centered, subspace)
        eigenvalues, eigenvectors = _compute_top_eigenpairs(subspace.T @ product, rank)
        product_norms = xp.linalg.vector_norm(
            xp.astype(product @ xp.astype(eigenvectors, product.dtype), xp.float64), axis=0
        )
        subspace = _orthonormalize_columns(product)
        # |C v| - v'C v approximates this iteration's gain; the next iteration gains a small fraction of that.
        captured_scatter, expected_gain = float(xp.sum(eigenvalues)), float(xp.sum(product_norms - eigenvalues))
        if expected_gain > 8 * CONVERGENCE_TOLERANCE * captured_scatter and passes_left:
            continue
        scores = (xp.astype(block @ subspace, xp.float64) for block in centered.iterate_blocks())
        eigenvalues, eigenvectors = _compute_top_eigenpairs(
            sum(block_scores.T @ block_scores for block_scores in scores), rank
        )
        # A much larger gain means that an axis missing from the initial subspace has not converged yet.
        if (
            float(xp.sum(eigenvalues)) - captured_scatter
            <= 3 * expected_gain + CONVERGENCE_TOLERANCE * captured_scatter
        ):
            break
    return (subspace @ xp.astype(eigenvectors, subspace.dtype)).T, eigenvalues


def _initialize_subspace(centered: CenteredMatrix, dimension: int) -> Array:
    """Return (d, dimension) orthonormal columns: sampled vectors, after two iterations on a sixth of the data each."""
    xp = get_array_namespace(centered.offset)
    sample_count, feature_count = centered.vectors.shape
    initial = centered.get_block(slice(0, sample_count // dimension * dimension, sample_count // dimension)).T
    if sample_count >= 16 * dimension:
        for offset in (0, 1):
            initial = _multiply_by_scatter(
                replace(centered, vectors=centered.vectors[offset::6, :]), _orthonormalize_columns(initial)
            )
        initial = _orthonormalize_columns(initial)
    # Noise covers the directions that are orthogonal to all the sampled vectors.
    noise = np.random.default_rng(0).standard_normal((feature_count, dimension), dtype=np.float32)
    noise = xp.asarray(noise, dtype=initial.dtype, device=initial.device)
    return _orthonormalize_columns(initial + noise * (0.01 * float(xp.std(initial)) or 1.0))


def _multiply_by_scatter(centered: CenteredMatrix, columns: Array) -> Array:
    transposed: Array = sum((block @ columns).T @ block for block in centered.iterate_blocks())
    return transposed.T


def _compute_top_eigenpairs(symmetric: Array, rank: int) -> tuple[Array, Array]:
    xp = get_array_namespace(symmetric)
    eigenvalues, eigenvectors = xp.linalg.eigh(xp.astype(symmetric, xp.float64, copy=False))
    return xp.clip(xp.flip(eigenvalues)[:rank], min=0.0), xp.flip(eigenvectors, axis=1)[:, :rank]


def _orthonormalize_columns(columns: Array) -> Array:
    """Orthonormalize by Cholesky QR if the columns are well conditioned, else by the much slower Householder QR."""
    xp = get_array_namespace(columns)
    columns_float64 = xp.astype(columns, xp.float64, copy=False)
    gram = columns_float64.T @ columns_float64
    norms = xp.sqrt(xp.linalg.diagonal(gram))
    if float(xp.min(norms)) > 0:
        cosines = gram / norms / norms[:, None]
        if float(xp.linalg.eigvalsh(cosines)[0]) > 1e-7:
            inverse_factor = xp.linalg.inv(xp.linalg.cholesky(cosines)).T / norms[:, None]
            return xp.astype(columns_float64 @ inverse_factor, columns.dtype, copy=False)
    return xp.astype(xp.linalg.qr(columns_float64)[0], columns.dtype, copy=False)
