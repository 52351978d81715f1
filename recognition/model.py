"""A trained recognizer as one frozen value."""

from dataclasses import dataclass

import numpy as np

from ..utils.arrays import Floats, Indices
from .calibration import Calibration
from .crops import AspectRatioRange, CropBatch
from .descriptor import DescriptorExtractor
from .embedding import PcaProjection, compute_class_maxima, compute_example_similarities, compute_pairwise_similarities

NEGATIVE_CLASS_ID = -1  # the class index of an example that shows none of the classes
_VIEW_SCORE_FACTOR = 0.85  # taking the maximum over test-time crops inflates the scores of unknown classes


@dataclass(frozen=True, eq=False)
class TrainingExamples:
    """The n training images. Every field reveals them, so none is stored in the model file.

    Attributes:
        batch: Their thumbnails and file names.
        class_ids: (n,) class indices from 0, or `NEGATIVE_CLASS_ID`.
        projection: The PCA of their descriptors.
        embeddings: (n, k) descriptors after that PCA.
    """

    batch: CropBatch
    class_ids: Indices
    projection: PcaProjection
    embeddings: Floats


@dataclass(frozen=True, eq=False)
class LinearClassifier:
    """A linear classifier with (d, classes) `weights`, and optional (d,) `background_weights`."""

    weights: Floats
    background_weights: Floats | None = None

    def compute_scores(self, descriptors: Floats) -> Floats:
        """Return the (n, classes) scores of (n, d) `descriptors`, discounted by their background scores."""
        scores = descriptors @ self.weights
        return (
            scores
            if self.background_weights is None
            else apply_background_discount(scores, descriptors @ self.background_weights)
        )


@dataclass(frozen=True, eq=False)
class RecognizerModel:
    """The result of training.

    Attributes:
        extractor: The feature extractor.
        classifier: The linear classifier. None for eigenfaces, which classify by the nearest of their `examples`.
        calibration: Turns scores into thresholds and probabilities.
        aspect_ratio_range: The training images' aspect ratios, or None if the features do not depend on them.
        examples: The training images, or None if there were none or they were not loaded.
    """

    extractor: DescriptorExtractor
    classifier: LinearClassifier | None
    calibration: Calibration
    aspect_ratio_range: AspectRatioRange | None
    examples: TrainingExamples | None

    def compute_scores(self, descriptors: Floats) -> Floats:
        """Return the (n, classes) scores of (n, d) `descriptors`."""
        if self.classifier:
            return self.classifier.compute_scores(descriptors)
        examples = self.examples
        assert examples
        return compute_class_maxima(
            compute_example_similarities(examples.projection, descriptors, examples.embeddings), examples.class_ids
        )

    def score_images(self, images: CropBatch) -> tuple[Floats, Floats]:
        """Return the (n, d) descriptors and (n, classes) scores of n `images`, each from its highest-scoring crop."""
        scores = self.compute_scores(descriptors := self.extractor.compute_descriptors(images))
        for index, views in images.test_time_crops.items():
            view_descriptors = self.extractor.compute_descriptors(CropBatch.from_crops(views))
            view_scores = self.compute_scores(view_descriptors) * (_VIEW_SCORE_FACTOR if self.classifier else 1)
            if view_scores.max() > scores[index].max():
                best_view = view_scores.max(axis=1).argmax()
                descriptors[index], scores[index] = view_descriptors[best_view], view_scores[best_view]
        return descriptors, scores

    def compute_example_similarities(self, descriptor: Floats, scores: Floats) -> Floats:
        """Return one image's similarity to each example, from its (d,) `descriptor` and (classes,) `scores`.

        With a linear classifier, it is the mean of the embeddings' cosine and the score of the example's class.
        """
        examples = self.examples
        assert examples
        if self.classifier is None:
            return np.asarray(
                compute_example_similarities(examples.projection, descriptor[None], examples.embeddings)[0]
            )
        cosines = examples.embeddings @ examples.projection.project_descriptors(descriptor)
        return np.asarray((cosines + scores[examples.class_ids]).clip(0, 2) / 2)

    def compute_pair_similarity(self, descriptors: Floats) -> float:
        """Return the similarity of the two rows of (2, d) `descriptors`."""
        return float(
            compute_verification_similarities(self.examples.projection if self.examples else None, descriptors)[0, 1]
        )


def apply_background_discount(scores: Floats, background_scores: Floats) -> Floats:
    """Return (n, classes) `scores`, each row multiplied by 1 minus its entry of (n,) `background_scores`."""
    return np.asarray(scores * (1 - background_scores.clip(0, 0.99))[:, None], np.float32)


def compute_verification_similarities(projection: PcaProjection | None, descriptors: Floats) -> Floats:
    """Return the (n, n) similarities of (n, d) `descriptors`.

    They are cosines, unless `projection` is an eigenfaces basis: then they follow from distances in that basis.
    """
    return (
        compute_pairwise_similarities(projection, descriptors)
        if projection and projection.is_eigenfaces
        else descriptors @ descriptors.T
    )
