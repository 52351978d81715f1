"""The file format that recognizers and detectors share, and the parts that both store.

A model file is an uncompressed zip of a JSON header and numpy arrays, with checksums and no pickle. Every stored key is
a string literal or a pydantic alias, so that renaming a Python field cannot change the format.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Self, TypeVar

from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ..errors import ModelError
from ..features.choices import DEFAULT_MODELS, validate_features
from ..media.outputs import check_output_path
from ..utils.array_archive import ArrayArchiveReader, open_archive, require_valid, write_archive
from ..utils.files import write_atomically
from ..utils.paths import StrPath
from .descriptor import BLOCK_DIMENSIONS, DescriptorExtractor
from .patch_features import PATCH_SCALES, FilterBank
from .results import Label

RECOGNIZER, DETECTOR = "eigenlens recognizer", "eigenlens detector"
_FORMAT_DESCRIPTIONS = {
    RECOGNIZER: "a recognizer, for `recognize` and `Recognizer`; make a detector with `train --detect`",
    DETECTOR: "a detector, for `detect` and `Detector`",
}
_HEADER_MEMBER = "eigenlens.json"
_ZIP_NAME_OFFSET = 30  # of the first member's name in a zip file

Arrays = dict[str, NDArray[Any] | None]


class StoredFields(BaseModel):
    """A JSON object in a file. Each field's alias is its stored key; floats are finite."""

    model_config = ConfigDict(allow_inf_nan=False)


class ModelHeader(StoredFields):
    """The header fields of every model. `model` and `revision` name the pretrained model, if `features` need one."""

    version: int = Field(alias="version")
    features: Annotated[str, AfterValidator(partial(validate_features, model=None))] = Field(alias="features")
    model: str | None = Field(alias="model")
    revision: str | None = Field(alias="revision")
    labels: list[Any] = Field(alias="labels")
    block_weights: tuple[float, ...] = Field(alias="part_weights")

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        require_valid(all(isinstance(label, Label) for label in self.labels))
        require_valid(len(set(self.labels)) == len(self.labels) > 0)
        require_valid((self.model is not None) == (self.features in DEFAULT_MODELS))
        return self


HeaderType = TypeVar("HeaderType", bound=ModelHeader)


@dataclass(frozen=True)
class ModelFormat:
    """One kind of model file: its stored `name`, and the `version` that is written. Earlier versions are read too."""

    name: str
    version: int

    @contextmanager
    def open_for_writing(
        self,
        path: StrPath,
        fields: Mapping[str, object],
        extractor: DescriptorExtractor,
        arrays: Arrays,
        *,
        overwrite: bool,
    ) -> Iterator[BinaryIO]:
        """Write a model to a temporary file, which replaces `path` when the `with` block ends without an error.

        Args:
            path: The model's destination.
            fields: The header by stored key, apart from the format, the version and the extractor's block weights.
            extractor: Its filter banks and block weights are stored.
            arrays: The other arrays by stored key. None is left out.
            overwrite: Whether to replace a file that is not a model.

        Yields:
            The temporary file, complete and on disk.

        Raises:
            InputError: `path` may not be replaced, or its directory does not exist.
        """
        check_output_path(path, overwrite=overwrite or is_model_file(path))
        header = {"format": self.name, "version": self.version, **fields, "part_weights": extractor.block_weights}
        with write_atomically(path) as file:
            write_archive(
                file, {_HEADER_MEMBER: json.dumps(header).encode(), **arrays, **_pack_filter_banks(extractor)}
            )
            file.flush()
            os.fsync(file.fileno())
            yield file

    @contextmanager
    def open_for_reading(
        self, path: StrPath, header_type: type[HeaderType]
    ) -> Iterator[tuple[HeaderType, ArrayArchiveReader]]:
        """Open the model at `path`, and yield its header, validated as `header_type`, and its arrays.

        Raises:
            ModelError: The file is missing, damaged, newer or of another format, or the `with` block raised.
        """
        if (actual_format := read_model_format(path)) != self.name:
            raise ModelError(f"{path} is {_FORMAT_DESCRIPTIONS[actual_format]}")
        with _open_model(path) as (fields, archive):
            archive.check_version(fields["version"], self.version)
            yield header_type.model_validate(fields), archive


def is_model_file(path: StrPath) -> bool:
    """Return whether `path` is a file that starts with a model's signature, even if the rest is damaged."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        prefix = file.read(_ZIP_NAME_OFFSET + len(_HEADER_MEMBER))
    return prefix.startswith(b"PK") and prefix.endswith(_HEADER_MEMBER.encode())


def read_model_format(path: StrPath) -> str:
    """Return `RECOGNIZER` or `DETECTOR` for the file at `path`. Raises `ModelError` for any other file."""
    with _open_model(path) as (fields, _):
        require_valid(fields["format"] in _FORMAT_DESCRIPTIONS)
        return str(fields["format"])


def read_descriptor_extractor(
    features: str, block_weights: tuple[float, ...], archive: ArrayArchiveReader
) -> DescriptorExtractor:
    """Return the extractor that is stored in `archive`. Only `visual` `features` have filter banks.

    Raises:
        ValueError: `block_weights` or an array has the wrong shape.
    """
    require_valid(len(block_weights) == (len(BLOCK_DIMENSIONS) if features == "visual" else 0))
    filter_banks = tuple(
        FilterBank(
            eigenpatches=archive.read_array(f"eigenpatches{index}", scale.eigenpatch_count, scale.patch_side**2),
            codebook=archive.read_array(f"words{index}", scale.codebook_size, scale.eigenpatch_count),
            mean=archive.read_array(f"mean{index}", 2 * scale.codebook_size),
            axes=archive.read_array(f"axes{index}", scale.components_per_cell, 2 * scale.codebook_size),
        )
        for index, scale in enumerate(PATCH_SCALES if features == "visual" else ())
    )
    return DescriptorExtractor(features, filter_banks, block_weights)


def _pack_filter_banks(extractor: DescriptorExtractor) -> Arrays:
    arrays: Arrays = {}
    for index, filter_bank in enumerate(extractor.filter_banks):
        arrays |= {
            f"eigenpatches{index}": filter_bank.eigenpatches,
            f"words{index}": filter_bank.codebook,
            f"mean{index}": filter_bank.mean,
            f"axes{index}": filter_bank.axes,
        }
    return arrays


@contextmanager
def _open_model(path: StrPath) -> Iterator[tuple[dict[str, Any], ArrayArchiveReader]]:
    if not Path(path).is_file():
        raise ModelError(f"there is no model file {path}; make one with `eigenlens train`")
    if os.access(path, os.R_OK) and not is_model_file(path):
        raise ModelError(f"{path} is not an eigenlens model; make one with `eigenlens train`")
    damage_message = f"the model {path} is damaged; restore it from a copy, or train it again"
    with open_archive(path, ModelError, damage_message) as archive:
        yield json.loads(archive.read_bytes(_HEADER_MEMBER)), archive
