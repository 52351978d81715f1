"""`eigenlens.PCA`: the scikit-learn estimator interface over `Basis`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import Self

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import NDArray

from ..errors import InputError
from ..utils.estimator import Estimator, FeatureNamesMixin, get_column_names
from .basis import Array, Basis, get_array_namespace
from .fit import ScatterSketch, extend_sketch, fit_basis, fit_to_variance_ratio
from .gpu import fit_on_device


@dataclass(eq=False, repr=False)
class PCA(Estimator[Basis], FeatureNamesMixin):
    """Principal component analysis of (n, d) arrays, nested lists, data frames or torch tensors.

    Inputs are never modified. Before fitting, the methods and attributes that need a fit raise `NotFittedError`.

    Args:
        n_components: A number of components, a variance ratio between 0 and 1, or None for all.
        whiten: Scale the scores to unit variance.
        device: Where `fit` runs on an array: `cpu`, `cuda`, or `auto`, which uses a CUDA GPU for large arrays.
    """

    n_components: float | None = None
    _: KW_ONLY
    whiten: bool = False
    device: str = "auto"
    _sketch: ScatterSketch | None = field(default=None, init=False)

    def fit(self, vectors: Array, y: object = None) -> Self:
        """Fit the components to (n, d) `vectors` and return `self`. `y` is ignored.

        Raises:
            InputError: `vectors` is not a finite numeric matrix, or `n_components` is invalid or exceeds min(n, d).
        """
        raw_input, vectors = vectors, _validate_matrix(vectors)
        rank, variance_ratio = self._parse_n_components()
        if rank and rank > min(vectors.shape):
            raise InputError(f"n_components={rank} exceeds min(n_samples, n_features) of shape {tuple(vectors.shape)}")
        fit = (
            partial(fit_to_variance_ratio, variance_ratio=variance_ratio)
            if variance_ratio
            else partial(fit_basis, rank=rank)
        )
        self._fitted = fit_on_device(fit, vectors, self.device)
        self._sketch = None
        self._record_feature_names(raw_input)
        return self

    def partial_fit(self, vectors: Array, y: object = None) -> Self:
        """Update the fit with a batch of (n, d) `vectors` and return `self`. `y` is ignored.

        Data that was passed to `fit` contributes only through the components that were kept.

        Raises:
            InputError: `vectors` is not a finite numeric matrix, or its features differ from earlier batches'.
        """
        rank, variance_ratio = self._parse_n_components()
        if self._fitted is None:
            self._sketch = extend_sketch(None, _validate_matrix(vectors), rank=rank)
            self._record_feature_names(vectors)
        else:
            self._sketch = extend_sketch(
                self._sketch or ScatterSketch.from_basis(self._fitted), self._validate_features(vectors), rank=rank
            )
        basis = self._sketch.to_basis(rank)
        self._fitted = basis.truncate_to_rank(basis.find_rank_for_ratio(variance_ratio)) if variance_ratio else basis
        return self

    def transform(self, vectors: Array) -> Array:
        """Project (n, d) `vectors` to (n, k) scores, in the format chosen by `set_output`.

        Raises:
            InputError: `vectors` is not a finite numeric matrix with the features seen in fitting.
        """
        scores = self.basis_.project_vectors(self._validate_features(vectors), whiten=float(self.whiten))
        return self._wrap_output(scores, self.get_feature_names_out(), vectors)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> NDArray[np.object_]:
        """Return the (k,) output names "pca0", "pca1" and so on.

        Raises:
            InputError: `input_features` is given and differs from the features seen in fitting.
        """
        self._check_feature_names(input_features)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise InputError(f"input_features should have length equal to {self.n_features_in_}")
        return np.array([f"pca{index}" for index in range(self.n_components_)], object)

    def fit_transform(self, vectors: Array, y: object = None) -> Array:
        """Fit to (n, d) `vectors` and return their (n, k) scores. `y` is ignored. Raises what `fit` raises."""
        return self.fit(vectors).transform(vectors)

    def inverse_transform(self, scores: Array) -> Array:
        """Reconstruct (n, d) vectors from (n, k) `scores`.

        Raises:
            InputError: `scores` is not a finite numeric matrix with k columns.
        """
        return self.basis_.reconstruct_vectors(_validate_matrix(scores, self.n_components_), whiten=float(self.whiten))

    def get_covariance(self) -> Array:
        """Return the (d, d) covariance: exact with all components, else with isotropic residual variance."""
        basis, feature_count = self.basis_, self.n_features_in_
        xp = get_array_namespace(basis.axes)
        discarded_count = min(feature_count, basis.sample_count) - basis.rank
        noise_variance = (
            max(basis.total_variance - float(xp.sum(basis.variances)), 0) / discarded_count if discarded_count else 0.0
        )
        eye = xp.eye(feature_count, dtype=basis.axes.dtype, device=basis.axes.device)
        return basis.axes.T * (basis.variances - noise_variance) @ basis.axes + noise_variance * eye

    @property
    def basis_(self) -> Basis:
        """The fitted `Basis`."""
        return self._fitted_state

    @property
    def mean_(self) -> Array:
        """(d,) mean of the training vectors."""
        return self.basis_.mean

    @property
    def components_(self) -> Array:
        """(k, d) orthonormal components; the largest entry of each is positive."""
        return self.basis_.axes

    @property
    def explained_variance_(self) -> Array:
        """(k,) variance along each component, descending."""
        return self.basis_.variances

    @property
    def explained_variance_ratio_(self) -> Array:
        """(k,) fraction of the total variance along each component."""
        return self.basis_.variance_ratios

    @property
    def singular_values_(self) -> Array:
        """(k,) singular values of the centered training matrix."""
        return (self.basis_.variances * (self.basis_.sample_count - 1)) ** 0.5

    @property
    def n_components_(self) -> int:
        """The number of components, k."""
        return self.basis_.rank

    @property
    def n_features_in_(self) -> int:
        """The number of input features, d."""
        return int(self.basis_.axes.shape[1])

    @property
    def n_samples_(self) -> int:
        """The number of training vectors."""
        return self.basis_.sample_count

    def _validate_features(self, vectors: Array) -> Array:
        self._check_feature_names(get_column_names(vectors))
        return _validate_matrix(vectors, self.n_features_in_)

    def _parse_n_components(self) -> tuple[int | None, float | None]:
        """Return (rank, variance_ratio), of which at most one is not None."""
        n_components: object = self.n_components
        if n_components is None:
            return None, None
        if isinstance(n_components, Integral) and int(n_components) >= 1:
            return int(n_components), None
        if isinstance(n_components, Real) and 0 < float(n_components) <= 1:
            return None, float(n_components)
        raise InputError(f"n_components must be an integer of at least 1 or a ratio in (0, 1], not {n_components!r}")


class _NonNumericInputError(InputError, TypeError):
    pass


def _validate_matrix(vectors: Array, feature_count: int | None = None) -> Array:
    """Return `vectors` as a 2-D array. The messages contain phrases that scikit-learn's `check_estimator` expects."""
    if hasattr(vectors, "toarray"):
        raise InputError("PCA does not support sparse input; pass its toarray()")
    if not is_torch_array(vectors):
        try:
            vectors = np.asarray(vectors)
            if vectors.dtype.kind == "c":
                raise ValueError("Complex data not supported")
            if vectors.dtype not in (np.float32, np.uint8):
                vectors = vectors.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise _NonNumericInputError(f"PCA needs a numeric matrix: {error}") from error
    shape = tuple(vectors.shape)
    if vectors.ndim != 2:
        raise InputError(f"PCA needs a 2-D matrix with one row per sample, not shape {shape}. Reshape your data")
    if not shape[1]:
        raise InputError(f"the matrix has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if feature_count is not None:  # fitting checks finiteness itself, block by block
        if shape[1] != feature_count:
            raise InputError(f"X has {shape[1]} features, but PCA is expecting {feature_count} features as input")
        xp = get_array_namespace(vectors)
        if not xp.all(xp.isfinite(vectors)):
            raise InputError("PCA needs finite numbers, and the input contains NaN or infinity")
    return vectors
