"""A trained codec: the PCA basis and FAISS codebook that turn one space's descriptors into stored codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..features.base import FeatureSpace, ProjectionConfig
from ..features.descriptors import GEOMETRY_BITS, Descriptors, DescriptorSet
from ..pca.basis import Basis
from ..utils.arrays import Floats, Ids, l2_normalize

_ENCODING_BATCH_SIZE = 64  # images, whose descriptors fit in the CPU cache

ImageCodes = Sequence[Sequence[Any]]  # (image id, codes) pairs


@dataclass(frozen=True, eq=False)
class TrainedCodec:
    """The immutable result of training on a sample of a library's images.

    Attributes:
        space: The feature space.
        projection: How descriptors are projected on `basis`.
        basis: The principal components.
        codebook: A serialized FAISS index that is trained but empty.
        training_size: The number of images in the sample.
        planned_size: The number of images that the index layout was chosen for.
        last_image_id: The sample was drawn from all images with ids up to this one; None if that is unknown.
        erasure_count: How many erasures in quick succession led to this training.
        fitted_at: The time of the training, in seconds since the epoch.
        id: Its row id, or 0 if neither the codec nor its codes are stored.
        is_active: Whether every image is projected on it, and searches use it.
    """

    space: FeatureSpace
    projection: ProjectionConfig
    basis: Basis
    codebook: bytes
    training_size: int
    planned_size: int
    last_image_id: int | None = None
    erasure_count: int = 0
    fitted_at: float = 0.0
    id: int = 0
    is_active: bool = False

    def project_descriptors(self, descriptors: NDArray[Any]) -> Floats:
        """Return the (n, rank) vectors of (n, d) `descriptors`."""
        return self.projection.project_descriptors(self.basis, descriptors)

    def encode_images(self, descriptor_sets: Mapping[int, DescriptorSet]) -> list[tuple[int, bytes]]:
        """Return (image id, codes) for each of `descriptor_sets`, keyed by id, that covers this codec's space."""
        recipe = self.space.recipe
        image_ids = [image_id for image_id, descriptor_set in descriptor_sets.items() if recipe in descriptor_set]
        codes = []
        for start in range(0, len(image_ids), _ENCODING_BATCH_SIZE):
            batch_ids = image_ids[start : start + _ENCODING_BATCH_SIZE]
            codes += self._encode_batch([descriptor_sets[image_id][recipe] for image_id in batch_ids])
        return list(zip(image_ids, codes, strict=True))

    def decode_images(self, image_codes: ImageCodes) -> tuple[Floats, Ids]:
        """Return the (n, rank) vectors and the (n,) FAISS ids of `image_codes`."""
        codes = np.frombuffer(b"".join(pair[1] for pair in image_codes), self._code_dtype)
        code_counts = [len(pair[1]) // codes.itemsize for pair in image_codes]
        ids = np.repeat(np.array([pair[0] for pair in image_codes], np.int64), code_counts) << GEOMETRY_BITS
        if self.projection.is_local:
            ids |= codes["geometry"]
        vectors = codes["vector"].astype(np.float32)
        return l2_normalize(vectors) if self.projection.normalize else vectors, ids

    @property
    def _code_dtype(self) -> np.dtype[Any]:
        """A unit vector is stored as int8, scaled to its largest entry, because its norm is known."""
        vector = ("vector", "i1" if self.projection.normalize else "<f4", (self.projection.rank,))
        return np.dtype([vector, ("geometry", "<u4")] if self.projection.is_local else [vector])

    def _encode_batch(self, batch: Sequence[Descriptors]) -> list[bytes]:
        vectors = self.project_descriptors(np.concatenate([descriptors.values for descriptors in batch]))
        if self.projection.normalize:
            vectors = np.rint(vectors * (127 / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-9)))
        codes = np.empty(len(vectors), self._code_dtype)
        codes["vector"] = vectors
        if self.projection.is_local:
            codes["geometry"] = np.concatenate([descriptors.geometry for descriptors in batch])
        ends = np.cumsum([len(descriptors.values) * codes.itemsize for descriptors in batch]).tolist()
        data = codes.tobytes()
        return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
