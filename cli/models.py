"""The options and the steps that `train`, `recognize`, `detect`, `evaluate` and `audit` share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from ..features.choices import FEATURES, validate_features
from ..results import Progress
from .options import CommandFunction, add_options, device_option, force_option, json_option
from .output import print_diagnostic, print_skipped
from .progress import show_progress

if TYPE_CHECKING:
    from ..recognition.datasets.classification import ClassificationDataset, DecodedDataset
    from ..recognition.datasets.detection import DetectionDataset
    from ..recognition.detection.detector import Detector
    from ..recognition.recognizer import Recognizer

false_accept_rate_option = click.option(
    "--false-accept-rate",
    type=click.FloatRange(0, 1),
    metavar="FRACTION",
    help="The fraction of images of unknown classes that may be accepted.  [default: the model's, or 0.02]",
)
_DATASET_OPTIONS = (
    click.option(
        "--features", type=click.Choice(list(FEATURES)), help="pixels is classical eigenfaces.  [default: visual]"
    ),
    click.option("--model", metavar="NAME", help="The pretrained model for neural features: a hub name or directory."),
    device_option,
    click.option("--encoding", default="utf-8-sig", help="A CSV file's encoding.  [default: UTF-8]"),
    force_option,
    json_option,
)


def add_dataset_options(function: CommandFunction) -> CommandFunction:
    """Return `function` with the options that every command which reads a labeled dataset has."""
    return add_options(function, _DATASET_OPTIONS)


def open_recognizer(
    model_path: Path | None,
    *,
    device: str,
    false_accept_rate: float | None = None,
    features: str | None = None,
    model: str | None = None,
) -> "Recognizer":
    """Return the recognizer that the options describe.

    Args:
        model_path: The model file to load, or None for a new, unfitted recognizer.
        device: The value of `--device`.
        false_accept_rate: The value of `--false-accept-rate`, if given.
        features: The value of `--features`, if given.
        model: The value of `--model`, if given.

    Raises:
        InputError: `features` and `model` contradict each other or the model file.
        ModelError: The model file cannot be loaded.
    """
    from ..recognition.recognizer import Recognizer

    if model_path is None:
        recognizer = Recognizer(validate_features(features, model) or "visual", model=model, device=device)
    else:
        _check_features_match(model_path, recognizer := Recognizer.load(model_path, device=device), features, model)
    return recognizer if false_accept_rate is None else recognizer.set_params(false_accept_rate=false_accept_rate)


def open_detector(
    model_path: Path | None,
    *,
    device: str,
    false_accept_rate: float | None = None,
    features: str | None = None,
    model: str | None = None,
) -> "Detector":
    """Return the detector at `model_path`, or a new one. `device`, `features` and `model` are as in `open_recognizer`.

    Raises:
        click.UsageError: `false_accept_rate` is given.
        InputError: `features` and `model` contradict each other or the model file.
        ModelError: The model file cannot be loaded.
    """
    from ..recognition.detection.detector import Detector

    if false_accept_rate is not None:
        raise click.UsageError("--false-accept-rate is for recognizers; a detector has --min-confidence")
    if model_path is None:
        return Detector(validate_features(features, model) or "visual", model=model, device=device)
    _check_features_match(model_path, detector := Detector.load(model_path, device=device), features, model)
    return detector


def open_classification_dataset(source: Path, encoding: str) -> "ClassificationDataset":
    """Return `load_classification_dataset` of `source` and `encoding`, and warn of nearly equal labels."""
    from ..recognition.datasets.loading import load_classification_dataset

    dataset = load_classification_dataset(source, encoding)
    _warn_of_similar_labels(dataset.labels)
    return dataset


def open_detection_dataset(source: Path, encoding: str) -> "DetectionDataset":
    """Return `load_detection_dataset` of `source` and `encoding`, and warn of nearly equal labels and skipped files."""
    from ..recognition.datasets.detection import load_detection_dataset

    with show_progress() as progress:
        dataset = load_detection_dataset(Path(os.path.abspath(source)), encoding, progress)
    _warn_of_similar_labels([box.label for boxes in dataset.objects for box in boxes])
    print_skipped(dataset.skipped)
    return dataset


def decode_dataset(
    recognizer: "Recognizer", dataset: "ClassificationDataset", *, is_test_set: bool = False
) -> "DecodedDataset":
    """Decode the images of `dataset` with a progress bar, and print the skipped files that were not printed before.

    Args:
        recognizer: Its features determine how images are decoded.
        dataset: The files to decode.
        is_test_set: Also make the test-time crops that the trained `recognizer` uses.

    Raises:
        InputError: No image can be read.
    """
    trained_model = recognizer.get_trained_model() if is_test_set else None
    aspect_ratio_range = trained_model.aspect_ratio_range if trained_model else None
    with show_progress() as progress:
        decoded = dataset.decode_images(recognizer.get_reader(), progress, aspect_ratio_range)
    print_skipped(dataset.skipped[dataset.reported_count :])
    dataset.reported_count = len(dataset.skipped)
    if not decoded.labels:
        raise InputError("none of the images can be read")
    return decoded


def fit_recognizer(
    recognizer: "Recognizer", dataset: "ClassificationDataset", negatives: "ClassificationDataset | None" = None
) -> "Recognizer":
    """Add `dataset` and `negatives` to the examples of `recognizer`, with progress bars, and return it retrained.

    Raises:
        InputError: The labels are invalid, or no image can be read.
        ModelError: `recognizer` was loaded without its examples.
    """
    recognizer.check_additions(dataset.labels)
    decoded = decode_dataset(recognizer, dataset)
    negative_crops = decode_dataset(recognizer, negatives).batch if negatives else None
    with show_progress() as progress:
        progress(Progress("Training"))
        return recognizer.add_crops(decoded.batch, decoded.labels, negative_crops)


def _check_features_match(
    model_path: Path, estimator: "Recognizer | Detector", features: str | None, model: str | None
) -> None:
    if features not in (None, estimator.features) or model not in (None, estimator.model):
        raise InputError(f"{model_path} uses {estimator.model or estimator.features}; train a new model to change it")


def _warn_of_similar_labels(labels: list[str]) -> None:
    from ..recognition.datasets.classification import find_similar_labels

    for spellings in find_similar_labels(labels):
        print_diagnostic(f"Warning: {' and '.join(map(repr, spellings))} count as different classes.")
