"""A detector's model file, which holds no training images and none of their names."""

from typing import NamedTuple

from pydantic import Field

from ...utils.array_archive import require_valid
from ...utils.paths import StrPath
from ..model_file import DETECTOR, Arrays, ModelFormat, ModelHeader, read_descriptor_extractor
from ..results import Label
from .model import DetectorModel
from .network import PARAMETER_SHAPES, ProposalNetwork
from .proposer import RegionProposer

_FORMAT = ModelFormat(DETECTOR, version=1)  # the version covers the channels, the network's shape and the descriptor


class _DetectorHeader(ModelHeader):
    objectness_threshold: float = Field(alias="likely")
    proposal_limit: int = Field(alias="crowd")
    background_score: float = Field(alias="nobody")
    logit_scale: float = Field(alias="sharpness", gt=0)
    min_confidence: float = Field(alias="min_confidence", ge=0, le=1)
    min_size: float = Field(alias="min_size", gt=0)


class SavedDetector(NamedTuple):
    """The contents of a detector's file. `model` and `revision` name the pretrained model, if there is one."""

    detector_model: DetectorModel
    labels: list[Label]
    features: str
    model: str | None
    revision: str | None
    min_confidence: float
    min_size: float


def write_detector(path: StrPath, saved: SavedDetector, *, overwrite: bool) -> None:
    """Write `saved` to `path` atomically.

    Raises:
        InputError: `path` is a file other than a model and `overwrite` is false, or its directory does not exist.
    """
    model, network = saved.detector_model, saved.detector_model.proposer.network
    fields = {
        "labels": saved.labels,
        "features": saved.features,
        "model": saved.model,
        "revision": saved.revision,
        "min_confidence": saved.min_confidence,
        "min_size": saved.min_size,
        "likely": model.objectness_threshold,
        "crowd": model.proposal_limit,
        "nobody": model.background_score,
        "sharpness": model.logit_scale,
    }
    arrays: Arrays = {
        "weights": model.class_weights,
        "moves": model.box_regression_weights,
        "first": network.first_weights,
        "first_bias": network.first_bias,
        "second": network.second_weights,
        "second_bias": network.second_bias,
        "last": network.output_weights,
        "last_bias": network.output_bias,
    }
    with _FORMAT.open_for_writing(path, fields, model.extractor, arrays, overwrite=overwrite):
        pass  # a detector has no second file


def read_detector(path: StrPath) -> SavedDetector:
    """Read and validate the detector at `path`.

    Raises:
        ModelError: The file is missing, damaged, newer or not a detector.
    """
    with _FORMAT.open_for_reading(path, _DetectorHeader) as (header, archive):
        extractor = read_descriptor_extractor("visual", header.block_weights, archive)
        weights = archive.read_array("weights", None if header.model else extractor.dimension, len(header.labels))
        require_valid(len(weights) >= extractor.dimension)
        network = ProposalNetwork(
            first_weights=archive.read_array("first", *PARAMETER_SHAPES[0]),
            first_bias=archive.read_array("first_bias", *PARAMETER_SHAPES[1]),
            second_weights=archive.read_array("second", *PARAMETER_SHAPES[2]),
            second_bias=archive.read_array("second_bias", *PARAMETER_SHAPES[3]),
            output_weights=archive.read_array("last", *PARAMETER_SHAPES[4]),
            output_bias=archive.read_array("last_bias", *PARAMETER_SHAPES[5]),
        )
        model = DetectorModel(
            proposer=RegionProposer(network),
            objectness_threshold=header.objectness_threshold,
            proposal_limit=header.proposal_limit,
            extractor=extractor,
            class_weights=weights,
            box_regression_weights=archive.read_array("moves", len(weights), 4),
            background_score=header.background_score,
            logit_scale=header.logit_scale,
        )
    return SavedDetector(
        model, header.labels, header.features, header.model, header.revision, header.min_confidence, header.min_size
    )
