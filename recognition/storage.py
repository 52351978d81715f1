"""A recognizer's model file, which holds no training images and none of their names: see `examples_file`."""

import os
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from ..errors import InputError, ModelError
from ..media.outputs import check_output_path
from ..utils.array_archive import require_valid
from ..utils.paths import StrPath
from .calibration import Calibration, ThresholdCalibrator
from .crops import CROP_SIDE, AspectRatioRange
from .descriptor import BLOCK_DIMENSIONS
from .examples_file import PackedExamples, get_examples_path, read_examples, read_examples_digest, unpack_examples
from .model import LinearClassifier, RecognizerModel
from .model_file import RECOGNIZER, Arrays, ModelFormat, ModelHeader, read_descriptor_extractor
from .results import Label

# A model may have no examples to be trained from again, so the descriptor of each version must never change.
_FORMAT = ModelFormat(RECOGNIZER, version=3)


class _RecognizerHeader(ModelHeader):
    """The defaults are the values that version 1 implied. Versions 1 and 2 have the examples' fields as extras."""

    model_config = ConfigDict(extra="allow")

    false_accept_rate: float = Field(alias="false_accept_rate", ge=0, le=1)
    typical_class_score: float = Field(alias="typical_score")
    typical_pair_score: float = Field(alias="typical_pair")
    logit_scale: float = Field(alias="sharpness", gt=0)
    subject_counts: tuple[PositiveInt, PositiveInt] | None = Field(None, alias="subjects")
    min_threshold: float = Field(0.0, alias="floor")
    max_threshold: float | None = Field(None, alias="ceiling")
    has_background: bool = Field(False, alias="has_background")
    aspect_ratios: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = Field(None, alias="shapes")
    examples_digest: str | None = Field(None, alias="examples_digest")


@dataclass(frozen=True)
class UnavailableExamples:
    """A model's examples file was not loaded: the `digest` that the model expects of it, and the `reason`."""

    digest: str
    reason: str


@dataclass(frozen=True)
class SavedRecognizer:
    """The contents of a recognizer's files. `model` and `revision` name the pretrained model, if there is one."""

    recognizer_model: RecognizerModel
    labels: list[Label]
    false_accept_rate: float
    model: str | None
    revision: str | None
    unavailable_examples: UnavailableExamples | None = None


def write_recognizer(path: StrPath, saved: SavedRecognizer, *, overwrite: bool) -> None:
    """Write the model to `path` and any examples beside it. Both are on disk before either replaces an earlier file.

    A model that has no examples also replaces the earlier model's examples file, by deleting it.

    Args:
        path: The model's destination.
        saved: With `unavailable_examples`, the model still refers to its examples file, wherever that is.
        overwrite: Whether to replace a file that is not a model, or an examples file that is not this model's.

    Raises:
        InputError: One of the files may not be replaced, or the directory does not exist.
    """
    model, examples_path = saved.recognizer_model, get_examples_path(path)
    packed = PackedExamples.from_examples(model.examples) if model.examples else None
    examples = packed or saved.unavailable_examples
    digest = examples.digest if examples else None
    existing_digest = read_examples_digest(examples_path)
    if packed and existing_digest != digest:
        check_examples_output(path, overwrite=overwrite)
    is_superseded = not packed and existing_digest != digest and _owns_examples_file(path)
    fields, arrays = _pack_model(saved)
    with _FORMAT.open_for_writing(
        path, fields | {"examples_digest": digest}, model.extractor, arrays, overwrite=overwrite
    ) as file:
        if packed:
            packed.write_file(examples_path, mode_source=file.name)
    if is_superseded:
        examples_path.unlink()


def check_examples_output(model_path: StrPath, *, overwrite: bool) -> None:
    """Check that saving a model at `model_path` may write the examples file beside it.

    Raises:
        InputError: That file exists, is not the examples file of the model now at `model_path`, and `overwrite` is
            false; or it is an image or a directory.
    """
    examples_path = get_examples_path(model_path)
    if not os.path.lexists(examples_path) or _owns_examples_file(model_path):
        return
    if not overwrite:
        raise InputError(
            f"{examples_path} exists and is not the examples file of {model_path}; "
            "move it, choose another name, or ask to overwrite it (--force)"
        )
    check_output_path(examples_path, overwrite=True)


