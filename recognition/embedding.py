"""PCA of descriptors, and the nearest-neighbor scoring of classical eigenfaces (`pixels` features)."""

from dataclasses import dataclass, replace

import numpy as np

from ..pca.basis import Basis
from ..pca.fit import fit_basis
from ..utils.arrays import Floats, Indices, l2_normalize

_BLOCK_SIZE = 1000


@dataclass(frozen=True, eq=False)
class PcaProjection:
    """A PCA that reduces descriptors to embeddings.

    Attributes:
        basis: The mean and the principal axes.
        is_eigenfaces: Whether embeddings are plain PCA scores. Otherwise they are half whitened and L2-normalized.
    """

    basis: Basis
    is_eigenfaces: bool

    def project_descriptors(self, descriptors: Floats) -> Floats:
        """Project (n, d) `descriptors` to (n, rank) embeddings."""
        if self.is_eigenfaces:
            return np.asarray(self.basis.project_vectors(descriptors), np.float32)
        return l2_normalize(self.basis.project_vectors(descriptors, whiten=0.5))


def fit_projection(descriptors: Floats, features: str, *, rank: int) -> PcaProjection:
    """Fit a PCA to (n, d) `descriptors` of the given `features`, keeping min(`rank`, n - 1) components."""
    basis = fit_basis(descriptors, rank=min(rank, max(len(descriptors) - 1, 1)))
    return PcaProjection(replace(basis, axes=np.ascontiguousarray(basis.axes)), is_eigenfaces=features == "pixels")


def compute_example_similarities(projection: PcaProjection, descriptors: Floats, example_embeddings: Floats) -> Floats:
    """Compute the similarity of queries to training examples.

    The distance includes a query's residual from the PCA subspace, which is large for unknown classes.

    Args:
        projection: The eigenfaces PCA.
        descriptors: (n, d) query descriptors.
        example_embeddings: (m, rank) PCA scores of the examples.

    Returns:
        (n, m) similarities from 0 to 1.
    """
    centered = descriptors - projection.basis.mean
    products = centered @ projection.basis.axes.T @ example_embeddings.T
    return _convert_to_similarity(
        projection,
        np.vecdot(centered, centered)[:, None] + np.vecdot(example_embeddings, example_embeddings) - 2 * products,
    )


def compute_pairwise_similarities(projection: PcaProjection, descriptors: Floats) -> Floats:
    """Return the (n, n) similarities of (n, d) `descriptors`, scaled by the variance of `projection`.

    Distances are taken before projection, because the PCA subspace represents only the training subjects.
    """
    centered = descriptors - projection.basis.mean
    squared_norms = np.vecdot(centered, centered)
    return _convert_to_similarity(projection, squared_norms[:, None] + squared_norms - 2 * centered @ centered.T)


def compute_class_maxima(similarities: Floats, class_ids: Indices) -> Floats:
    """Reduce (n, m) `similarities` to (n, classes) maxima by the (m,) `class_ids`, ignoring class -1."""
    maxima = np.zeros((len(similarities), class_ids.max() + 2), np.float32)
    for class_maxima, row in zip(maxima, similarities, strict=True):
        np.maximum.at(class_maxima, class_ids, row)
    return maxima[:, :-1]


def compute_held_out_neighbor_scores(
    projection: PcaProjection, descriptors: Floats, example_embeddings: Floats, class_ids: Indices, group_ids: Indices
) -> Floats:
    """Score each training example by its nearest neighbors outside its own group.

    Args:
        projection: The eigenfaces PCA.
        descriptors: (n, d) descriptors of the examples.
        example_embeddings: (n, rank) PCA scores of the examples.
        class_ids: (n,) class of each example.
        group_ids: (n,) hold-out group of each example.

    Returns:
        (n, classes) class scores.
    """
    score_blocks = []
    for start in range(0, len(descriptors), _BLOCK_SIZE):
        similarities = compute_example_similarities(
            projection, descriptors[start : start + _BLOCK_SIZE], example_embeddings
        )
        similarities[group_ids[start : start + _BLOCK_SIZE, None] == group_ids] = 0
        score_blocks.append(compute_class_maxima(similarities, class_ids))
    return np.concatenate(score_blocks)


def _convert_to_similarity(projection: PcaProjection, squared_distances: Floats) -> Floats:
    """Map a squared distance of 0 to 1, and one equal to the training set's total variance to 0.5."""
    return np.asarray(1 / (1 + squared_distances.clip(min=0) / (projection.basis.total_variance or 1.0)), np.float32)
