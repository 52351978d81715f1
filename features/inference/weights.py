"""Locates a model's files, in a directory or on the Hugging Face hub, and determines their revision."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import ModelError
from ...results import ProgressCallback, ignore_progress
from ..choices import DEFAULT_MODELS
from .hub import download_file, is_cached

CONFIG_FILE = "config.json"
PREPROCESSOR_FILE, PROCESSOR_FILE = "preprocessor_config.json", "processor_config.json"
WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
# Release 0.1.0 ignored `PROCESSOR_FILE` and projection heads. A revision gets this suffix if either is used, so that
# a library whose stored revision lacks it keeps computing compatible embeddings.
_FULL_CONFIG_SUFFIX = "+2"


@dataclass(frozen=True)
class ModelWeights:
    """The local files of one revision of a model.

    Attributes:
        model: A hub name, or an absolute directory path.
        revision: The hub's commit, or a digest of the directory's files.
        directory: Where the files are.
        config: The parsed `config.json`.
        tensor_files: The safetensors files.
        preprocessor_file: The file with the preprocessing settings, if any.
        projection_class_name: The transformers class that applies the model's projection head, if it needs one.
    """

    model: str
    revision: str
    directory: Path
    config: dict[str, Any]
    tensor_files: list[Path]
    preprocessor_file: Path | None
    projection_class_name: str | None


def find_weights(
    model: str,
    revision: str | None = None,
    *,
    progress: ProgressCallback = ignore_progress,
    extra_files: Sequence[str] = (),
) -> ModelWeights:
    """Locate a model's configs and safetensors, and download those not cached. Code and pickles are never downloaded.

    Args:
        model: A directory or a hub name.
        revision: The required revision. None is the cached one, else the newest.
        progress: Receives the download's progress.
        extra_files: Names of further files to download, if the model has them.

    Raises:
        ModelError: The model cannot be found or downloaded, is incomplete or damaged, or has another revision.
    """
    directory, expected_revision = Path(model).expanduser(), revision and revision.removesuffix(_FULL_CONFIG_SUFFIX)
    find_file: Callable[[str], Path | None]
    if is_directory := bool(model) and directory.is_dir():
        model, find_file = str(directory := directory.resolve()), partial(_find_in_directory, directory)
    elif _HUB_NAME.fullmatch(model):
        directory = _require_file(model, partial(download_file, model, expected_revision, progress), CONFIG_FILE).parent
        find_file = partial(download_file, model, directory.name, progress)
    else:
        raise ModelError(f"{model} is not a directory, nor a hub name such as facebook/dinov2-small")
    config_files = [_require_file(model, find_file, CONFIG_FILE), *filter(None, [find_file(PREPROCESSOR_FILE)])]
    use_full_config = revision is None or revision.endswith(_FULL_CONFIG_SUFFIX)
    processor_file = find_file(PROCESSOR_FILE) if use_full_config and len(config_files) == 1 else None
    for name in extra_files:
        find_file(name)
    is_sharded = not is_directory and is_cached(model, directory.name, _SHARD_INDEX_FILE)  # if so, no request is needed
    tensor_files = _find_tensor_files(model, find_file, is_sharded)
    actual_revision = _compute_digest([*config_files, *tensor_files]) if is_directory else directory.name
    if (
        expected_revision
        and expected_revision != actual_revision
        and (is_directory or re.fullmatch("[0-9a-f]{40}", expected_revision))
    ):
        raise ModelError(
            f"the model {model} has changed: its revision is {actual_revision}, not {expected_revision}. "
            "Embeddings of two revisions cannot be compared, so restore the earlier files, "
            "or embed again with index --model"
        )
    config = _read_config(config_files[0])
    class_names = config.get("architectures") or ()
    projection_class_name = next(
        (name for name in class_names if use_full_config and str(name).endswith("VisionModelWithProjection")), None
    )
    actual_revision += _FULL_CONFIG_SUFFIX if processor_file or projection_class_name else ""
    return ModelWeights(
        model,
        actual_revision,
        directory,
        config,
        tensor_files,
        processor_file or next(iter(config_files[1:]), None),
        projection_class_name,
    )


def find_cached_features() -> str | None:
    """Return the name of the first feature set whose default model is fully cached, or None."""
    cached_features = (
        name
        for name, model in DEFAULT_MODELS.items()
        if all(is_cached(model, None, file) for file in (CONFIG_FILE, PREPROCESSOR_FILE, WEIGHTS_FILE))
    )
    return next(cached_features, None)


def _find_in_directory(directory: Path, name: str) -> Path | None:
    return directory / name if (directory / name).is_file() else None


def _require_file(model: str, find_file: Callable[[str], Path | None], name: str) -> Path:
    if path := find_file(name):
        return path
    raise ModelError(
        f"{model} has no {name}; a model needs {CONFIG_FILE} and safetensors weights, "
        "as transformers' save_pretrained writes them"
    )


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is damaged: {error}") from error


def _compute_digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def _find_tensor_files(model: str, find_file: Callable[[str], Path | None], is_sharded: bool) -> list[Path]:
    shard_index = None if not is_sharded and find_file(WEIGHTS_FILE) else find_file(_SHARD_INDEX_FILE)
    if shard_index is None:
        return [_require_file(model, find_file, WEIGHTS_FILE)]
    try:
        shards = sorted(set(json.loads(shard_index.read_bytes())["weight_map"].values()))
        if not all(re.fullmatch(r"[\w.-]+\.safetensors", shard) for shard in shards):
            raise ValueError("it lists files other than safetensors in its directory")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{shard_index} is damaged: {error}") from error
    return [_require_file(model, find_file, shard) for shard in shards]