def read_recognizer(path: StrPath) -> SavedRecognizer:
    """Read and validate the recognizer at `path`, with its examples if their file is present and matches.

    Raises:
        ModelError: The file is missing, damaged, newer or not a recognizer; or it has `pixels` features, which
            classify by their examples, and those cannot be read.
    """
    with _FORMAT.open_for_reading(path, _RecognizerHeader) as (header, archive):
        class_count, classifier = len(header.labels), None
        dimension = {"visual": sum(BLOCK_DIMENSIONS), "pixels": CROP_SIDE * CROP_SIDE}.get(header.features)
        if header.features != "pixels":
            dimension = len(weights := archive.read_array("weights", dimension, class_count))
            classifier = LinearClassifier(
                weights, archive.read_array("background", dimension) if header.has_background else None
            )
        extra_fields = header.model_extra or {}
        examples = unpack_examples(extra_fields, archive, header, dimension) if extra_fields.get("sources") else None
        require_valid(classifier or examples or header.examples_digest)
        class_subject_count, pair_subject_count = header.subject_counts or (class_count, class_count)
        open_set_calibrator = ThresholdCalibrator(
            impostor_scores=archive.read_array("strangers", None),
            median_genuine_score=header.typical_class_score,
            subject_count=class_subject_count,
            floor=header.min_threshold,
            ceiling=header.max_threshold,
        )
        verification_calibrator = ThresholdCalibrator(
            archive.read_array("impostors", None), header.typical_pair_score, pair_subject_count
        )
        extractor = read_descriptor_extractor(header.features, header.block_weights, archive)
    unavailable_examples = None
    if header.examples_digest:
        try:
            examples = read_examples(get_examples_path(path), header.examples_digest, header, dimension)
        except ModelError as error:
            if classifier is None:
                raise ModelError(
                    f"{path} has `pixels` features, which classify by their examples, but {error}"
                ) from error
            unavailable_examples = UnavailableExamples(header.examples_digest, str(error))
    aspect_ratios = AspectRatioRange(*header.aspect_ratios) if header.aspect_ratios else None
    model = RecognizerModel(
        extractor,
        classifier,
        Calibration(open_set_calibrator, verification_calibrator, header.logit_scale),
        aspect_ratios,
        examples,
    )
    return SavedRecognizer(
        model, header.labels, header.false_accept_rate, header.model, header.revision, unavailable_examples
    )


def _pack_model(saved: SavedRecognizer) -> tuple[dict[str, object], Arrays]:
    model = saved.recognizer_model
    open_set_calibrator, verification_calibrator = model.calibration.open_set, model.calibration.verification
    classifier = model.classifier
    fields: dict[str, object] = {
        "features": model.extractor.features,
        "model": saved.model,
        "revision": saved.revision,
        "false_accept_rate": saved.false_accept_rate,
        "labels": saved.labels,
        "typical_score": open_set_calibrator.median_genuine_score,
        "typical_pair": verification_calibrator.median_genuine_score,
        "sharpness": model.calibration.logit_scale,
        "subjects": (open_set_calibrator.subject_count, verification_calibrator.subject_count),
        "floor": open_set_calibrator.floor,
        "ceiling": open_set_calibrator.ceiling,
        "has_background": classifier is not None and classifier.background_weights is not None,
        "shapes": model.aspect_ratio_range,
    }
    arrays: Arrays = {
        "strangers": open_set_calibrator.impostor_scores,
        "impostors": verification_calibrator.impostor_scores,
    }
    if classifier:
        arrays |= {"weights": classifier.weights, "background": classifier.background_weights}
    return fields, arrays


def _owns_examples_file(model_path: StrPath) -> bool:
    """Whether the file beside `model_path` is the examples file of the recognizer that is now at that path."""
    with suppress(ModelError), _FORMAT.open_for_reading(model_path, _RecognizerHeader) as (header, _):
        digest = header.examples_digest
        return digest is not None and digest == read_examples_digest(get_examples_path(model_path))
    return False
