"""Closed-form ridge regression, with exact leave-one-group-out predictions."""

import numpy as np

from ..utils.arrays import Floats, Indices, group_indices_by_id

DEFAULT_ALPHA = 0.03  # for unit-length samples
_MAX_DIRECT_SIZE = 256


def encode_one_hot(class_ids: Indices) -> Floats:
    """Convert (n,) `class_ids` to (n, classes + 1) one-hot targets. The last column is for class -1."""
    targets = np.zeros((len(class_ids), class_ids.max() + 2), np.float32)
    targets[np.arange(len(class_ids)), class_ids] = 1
    return targets


class RidgeRegression:
    """Ridge regression without an intercept, so that a sample orthogonal to the training set predicts 0.

    The constructor fits the (d, t) `weights`. With m = min(n, d), that takes O(n d m) time and O(m²) extra memory.

    Args:
        samples: (n, d) training vectors.
        targets: (n, t) training targets.
        alpha: The L2 penalty.
    """

    def __init__(self, samples: Floats, targets: Floats, alpha: float = DEFAULT_ALPHA) -> None:
        self._samples, self._targets, self._alpha = samples, targets, alpha
        self._is_dual = len(samples) <= samples.shape[1]
        gram = samples @ samples.T if self._is_dual else samples.T @ samples
        gram[np.diag_indices_from(gram)] += alpha
        self._inverse_factor = inverse_factor = _invert_cholesky_factor(gram)
        if self._is_dual:
            dual_coefficients = inverse_factor.T @ (inverse_factor @ self._targets)
            self.weights: Floats = samples.T @ dual_coefficients
            self._residuals = dual_coefficients * alpha
        else:
            self.weights = inverse_factor.T @ (inverse_factor @ (samples.T @ self._targets))
            self._residuals = self._targets - samples @ self.weights

    def predict_held_out(self, group_ids: Indices) -> Floats:
        """Compute exact leave-one-group-out predictions without refitting.

        Args:
            group_ids: (m,) group of each of the first m samples. Later samples are never held out.

        Returns:
            (m, t) predictions, each from a fit that excludes the sample's group.
        """
        predictions = self._targets[: len(group_ids)].copy()
        for group_indices in group_indices_by_id(group_ids):
            predictions[group_indices] -= self._compute_held_out_residuals(group_indices)
        return np.asarray(predictions)

    def _compute_held_out_residuals(self, group_indices: Indices) -> Floats:
        """Solve (I - H) x = residuals, where H is the group's block of the hat matrix."""
        residuals = self._residuals[group_indices]
        if self._is_dual:
            columns = self._inverse_factor[group_indices[0] :, group_indices]
            held_out_residuals = np.linalg.solve(columns.T @ columns * self._alpha, residuals)
        else:
            whitened = self._samples[group_indices] @ self._inverse_factor.T
            if len(whitened) <= whitened.shape[1]:
                held_out_residuals = np.linalg.solve(np.eye(len(whitened)) - whitened @ whitened.T, residuals)
            else:
                held_out_residuals = residuals + whitened @ np.linalg.solve(
                    np.eye(whitened.shape[1]) - whitened.T @ whitened, whitened.T @ residuals
                )
        return np.asarray(held_out_residuals, np.float32)


def _invert_cholesky_factor(matrix: Floats) -> Floats:
    """Overwrite a positive definite `matrix` with the inverse of its lower Cholesky factor.

    Block recursion does most of the work in float32 products; numpy's solvers would make several float64 copies.
    """
    if len(matrix) <= _MAX_DIRECT_SIZE:
        matrix[:] = np.tril(np.linalg.inv(np.linalg.cholesky(matrix.astype(np.float64))))
        return matrix
    half = len(matrix) // 2
    top_left = _invert_cholesky_factor(matrix[:half, :half])
    bottom_left = matrix[half:, :half] @ top_left.T
    matrix[half:, half:] -= bottom_left @ bottom_left.T
    bottom_right = _invert_cholesky_factor(matrix[half:, half:])
    matrix[half:, :half] = bottom_right @ (bottom_left @ -top_left)
    matrix[:half, half:] = 0
    return matrix
