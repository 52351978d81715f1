"""Trains a codec on a sample of images."""

import math
from collections.abc import Iterable

import numpy as np

from ...features.base import FeatureSpace
from ...features.descriptors import DescriptorSet
from ...features.prior import generate_prior
from ...pca.basis import Array, Basis
from ...pca.fit import fit_basis
from ..codec import TrainedCodec
from .faiss_index import train_codebook

TRAINING_SAMPLE_SIZE = 4096  # images
_MAX_PCA_DESCRIPTORS = 30_000


def train_codec(space: FeatureSpace, sample: Iterable[DescriptorSet], planned_size: int) -> TrainedCodec | None:
    """Train a codec of `space` on the images of `sample`, for a library of `planned_size` images.

    Returns:
        The codec, or None if `space` requires a model and no image of the sample has an embedding.
    """

    parts = [descriptor_set[space.recipe].values for descriptor_set in sample if space.recipe in descriptor_set]
    training_size, projection = len(parts), space.index.projection
    if space.requires_model and not parts:
        return None
    if min(training_size, sum(map(len, parts))) < space.index.min_training_size:
        parts.append(generate_prior(space, np.concatenate(parts) if parts else np.empty(0)))
    descriptors = np.concatenate(parts)
    basis = fit_nondegenerate_basis(descriptors[:: math.ceil(len(descriptors) / _MAX_PCA_DESCRIPTORS)], projection.rank)
    layout = space.index.choose_layout(planned_size)
    stride = max(len(descriptors) // max(40 * layout.list_count, 4096), 1)
    codebook = train_codebook(
        projection.project_descriptors(basis, descriptors[::stride]), layout, is_unit=projection.normalize
    )
    return TrainedCodec(space, projection, basis, codebook, training_size, planned_size)


def fit_nondegenerate_basis(descriptors: Array, rank: int) -> Basis:
    """Fit up to `rank` axes to (n, d) `descriptors`, without those of zero variance, whose directions are arbitrary."""

    basis = fit_basis(descriptors, rank=rank)
    return basis.truncate_to_rank(max(int((basis.variances > 1e-6 * basis.variances[0]).sum()), 1))
