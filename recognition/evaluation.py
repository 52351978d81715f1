"""Evaluation of a recognizer on a test set, on held-out examples, or by cross-validation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..results import Progress, ProgressCallback
from ..utils.arrays import Floats
from .datasets.classification import DecodedDataset
from .folds import assign_folds
from .recognizer import Recognizer

POOR_ACCURACY = 0.8
_MAX_CONFUSIONS = 10


class Prediction(NamedTuple):
    """One image's true `label`, its top class, whether that passed the open-set threshold, and its `path`."""

    label: str
    predicted: str
    accepted: bool
    path: str | None


@dataclass(frozen=True)
class RecognizerEvaluation:
    """A recognizer's predictions, from which the metrics are computed.

    Attributes:
        known_predictions: Predictions for images of trained classes.
        unknown_class_predictions: Predictions for images of other classes.
        fold_count: The number of folds; None unless cross-validated.
        untested_count: The number of images whose class had no example in another fold.
        leak_count: The number of images with a near duplicate in another fold; None if not checked.
    """

    known_predictions: list[Prediction]
    unknown_class_predictions: list[Prediction]
    fold_count: int | None = None
    untested_count: int = 0
    leak_count: int | None = None

    @property
    def accuracy(self) -> float | None:
        """Top-1 accuracy on trained classes, ignoring the threshold; None without such images."""
        return _compute_fraction([prediction.label == prediction.predicted for prediction in self.known_predictions])

    @property
    def confusion_counts(self) -> Counter[tuple[str, str]]:
        """The confusion matrix, by true and predicted label."""
        return Counter((prediction.label, prediction.predicted) for prediction in self.known_predictions)

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics and errors under the keys of `eigenlens evaluate --json`."""
        counts = self.confusion_counts
        true_counts, predicted_counts = (
            Counter(prediction.label for prediction in self.known_predictions),
            Counter(prediction.predicted for prediction in self.known_predictions),
        )
        return {
            "images": len(self.known_predictions),
            "accuracy": self.accuracy,
            "named": _compute_fraction(
                [
                    prediction.label == prediction.predicted and prediction.accepted
                    for prediction in self.known_predictions
                ]
            ),
            "unknown": _compute_fraction([not prediction.accepted for prediction in self.known_predictions]),
            "strangers": len(self.unknown_class_predictions),
            "strangers_accepted": _compute_fraction(
                [prediction.accepted for prediction in self.unknown_class_predictions]
            ),
            "classes": [
                {
                    "label": label,
                    "images": total,
                    "correct": counts[label, label],
                    "recall": counts[label, label] / total,
                    "precision": counts[label, label] / predicted_counts[label] if predicted_counts[label] else None,
                }
                for label, total in sorted(true_counts.items())
            ],
            "confusions": [
                {"label": label, "predicted": predicted, "count": count}
                for (label, predicted), count in counts.most_common()
                if label != predicted
            ][:_MAX_CONFUSIONS],
            "wrong": [
                {"path": prediction.path, "label": prediction.label, "predicted": prediction.predicted}
                for prediction in [
                    *self.known_predictions,
                    *(prediction for prediction in self.unknown_class_predictions if prediction.accepted),
                ]
                if prediction.label != prediction.predicted
            ],
            "folds": self.fold_count,
            "untested": self.untested_count,
            "leaks": self.leak_count,
        }


def evaluate_recognizer(recognizer: Recognizer, test_set: DecodedDataset) -> RecognizerEvaluation:
    """Evaluate a fitted `recognizer` on `test_set`. Labels that it was not trained on count as unknown classes."""
    return _evaluate_scores(
        recognizer, recognizer.compute_class_scores(test_set.batch.iter_chunks()), test_set.labels, test_set.paths
    )


def evaluate_held_out(recognizer: Recognizer) -> RecognizerEvaluation:
    """Evaluate `recognizer` on the held-out scores computed by its last fit. A loaded model has none."""
    held_out, (batch, labels) = recognizer.get_held_out_scores(), recognizer.get_examples()
    assert held_out
    tested_labels = [str(labels[i]) for i in held_out.indices]
    evaluation = _evaluate_scores(
        recognizer, held_out.scores, tested_labels, [batch.sources[i] for i in held_out.indices]
    )
    return replace(evaluation, untested_count=recognizer.n_examples_ - len(tested_labels))


def cross_validate(
    template: Recognizer, dataset: DecodedDataset, fold_count: int, progress: ProgressCallback
) -> RecognizerEvaluation:
    """Run grouped k-fold cross-validation, refitting every stage in each fold.

    Args:
        template: Supplies the parameters; it is not modified.
        dataset: The labeled images.
        fold_count: The number of folds.
        progress: Progress callback.

    Returns:
        The pooled predictions of all folds.

    Raises:
        InputError: No image has an example of its class in another fold.
    """
    labels, class_ids = dataset.labels, np.unique(np.array(dataset.labels, object), return_inverse=True)[1]
    progress(Progress("Finding near copies"))
    assignment = assign_folds(dataset.batch, class_ids, fold_count)
    predictions: list[Prediction] = []
    fold_ids = np.unique(assignment.fold_ids)
    for completed_count, fold_id in enumerate(fold_ids):
        progress(Progress("Cross-validating", completed_count, len(fold_ids)))
        train_set, test_set = (
            dataset.select_indices(np.flatnonzero(mask))
            for mask in (assignment.fold_ids != fold_id, assignment.fold_ids == fold_id)
        )
        if len(set(train_set.labels)) >= min(2, class_ids.max() + 1):
            predictions += evaluate_recognizer(
                Recognizer(**template.get_params()).add_crops(train_set.batch, train_set.labels), test_set
            ).known_predictions
    if not predictions:
        raise InputError(
            "cross-validation needs a class with two images that are not near duplicates; add some, or pass a test set"
        )
    return RecognizerEvaluation(predictions, [], len(fold_ids), len(labels) - len(predictions), assignment.leak_count)


def _evaluate_scores(
    recognizer: Recognizer, scores: Floats, labels: Sequence[str], paths: Sequence[str | None]
) -> RecognizerEvaluation:
    class_labels = [str(label) for label in recognizer.classes_.tolist()]
    predictions = [
        Prediction(label, class_labels[class_scores.argmax()], bool(class_scores.max() > threshold), path)
        for label, path, class_scores, threshold in zip(
            labels, paths, scores, recognizer.compute_thresholds(scores), strict=True
        )
    ]
    known_labels = set(class_labels)
    return RecognizerEvaluation(
        [prediction for prediction in predictions if prediction.label in known_labels],
        [prediction for prediction in predictions if prediction.label not in known_labels],
    )


def _compute_fraction(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None
