"""`eigenlens.Embedder`: a scikit-learn transformer from images to vectors."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Self

import numpy as np

from ..errors import InputError
from ..media.image import ImageLike
from ..utils.arrays import Floats, sample_evenly
from ..utils.estimator import Estimator
from .crops import CropBatch, CropReader, OptionalBoxes, pair_with_boxes
from .descriptor import DescriptorExtractor, fit_descriptor_extractor
from .embedding import PcaProjection, fit_projection

_PCA_SAMPLE_SIZE = 8000


@dataclass(frozen=True)
class _EmbedderState:
    reader: CropReader
    extractor: DescriptorExtractor
    projection: PcaProjection

    def embed_batch(self, batch: CropBatch) -> Floats:
        """Return the (n, n_components) embeddings of `batch`."""
        embeddings = [
            self.projection.project_descriptors(self.extractor.compute_descriptors(chunk))
            for chunk in batch.iter_chunks()
        ]
        return np.concatenate(embeddings)


@dataclass(eq=False, repr=False)
class Embedder(Estimator[_EmbedderState]):
    """Embeds images of any format and size as float32 vectors, by feature extraction and PCA.

    Args:
        n_components: The embedding dimension. n training images give at most n - 1 components.
        features: "visual", "pixels" (classical eigenfaces), or "neural" or "words" (a pretrained model).
        model: The pretrained model's hub name or directory; None for the default.
        device: The device that runs the pretrained model.
    """

    n_components: int = 128
    _: KW_ONLY
    features: str = "visual"
    model: str | None = None
    device: str = "auto"

    def fit(self, images: Iterable[ImageLike], y: object = None, *, boxes: OptionalBoxes = None) -> Self:
        """Learn the features and the PCA.

        Args:
            images: At least two paths, bytes, file objects, PIL images or arrays.
            y: Ignored; accepted for scikit-learn pipelines.
            boxes: A (left, top, right, bottom) box or None for each image.

        Returns:
            This embedder.

        Raises:
            InputError: A parameter is invalid, or there are fewer than two images.
            ImageError: An image cannot be decoded, or its box is invalid.
        """
        self._fit_images(images, boxes)
        return self

    def fit_transform(self, images: Iterable[ImageLike], y: object = None, *, boxes: OptionalBoxes = None) -> Floats:
        """Return `fit(images, y, boxes=boxes).transform(images, boxes=boxes)`, decoding each image once."""
        batch = self._fit_images(images, boxes)
        return self._fitted_state.embed_batch(batch)

    def transform(self, images: Iterable[ImageLike], *, boxes: OptionalBoxes = None) -> Floats:
        """Embed images.

        Args:
            images: Paths, bytes, file objects, PIL images or arrays.
            boxes: A (left, top, right, bottom) box or None for each image.

        Returns:
            (n, n_components_) embeddings: unit vectors, or plain PCA scores for `pixels`.

        Raises:
            NotFittedError: `fit` has not been called.
            ImageError: An image cannot be decoded, or its box is invalid.
        """
        state = self._fitted_state
        embeddings = map(state.embed_batch, state.reader.iter_batches(pair_with_boxes(images, boxes)))
        return np.concatenate([np.empty((0, self.n_components_), np.float32), *embeddings])

    @property
    def n_components_(self) -> int:
        """The fitted embedding dimension, which is at most `n_components`."""
        return self._fitted_state.projection.basis.rank

    def _fit_images(self, images: Iterable[ImageLike], boxes: OptionalBoxes) -> CropBatch:
        rank: object = self.n_components
        if not isinstance(rank, Integral) or int(rank) < 1:
            raise InputError(f"n_components must be a count of 1 or more, not {rank!r}")
        reader = CropReader(self.features, self.model, self.device)
        batch = reader.read_batch(pair_with_boxes(images, boxes))
        if len(batch) < 2:
            raise InputError(f"Embedder.fit needs at least two images, got {len(batch)}")
        extractor = fit_descriptor_extractor(self.features, batch)
        descriptors = extractor.compute_descriptors(batch.select_indices(sample_evenly(len(batch), _PCA_SAMPLE_SIZE)))
        self._fitted = _EmbedderState(reader, extractor, fit_projection(descriptors, self.features, rank=int(rank)))
        return batch
