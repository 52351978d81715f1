"""A recognizer's examples file, `MODEL.examples`: the data that reveals training images, kept out of the model file.

It holds the thumbnails, file names and per-image vectors, and the PCA basis that would turn those vectors back into
descriptors or pixels. Both files store a digest of this content, so a stale or foreign examples file is detected.
"""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field

from ..errors import ModelError
from ..pca.basis import Basis
from ..utils.array_archive import ArrayArchiveReader, open_archive, require_valid, write_archive
from ..utils.files import write_atomically
from ..utils.paths import StrPath
from .crops import CROP_SIDE, CropBatch
from .embedding import PcaProjection
from .model import NEGATIVE_CLASS_ID, TrainingExamples
from .model_file import Arrays, ModelHeader, StoredFields

_VERSION = 1
_HEADER_MEMBER = "examples.json"  # not a model's, so that this file is never loaded or replaced as one


class _ExamplesHeader(StoredFields):
    sources: list[Any] = Field(alias="sources")  # not list[str], which rejects the surrogates of non-UTF-8 names
    total_variance: float = Field(alias="total_variance", ge=0)
    sample_count: int = Field(alias="samples")


@dataclass(frozen=True)
class PackedExamples:
    """Examples as they are stored: header `fields` and `arrays` by stored key, and the SHA-256 `digest` of both."""

    fields: dict[str, object]
    arrays: Arrays
    digest: str

    @classmethod
    def from_examples(cls, examples: TrainingExamples) -> Self:
        """Pack `examples`. Equal examples get equal digests."""
        images, basis = examples.batch, examples.projection.basis
        fields = {"sources": images.sources, "total_variance": basis.total_variance, "samples": basis.sample_count}
        arrays: Arrays = {
            "classes": examples.class_ids.astype(np.int32),
            "sizes": np.array([crop.shape[:2] for crop in images.crops], np.int32),
            "pixels": np.concatenate([crop.ravel() for crop in images.crops]),
            "aspects": images.aspect_ratios,
            "embeddings": images.embeddings,
            "mean": basis.mean,
            "axes": basis.axes,
            "variances": basis.variances,
            "vectors": examples.embeddings,
        }
        digest = hashlib.sha256(json.dumps(fields).encode())
        for array in arrays.values():
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return cls(fields, arrays, digest.hexdigest())

    def write_file(self, path: Path, *, mode_source: StrPath) -> None:
        """Replace `path` atomically. A new file gets the permissions of `mode_source`, to keep it as private."""
        header = json.dumps({"version": _VERSION, "digest": self.digest, **self.fields}).encode()
        with write_atomically(path) as file:
            if not path.exists():
                with suppress(PermissionError):  # a file system without modes
                    shutil.copymode(mode_source, file.name)
            write_archive(file, {_HEADER_MEMBER: header, **self.arrays})


def get_examples_path(model_path: StrPath) -> Path:
    """Return the path of the examples file of `model_path`. For a symbolic link, it is beside the link's target."""
    return Path(f"{os.path.realpath(model_path)}.examples")


def read_examples_digest(path: Path) -> str | None:
    """Return the digest that the examples file `path` stores, or None if it is missing or no readable examples file."""
    with suppress(ModelError):
        if path.is_file():
            with open_archive(path, ModelError, "") as archive:
                return str(json.loads(archive.read_bytes(_HEADER_MEMBER))["digest"])
    return None


def read_examples(
    path: Path, expected_digest: str, model_header: ModelHeader, dimension: int | None
) -> TrainingExamples:
    """Read and validate an examples file.

    Args:
        path: The examples file.
        expected_digest: The digest that the model file stores.
        model_header: The model's header, which the examples must be consistent with.
        dimension: The length of the model's descriptors.

    Raises:
        ModelError: The file is missing, unreadable, damaged or newer, or belongs to another model.
    """
    if not os.path.isfile(path):
        raise ModelError(f"the examples file {path} is missing")
    with open_archive(path, ModelError, f"the examples file {path} is damaged") as archive:
        fields = json.loads(archive.read_bytes(_HEADER_MEMBER))
        archive.check_version(fields["version"], _VERSION)
        if fields["digest"] == expected_digest:
            return unpack_examples(fields, archive, model_header, dimension)
    raise ModelError(f"the examples file {path} belongs to another model, or to an earlier training of this one")


def unpack_examples(
    fields: dict[str, Any], archive: ArrayArchiveReader, model_header: ModelHeader, dimension: int | None
) -> TrainingExamples:
    """Return the examples in `archive`: an examples file, or a model file of version 1 or 2, which held them itself.

    Args:
        fields: The archive's header, by stored key.
        archive: The arrays.
        model_header: The model's header, which the examples must be consistent with.
        dimension: The length of the model's descriptors.

    Raises:
        ValueError: A field or an array has the wrong type, shape or range.
    """
    header = _ExamplesHeader.model_validate(fields)
    example_count = len(header.sources)
    require_valid(all(isinstance(source, str | None) for source in header.sources))
    class_ids = archive.read_array("classes", example_count, dtype=np.int32).astype(np.intp)
    require_valid(np.array_equal(np.setdiff1d(class_ids, NEGATIVE_CLASS_ID), np.arange(len(model_header.labels))))
    sizes = archive.read_array("sizes", example_count, 2, dtype=np.int32)
    require_valid(sizes.min() >= 1 and sizes.max() <= CROP_SIDE)
    end_offsets = np.cumsum(sizes.prod(axis=1) * 3)
    flat_crops = np.split(archive.read_array("pixels", int(end_offsets[-1]), dtype=np.uint8), end_offsets[:-1])
    images = CropBatch(
        crops=[crop.reshape(*size, 3) for crop, size in zip(flat_crops, sizes, strict=True)],
        sources=header.sources,
        aspect_ratios=archive.read_array("aspects", example_count)
        if model_header.version > 1
        else np.zeros(example_count, np.float32),
        embeddings=archive.read_array("embeddings", example_count, dimension) if model_header.model else None,
    )
    axes = archive.read_array("axes", None, dimension)
    mean, variances = archive.read_array("mean", dimension), archive.read_array("variances", len(axes))
    basis = Basis(mean, axes, variances, header.total_variance, header.sample_count)
    projection = PcaProjection(basis, is_eigenfaces=model_header.features == "pixels")
    return TrainingExamples(images, class_ids, projection, archive.read_array("vectors", example_count, len(axes)))
