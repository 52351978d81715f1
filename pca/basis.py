"""The result of a PCA."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

Array = Any  # a numpy array, or any array API object


def get_array_namespace(array: Array) -> Any:
    """Return the array API module of `array`. The adapter is imported only for non-numpy arrays, to start faster."""
    if isinstance(array, np.ndarray):
        return np
    import array_api_compat

    return array_api_compat.array_namespace(array)


@dataclass(frozen=True, eq=False)
class Basis:
    """A fitted PCA.

    Attributes:
        mean: (d,) mean of the training vectors.
        axes: (k, d) orthonormal principal components.
        variances: (k,) variance along each axis, descending.
        total_variance: Variance summed over all d directions, including discarded ones.
        sample_count: Number of training vectors.
    """

    mean: Array
    axes: Array
    variances: Array
    total_variance: float
    sample_count: int

    @property
    def rank(self) -> int:
        """The number of axes, k."""
        return int(self.axes.shape[0])

    @property
    def variance_ratios(self) -> Array:
        """(k,) fraction of `total_variance` along each axis."""
        return self.variances / (self.total_variance or 1.0)

    def truncate_to_rank(self, rank: int) -> Self:
        """Return a basis with only the first `rank` axes."""
        return replace(self, axes=self.axes[:rank, :], variances=self.variances[:rank])

    def find_rank_for_ratio(self, variance_ratio: float) -> int:
        """Return the fewest axes that explain `variance_ratio` of the variance, or k if all of them explain less."""
        xp = get_array_namespace(self.variances)
        is_below_target = xp.cumulative_sum(self.variances) < variance_ratio * self.total_variance
        return min(int(xp.count_nonzero(is_below_target)) + 1, self.rank)

    def project_vectors(self, vectors: Array, *, whiten: float = 0.0) -> Array:
        """Map (n, d) `vectors` to (n, k) scores. `whiten` runs from 0 (no whitening) to 1 (unit variance)."""
        scores = (vectors - self.mean) @ self.axes.T
        return scores / self._compute_whitening_scales(whiten) if whiten else scores

    def reconstruct_vectors(self, scores: Array, *, whiten: float = 0.0) -> Array:
        """Map (n, k) `scores`, projected with the same `whiten`, back to (n, d) vectors in the span of the axes."""
        return (scores * self._compute_whitening_scales(whiten) if whiten else scores) @ self.axes + self.mean

    def _compute_whitening_scales(self, whiten: float) -> Array:
        """Return (k,) divisors. Axes of negligible variance use the first axis's, to limit rounding error."""
        xp = get_array_namespace(self.variances)
        max_variance = self.variances[0]
        unit_variance = xp.ones((), dtype=max_variance.dtype, device=max_variance.device)
        is_significant = self.variances > max_variance * xp.finfo(max_variance.dtype).eps * 1e-3 + max_variance * 1e-14
        return xp.where(is_significant, self.variances, xp.where(max_variance > 0, max_variance, unit_variance)) ** (
            whiten / 2
        )
