"""A trained detector's parameters, and inference with them."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ...features.inference.encoder import ImageEncoder
from ...utils.arrays import Floats, Pixels, l2_normalize
from ..calibration import compute_softmax
from ..crops import CropBatch
from ..descriptor import DescriptorExtractor
from .boxes import DetectionArrays, build_boxes, compute_centers, compute_sizes, suppress_non_maxima
from .proposer import Proposals, RegionProposer
from .training_set import crop_with_margin

ENCODER_SIDE = 84  # pixels; the input side of every pretrained model
MIN_PROPOSAL_LOGIT = -3.0
MAX_PROPOSALS = 1000
OBJECTNESS_WEIGHT = 0.04  # of the proposal's logit in each class score
_MIN_PROPOSALS = 5  # classified even if below the objectness threshold
_MIN_PROPOSALS_WITH_ENCODER = 20
_DEFAULT_MAX_PROPOSALS = 48
_PIXELS_PER_PROPOSAL = 8000
_EMBEDDING_WEIGHT = 2.0  # of the pretrained embedding, relative to the visual descriptor
_NMS_IOU = 0.45
_NMS_CONTAINMENT = 0.75
_MIN_CHUNK_SIZE = 4


@dataclass(frozen=True, eq=False)
class DetectorModel:
    """A trained two-stage detector.

    Attributes:
        proposer: The first stage.
        objectness_threshold: Proposals with a lower logit are classified only to reach a minimum count.
        proposal_limit: The limit on proposals per image is at least this, up to `MAX_PROPOSALS`.
        extractor: Computes a proposal's visual descriptor.
        class_weights: (d, classes) map from descriptors to class scores.
        box_regression_weights: (d, 4) map from descriptors to box deltas.
        background_score: The softmax's constant background score.
        logit_scale: The softmax's inverse temperature.
    """

    proposer: RegionProposer
    objectness_threshold: float
    proposal_limit: int
    extractor: DescriptorExtractor
    class_weights: Floats
    box_regression_weights: Floats
    background_score: float
    logit_scale: float

    def detect_objects(
        self, image: Image.Image, encoder: ImageEncoder | None, min_size: float, pool: Executor
    ) -> DetectionArrays:
        """Propose, classify and refine boxes, then apply non-maximum suppression.

        Args:
            image: An RGB image.
            encoder: The pretrained model used in training, or None.
            min_size: The longer side, in pixels, of the smallest objects to search for.
            pool: Runs the proposer and the feature extraction.

        Returns:
            The detections, with no confidence threshold applied.
        """
        area = image.width * image.height
        max_count = min(max(_DEFAULT_MAX_PROPOSALS, self.proposal_limit, area // _PIXELS_PER_PROPOSAL), MAX_PROPOSALS)
        min_count = _MIN_PROPOSALS_WITH_ENCODER if encoder else _MIN_PROPOSALS
        proposals = self.proposer.propose_boxes(
            image, MIN_PROPOSAL_LOGIT, max_count, min_size, pool, early_stop=(min_count, self.objectness_threshold)
        )
        if not len(proposals.boxes):
            return DetectionArrays(proposals.boxes, np.empty(0, np.intp), proposals.logits)
        descriptors = describe_crops(
            [crop_with_margin(image, box) for box in proposals.boxes], self.extractor, encoder, pool
        )
        return self._classify_proposals(proposals, descriptors, image.size)

    def _classify_proposals(
        self, proposals: Proposals, descriptors: Floats, image_size: tuple[int, int]
    ) -> DetectionArrays:
        scores = descriptors @ self.class_weights + OBJECTNESS_WEIGHT * proposals.logits[:, None]
        box_deltas, box_sizes = (
            (descriptors @ self.box_regression_weights).clip(-0.2, 0.2),
            compute_sizes(proposals.boxes),
        )
        boxes = build_boxes(
            compute_centers(proposals.boxes) + box_deltas[:, :2] * box_sizes, box_sizes * np.exp(box_deltas[:, 2:])
        )
        confidences = compute_softmax(scores, self.background_score, self.logit_scale).max(axis=1)
        order = np.argsort(-confidences, kind="stable")
        boxes, class_ids = boxes[order].clip(0, np.array(image_size * 2, np.float32)), scores.argmax(axis=1)[order]
        survivors = suppress_non_maxima(boxes, _NMS_IOU, class_ids=class_ids, max_containment=_NMS_CONTAINMENT)
        kept = [index for index, _ in survivors]
        return DetectionArrays(boxes[kept], class_ids[kept], confidences[order][kept])


def describe_crops(
    crops: list[Pixels], extractor: DescriptorExtractor, encoder: ImageEncoder | None, pool: Executor
) -> Floats:
    """Compute the second stage's descriptors.

    Args:
        crops: n (64, 64, 3) RGB arrays.
        extractor: Computes the visual descriptors.
        encoder: A pretrained model whose embeddings are appended, or None.
        pool: Runs the extractor on chunks of `crops`.

    Returns:
        (n, d) unit vectors.
    """
    chunk_size = max(_MIN_CHUNK_SIZE, min(len(crops) // 8, 32))
    starts = range(0, len(crops), chunk_size)
    embeddings = encoder.embed_images(map(Image.fromarray, crops)) if encoder else np.empty((len(crops), 0), np.float32)
    descriptors = np.empty((len(crops), extractor.dimension + embeddings.shape[1]), np.float32)

    def describe_chunk(start: int) -> None:
        chunk = slice(start, start + chunk_size)
        descriptors[chunk] = l2_normalize(
            np.hstack(
                [
                    extractor.compute_descriptors(CropBatch.from_crops(crops[chunk])),
                    embeddings[chunk] * _EMBEDDING_WEIGHT,
                ]
            )
        )

    list(pool.map(describe_chunk, starts))
    return descriptors
