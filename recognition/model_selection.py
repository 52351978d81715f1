"""Selection of a recognizer's features by held-out accuracy, and the held-out summary that `train` reports."""

from collections.abc import Callable
from typing import Any

from ..features.inference.weights import find_cached_features
from .evaluation import POOR_ACCURACY, evaluate_held_out
from .recognizer import Recognizer

_MIN_ACCURACY_GAIN = 0.03  # pretrained features are slower, so they must be better by this margin


def train_with_fallback(
    recognizer: Recognizer, fit: Callable[[Recognizer], Recognizer], on_fallback: Callable[[float, str], None]
) -> Recognizer:
    """Train `recognizer` and, if its held-out accuracy is poor, also try an installed pretrained model.

    Nothing is downloaded.

    Args:
        recognizer: An unfitted recognizer.
        fit: Trains a recognizer on the dataset and returns it.
        on_fallback: Called with the first accuracy and the other features' name, before those are tried.

    Returns:
        The recognizer with pretrained features if it is clearly more accurate, otherwise `recognizer`.
    """
    accuracy = evaluate_held_out(fit(recognizer)).accuracy
    if accuracy is None or accuracy >= POOR_ACCURACY or not (features := find_cached_features()):
        return recognizer
    on_fallback(accuracy, features)
    fallback = fit(Recognizer(**recognizer.get_params()).set_params(features=features))
    return fallback if (evaluate_held_out(fallback).accuracy or 0) > accuracy + _MIN_ACCURACY_GAIN else recognizer


def summarize_held_out(recognizer: Recognizer) -> dict[str, Any] | None:
    """Summarize the held-out scores of the last fit of `recognizer`.

    Returns:
        The `held_out` object of `eigenlens train --json`, or None for a loaded or zero-shot model.
    """
    if recognizer.get_held_out_scores() is None or (model := recognizer.get_trained_model()) is None:
        return None
    report = evaluate_held_out(recognizer).to_dict()
    weak_classes = [class_report for class_report in report["classes"] if class_report["recall"] < POOR_ACCURACY]
    return {key: report[key] for key in ("images", "accuracy", "named", "untested")} | {
        "weak": sorted(weak_classes, key=lambda class_report: class_report["recall"]),
        "poor": report["accuracy"] is not None and report["accuracy"] < POOR_ACCURACY,
        "strangers_accepted": float((model.calibration.open_set.impostor_scores > recognizer.threshold_).mean()),
    }
