"""`eigenlens.Detector`: a trainable object detector."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...errors import ImageError, InputError
from ...media.boxes import Box, clip_box
from ...media.image import ImageLike, decode_image
from ...results import Progress, ProgressCallback, ignore_progress
from ...utils.arrays import Floats, Indices
from ...utils.estimator import Estimator
from ...utils.paths import StrPath
from ...utils.threads import count_usable_cores, limit_blas_threads
from ..crops import CropReader, pair_with_boxes
from ..results import Detection, Label
from ..validation import encode_labels, validate_fraction, validate_labels
from .boxes import DetectionArrays
from .model import ENCODER_SIDE, DetectorModel
from .proposer import DEFAULT_MIN_SIZE
from .storage import SavedDetector, read_detector, write_detector
from .training import train_detector
from .training_set import TrainingScene, TrainingSet

MAX_CLASSES = 200
_MIN_SIZE_LIMIT = 8
_MAX_THREADS = 4


@dataclass(frozen=True)
class _DetectorState:
    reader: CropReader
    model: DetectorModel
    labels: list[Label]


@dataclass(eq=False, repr=False)
class Detector(Estimator[_DetectorState]):
    """An object detector that trains on a CPU. A fitted detector is thread-safe.

    Args:
        features: "visual", or "neural" or "words" to add a pretrained model's embedding.
        min_confidence: `detect` omits objects with a lower confidence.
        min_size: The longer side, in pixels, of the smallest objects to search for.
        model: The pretrained model's hub name or directory; None for the default.
        device: The device that runs the pretrained model.
    """

    features: str = "visual"
    _: KW_ONLY
    min_confidence: float = 0.3
    min_size: float = DEFAULT_MIN_SIZE
    model: str | None = None
    device: str = "auto"

    def fit(
        self,
        images: Iterable[ImageLike],
        boxes: Iterable[Iterable[Box]],
        labels: Iterable[Iterable[Label | None]],
        *,
        progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Train on annotated images. Every region outside the boxes is background.

        Args:
            images: Paths, bytes, file objects, PIL images or arrays.
            boxes: A list of (left, top, right, bottom) boxes for each image.
            labels: A list of labels for each image, one per box. None marks a crowd box.
            progress: Progress callback.

        Returns:
            This detector.

        Raises:
            InputError: The lengths differ, a label is invalid, or there are not 1 to 200 classes.
            ImageError: An image cannot be decoded, or a box lies outside it.
        """
        reader = self._create_reader()
        annotations = _validate_annotations(boxes, labels)
        class_labels, class_ids = encode_labels([label for _, values in annotations for label in values])
        if not 0 < len(class_labels) <= MAX_CLASSES:
            raise InputError(f"labels must contain 1 to {MAX_CLASSES} classes, not {len(class_labels)}")
        if reader.encoder:
            reader.encoder.load_model()  # report a missing model before training starts
        class_ids_by_image = np.split(class_ids, np.cumsum([len(values) for _, values in annotations])[:-1])
        training_set = TrainingSet.from_scenes(
            _decode_scenes(images, [values for values, _ in annotations], class_ids_by_image, progress),
            class_ids_by_image,
        )
        self._fitted = _DetectorState(reader, train_detector(training_set, reader.encoder, progress), class_labels)
        return self

    def detect(self, image: ImageLike, min_confidence: float | None = None) -> list[Detection]:
        """Find and classify the objects in one image.

        Args:
            image: A path, bytes, a file object, a PIL image or an array.
            min_confidence: Overrides the detector's `min_confidence`.

        Returns:
            Detections by descending confidence, with boxes in pixels after EXIF orientation.

        Raises:
            NotFittedError: The detector has not been fitted or loaded.
            InputError: `min_confidence` or `min_size` is out of range.
            ImageError: The image cannot be decoded.
        """
        confidence_threshold = validate_fraction(
            "min_confidence", self.min_confidence if min_confidence is None else min_confidence
        )
        detections, labels = self.detect_arrays(image), self._fitted_state.labels
        return [
            Detection(labels[class_id], confidence, (round(left, 1), round(top, 1), round(right, 1), round(bottom, 1)))
            for (left, top, right, bottom), class_id, confidence in zip(
                *(array.tolist() for array in detections), strict=True
            )
            if confidence >= confidence_threshold
        ]

    def detect_arrays(self, image: ImageLike) -> DetectionArrays:
        """Return all detections in `image` as arrays, without applying `min_confidence`. Raises as `detect` does."""
        state, decoded_image = self._fitted_state, decode_image(image).image
        with ThreadPoolExecutor(min(count_usable_cores(), _MAX_THREADS)) as pool, limit_blas_threads():
            return state.model.detect_objects(decoded_image, state.reader.encoder, self._validated_min_size, pool)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write the model to one file, which contains no images.

        Args:
            path: The output file.
            overwrite: Allow replacing a file that is not a model.

        Raises:
            NotFittedError: The detector has not been fitted or loaded.
            InputError: `path` may not be replaced.
        """
        state, confidence_threshold = self._fitted_state, validate_fraction("min_confidence", self.min_confidence)
        saved = SavedDetector(
            state.model,
            state.labels,
            state.reader.features,
            *state.reader.model_and_revision,
            confidence_threshold,
            self._validated_min_size,
        )
        write_detector(path, saved, overwrite=overwrite)

    @classmethod
    def load(cls, path: StrPath, *, device: str = "auto") -> Self:
        """Load a saved detector. The file contains no executable code.

        Args:
            path: A file written by `save`.
            device: The device that runs the pretrained model, if there is one.

        Returns:
            The fitted detector.

        Raises:
            ModelError: The file is missing, damaged, of a newer version, or not a detector.
        """
        saved = read_detector(path)
        self = cls(
            saved.features,
            min_confidence=saved.min_confidence,
            min_size=saved.min_size,
            model=saved.model,
            device=device,
        )
        self._fitted = _DetectorState(self._create_reader(saved.revision), saved.detector_model, saved.labels)
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        """The (classes,) labels, in sorted order."""
        return np.array(self._fitted_state.labels)

    @property
    def _validated_min_size(self) -> float:
        size: object = self.min_size
        if not isinstance(size, Real) or not _MIN_SIZE_LIMIT <= float(size) <= 10**5:
            raise InputError(f"min_size must be from {_MIN_SIZE_LIMIT} to 100,000 pixels, not {size!r}")
        return float(size)

    def _create_reader(self, revision: str | None = None) -> CropReader:
        if self.features == "pixels":
            raise InputError("a detector's features must be 'visual', 'neural' or 'words', not 'pixels'")
        return CropReader(self.features, self.model, self.device, revision, ENCODER_SIDE)


def _validate_annotations(
    boxes: Iterable[Iterable[Box]], labels: Iterable[Iterable[Label | None]]
) -> list[tuple[Floats, list[Label | None]]]:
    usage = "pass a list of boxes and a list of labels for each image, both empty for a background image"
    annotations: list[tuple[Floats, list[Label | None]]] = []
    try:
        pairs = [
            (np.array(list(image_boxes), np.float32), image_labels)
            for image_boxes, image_labels in zip(boxes, labels, strict=True)
        ]
    except (TypeError, ValueError) as error:
        raise InputError(usage) from error
    for image_index, (box_array, raw_labels) in enumerate(pairs):
        if (
            isinstance(raw_labels, str)
            or not np.iterable(raw_labels)
            or (box_array.size and box_array.shape[1:] != (4,))
        ):
            raise InputError(f"image {image_index}: {usage}")
        image_labels = [None if label is None else validate_labels([label])[0] for label in raw_labels]
        if len(image_labels) != len(box_array):
            raise InputError(f"image {image_index} has {len(box_array)} boxes and {len(image_labels)} labels")
        annotations.append((box_array.reshape(-1, 4), image_labels))
    return annotations


def _decode_scenes(
    images: Iterable[ImageLike], boxes: Sequence[Floats], class_ids: Sequence[Indices], progress: ProgressCallback
) -> Iterator[TrainingScene]:
    image_index = -1
    for image_index, (image, _) in enumerate(pair_with_boxes(images, None)):
        if image_index < len(boxes):
            progress(Progress("Reading", image_index, len(boxes)))
            try:
                decoded_image = decode_image(image).image
                clipped = [clip_box(box, *decoded_image.size) for box in boxes[image_index].tolist()]
            except ImageError as error:
                raise type(error)(f"image {image_index}: {error}") from error
            yield TrainingScene(
                decoded_image, np.array(clipped, np.float32).reshape(-1, 4), class_ids[image_index], image_index
            )
    if image_index + 1 != len(boxes):
        raise InputError(f"there are {image_index + 1} images and {len(boxes)} lists of boxes")
