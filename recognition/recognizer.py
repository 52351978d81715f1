"""`eigenlens.Recognizer`: an open-set image classifier."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, ModelError
from ..media.boxes import Box
from ..media.image import ImageLike
from ..utils.arrays import Floats
from ..utils.estimator import Estimator
from ..utils.paths import StrPath
from ..utils.threads import limit_blas_threads
from .calibration import DEFAULT_FALSE_ACCEPT_RATE, compute_softmax
from .crops import CropBatch, CropReader, OptionalBoxes, pair_with_boxes
from .model import NEGATIVE_CLASS_ID, RecognizerModel
from .results import Candidate, Evidence, Label, Recognition, Verification
from .storage import SavedRecognizer, UnavailableExamples, read_recognizer, write_recognizer
from .training import HeldOutScores, build_zero_shot_model, check_training_size, train_recognizer
from .validation import encode_labels, validate_fraction, validate_labels


@dataclass(frozen=True)
class _RecognizerState:
    reader: CropReader
    model: RecognizerModel
    labels: list[Label]
    held_out: HeldOutScores | None = None
    unavailable_examples: UnavailableExamples | None = None

    def score_images(self, items: Iterable[tuple[ImageLike, Box | None]]) -> tuple[Floats, Floats]:
        return self.model.score_images(self.reader.read_batch(items, aspect_ratio_range=self.model.aspect_ratio_range))

    def find_nearest_examples(self, descriptor: Floats, scores: Floats, k: int) -> tuple[Evidence, ...]:
        if not (examples := self.model.examples):
            return ()
        similarities = self.model.compute_example_similarities(descriptor, scores)
        similarities, images = np.where(examples.class_ids == NEGATIVE_CLASS_ID, -1, similarities), examples.batch
        return tuple(
            Evidence(self.labels[examples.class_ids[i]], float(similarities[i]), images.sources[i], images.crops[i])
            for i in _select_top_k(similarities, k)
            if similarities[i] >= 0
        )


@dataclass(eq=False, repr=False)
class Recognizer(Estimator[_RecognizerState]):
    """Classifies an image, or a box in it, from one or more labeled examples per class, and rejects unknown classes.

    An image is a path, bytes, a file object, a PIL image or an array. `boxes` has one (left, top, right, bottom) or
    None per image. An unreadable image raises `ImageError`, and using an unfitted recognizer `ModelError`. Any number
    of threads may use a fitted one.

    Args:
        features: "visual", "pixels" (classical eigenfaces), or "neural" or "words", which run a pretrained model.
        false_accept_rate: The fraction of images of unknown classes that `recognize` and `verify` may accept. It can
            be changed after fitting.
        model: The pretrained model's hub name or directory, or None for the default of `features`.
        device: Where the pretrained model runs.
    """

    _is_classifier = True
    features: str = "visual"
    _: KW_ONLY
    false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE
    model: str | None = None
    device: str = "auto"
    _reader: CropReader | None = field(default=None, init=False)

    def fit(
        self,
        images: Iterable[ImageLike],
        labels: Iterable[Label],
        *,
        boxes: OptionalBoxes = None,
        strangers: Iterable[ImageLike] = (),
    ) -> Self:
        """Train from scratch, and return this recognizer.

        Args:
            images: The examples, of any formats and sizes.
            labels: One per image, all strings or all numbers.
            boxes: The region of each image to use.
            strangers: Images of none of the classes, typical of the queries. They calibrate the threshold.

        Raises:
            InputError: The labels are invalid, or their number differs from that of the images.
        """
        self._fitted = type(self)(**self.get_params()).add(images, labels, boxes=boxes, strangers=strangers)._fitted
        return self

    def add(
        self,
        images: Iterable[ImageLike],
        labels: Iterable[Label],
        *,
        boxes: OptionalBoxes = None,
        strangers: Iterable[ImageLike] = (),
    ) -> Self:
        """Retrain on all earlier examples and the new ones, and return this recognizer.

        `images`, `labels`, `boxes` and `strangers` are as for `fit`.

        Raises:
            InputError: As for `fit`.
            ModelError: The recognizer was loaded without its examples.
        """
        labels, self._reader = validate_labels(labels), None  # the parameters may have changed
        self.check_additions(labels)
        crops = self.get_reader().read_batch(pair_with_boxes(images, boxes))
        negative_crops = self.get_reader().read_batch(pair_with_boxes(strangers, None))
        _check_counts(len(crops), len(labels), min_count=0 if negative_crops else 1)
        return self.add_crops(crops, labels, negative_crops)

    @classmethod
    def from_words(cls, names: Iterable[str], *, model: str | None = None, device: str = "auto") -> Self:
        """Return a zero-shot recognizer whose classes are `names`, such as "heron" or "a rusty bolt".

        Raises:
            InputError: A name is empty or not a string.
            ModelError: The pretrained `model` cannot be run on `device`.
        """
        self, (labels, _) = cls("words", model=model, device=device), encode_labels(validate_labels(names))
        check_training_size(0, len(labels))
        if not all(isinstance(label, str) and label.strip() for label in labels):
            raise InputError("each of names must be a non-empty string")
        trained_model = build_zero_shot_model(self.get_reader().embed_class_names(map(str, labels)))
        self._fitted = _RecognizerState(self.get_reader(), trained_model, labels)
        return self

    def predict(self, images: Iterable[ImageLike], *, boxes: OptionalBoxes = None) -> NDArray[Any]:
        """Return the (n,) best labels of n `images`, or of their `boxes`. No image is rejected as unknown."""
        return np.asarray(self.classes_[self._compute_scores(images, boxes).argmax(axis=1)])

    def predict_proba(self, images: Iterable[ImageLike], *, boxes: OptionalBoxes = None) -> Floats:
        """Return the (n, classes) probabilities of `classes_`, for n `images`, or for their `boxes`.

        Each row sums to 1: it assumes that the image shows one of the classes.
        """
        return compute_softmax(
            self._compute_scores(images, boxes), -np.inf, self._fitted_state.model.calibration.logit_scale
        )

    def score(self, images: Iterable[ImageLike], labels: Iterable[Label], *, boxes: OptionalBoxes = None) -> float:
        """Return the accuracy of `predict` on `images`, or on their `boxes`, against the true `labels`.

        Raises:
            InputError: The labels are invalid, or their number differs from that of the images.
        """
        predictions, labels = self.predict(images, boxes=boxes).tolist(), validate_labels(labels)
        _check_counts(len(predictions), len(labels))
        return float(np.mean([prediction == label for prediction, label in zip(predictions, labels, strict=True)]))

    def recognize(self, image: ImageLike, box: Box | None = None, *, k: int = 3) -> Recognition:
        """Classify `image`, or its `box`, or reject it as unknown.

        Returns:
            The decision, the `k` most probable classes and, if the examples are loaded, the `k` nearest of them.

        Raises:
            InputError: `k` is below 1.
        """
        if k < 1:
            raise InputError(f"k must be at least 1, not {k}")
        state = self._fitted_state
        with limit_blas_threads():
            descriptors, scores = state.score_images([(image, box)])
            evidence = state.find_nearest_examples(descriptors[0], scores[0], k)
        confidences = state.model.calibration.compute_confidences(scores, self._validated_rate)[0]
        candidates = tuple(Candidate(state.labels[i], float(confidences[i])) for i in _select_top_k(scores[0], k))
        similarity, threshold = float(scores.max()), float(self.compute_thresholds(scores)[0])
        best, unknown = candidates[0], similarity <= threshold
        label = None if unknown else best.label
        return Recognition(label, unknown, best.confidence, similarity, threshold, candidates, evidence)

    def verify(self, a: ImageLike, b: ImageLike, *, boxes: OptionalBoxes = None) -> Verification:
        """Return whether images `a` and `b`, or their two `boxes`, show the same subject, of any class."""
        state = self._fitted_state
        descriptors, scores = state.score_images(pair_with_boxes([a, b], boxes))
        label_a, label_b = (
            state.labels[image_scores.argmax()] if image_scores.max() > threshold else None
            for image_scores, threshold in zip(scores, self.compute_thresholds(scores), strict=True)
        )
        similarity = state.model.compute_pair_similarity(descriptors)
        threshold = state.model.calibration.verification.compute_threshold(self._validated_rate)
        is_same = similarity > threshold if label_a is None or label_b is None else label_a == label_b
        return Verification(is_same, similarity, threshold, (label_a, label_b))

    def save(self, path: StrPath, *, overwrite: bool = False, examples: bool = True) -> None:
        """Write the model to `path`, and the training images and their names to a separate file, `path.examples`.

        Args:
            path: The model file. An earlier model there is replaced, together with its examples file.
            overwrite: Whether to also replace any other file under either name.
            examples: Whether to write the examples file, which `add` and the evidence of `recognize` need.

        Raises:
            InputError: A file may not be replaced, or `examples` is false for `pixels` features.
        """
        state = self._fitted_state
        if not examples:
            if state.model.classifier is None:
                raise InputError(
                    "`pixels` features classify by their examples; use other features to save without them"
                )
            state = replace(state, model=replace(state.model, examples=None), unavailable_examples=None)
        saved = SavedRecognizer(
            state.model,
            state.labels,
            self._validated_rate,
            *state.reader.model_and_revision,
            state.unavailable_examples,
        )
        write_recognizer(path, saved, overwrite=overwrite)

    @classmethod
    def load(cls, path: StrPath, *, device: str = "auto") -> Self:
        """Return the recognizer saved at `path`, to run on `device`. Nothing in its files is executed.

        If its examples file cannot be used, it gives the same answers without evidence, and `examples_error_` says why.

        Raises:
            ModelError: The model file is missing, damaged, foreign or newer, or a `pixels` model lacks its examples.
        """
        saved = read_recognizer(path)
        features = saved.recognizer_model.extractor.features
        self = cls(features, false_accept_rate=saved.false_accept_rate, model=saved.model, device=device)
        reader = CropReader(features, saved.model, device, saved.revision)
        self._fitted = _RecognizerState(
            reader, saved.recognizer_model, saved.labels, unavailable_examples=saved.unavailable_examples
        )
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        """The (classes,) labels, in the order of the columns of `predict_proba`."""
        return np.array(self._fitted_state.labels)

    @property
    def n_examples_(self) -> int:
        """The number of loaded examples, not counting negatives."""
        examples = self._fitted_state.model.examples
        return int(np.count_nonzero(examples.class_ids != NEGATIVE_CLASS_ID)) if examples else 0

    @property
    def examples_error_(self) -> str | None:
        """Why `load` could not use the model's examples file. None if it could, or if the model has none."""
        unavailable_examples = self._fitted_state.unavailable_examples
        return unavailable_examples.reason if unavailable_examples else None

    @property
    def threshold_(self) -> float:
        """The minimum similarity that `recognize` accepts. An image with a close second class needs more."""
        return self._fitted_state.model.calibration.open_set.compute_threshold(self._validated_rate)

    # The steps of `add` and `predict`, for callers that skip unreadable files or use decoded images more than once.

    def get_reader(self) -> CropReader:
        """Return the reader that decodes images for this recognizer's features."""
        if self._fitted:
            return self._fitted.reader
        if self._reader is None:
            self._reader = CropReader(self.features, self.model, self.device)
        return self._reader

    def get_trained_model(self) -> RecognizerModel | None:
        """Return the trained model, or None before fitting."""
        return self._fitted.model if self._fitted else None

    def get_held_out_scores(self) -> HeldOutScores | None:
        """Return the cross-validated scores of the last training. They are not saved, so None after `load`."""
        return self._fitted_state.held_out

    def get_examples(self) -> tuple[CropBatch, list[Label | None]]:
        """Return the training images and their labels, None for a negative. Raises `ModelError` if none are loaded."""
        if examples := self._fitted_state.model.examples:
            labels = [*self._fitted_state.labels, None]
            return examples.batch, [labels[class_index] for class_index in examples.class_ids]
        message = "this model holds no examples, so it cannot be added to or cross-validated"
        if reason := self.examples_error_:
            raise ModelError(f"{message}: {reason}; put the file that was saved with it there, or train a new one")
        raise ModelError(f"{message}; train a new one")

    def check_additions(self, labels: Sequence[Label | None]) -> None:
        """Raise the errors of `add` that `labels` alone determine, before any image is read."""
        all_labels = [*(self.get_examples()[1] if self._fitted else ()), *labels]
        check_training_size(len(all_labels), len(encode_labels(all_labels)[0]))
        validate_fraction("false_accept_rate", self.false_accept_rate)

    def add_crops(
        self, crops: CropBatch, labels: Sequence[Label | None], negative_crops: CropBatch | None = None
    ) -> Self:
        """As `add`, for images that the reader from `get_reader` has decoded.

        Args:
            crops: The n examples.
            labels: Their n labels. None marks a negative example.
            negative_crops: Further negative examples.
        """
        if negative_crops:
            crops, labels = crops + negative_crops, [*labels, *[None] * len(negative_crops)]
        self.check_additions(labels)
        if self._fitted:
            earlier_crops, earlier_labels = self.get_examples()
            crops, labels = earlier_crops + crops, [*earlier_labels, *labels]
        reader, (class_labels, class_indices) = self.get_reader(), encode_labels(labels)
        trained_model, held_out = train_recognizer(reader.features, crops, class_indices)
        self._fitted = _RecognizerState(reader, trained_model, class_labels, held_out)
        return self

    def compute_class_scores(self, batches: Iterable[CropBatch]) -> Floats:
        """Return the (n, classes) scores of the n images in `batches`, from the reader of `get_reader`."""
        trained_model = self._fitted_state.model
        scores = (trained_model.score_images(batch)[1] for batch in batches)
        return np.concatenate([np.empty((0, len(self._fitted_state.labels)), np.float32), *scores])

    def compute_thresholds(self, scores: Floats) -> Floats:
        """Return the (n,) values that the maximum of each row of (n, classes) `scores` must exceed to be accepted."""
        return self._fitted_state.model.calibration.compute_thresholds(scores, self._validated_rate)

    @property
    def _validated_rate(self) -> float:
        return validate_fraction("false_accept_rate", self.false_accept_rate)

    def _compute_scores(self, images: Iterable[ImageLike], boxes: OptionalBoxes) -> Floats:
        return self.compute_class_scores(
            self._fitted_state.reader.iter_batches(
                pair_with_boxes(images, boxes), self._fitted_state.model.aspect_ratio_range
            )
        )


def _check_counts(image_count: int, label_count: int, min_count: int = 1) -> None:
    if image_count != label_count or image_count < min_count:
        raise InputError(f"there are {image_count} images and {label_count} labels; pass one label per image")


def _select_top_k(values: Floats, k: int) -> list[int]:
    """Return the indices of the `k` largest values, largest first. Ties go to the lower index, as in `predict`."""
    candidates = np.flatnonzero(values >= np.sort(values)[-min(k, len(values))])
    return [int(index) for index in candidates[np.argsort(-values[candidates], kind="stable")[:k]]]
