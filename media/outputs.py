"""Validation of output paths, so that no command overwrites an input or a user's image."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from ..utils.paths import StrPath
from .formats import is_image_candidate, is_image_file


def check_output_path(
    path: StrPath, *, overwrite: bool, inputs: Iterable[StrPath] = (), is_image: bool = False
) -> None:
    """Check, before any work is done, that writing a file destroys nothing.

    Args:
        path: The output file.
        overwrite: Whether an existing file may be replaced.
        inputs: Files that may never be replaced.
        is_image: Whether the output is an image. Nothing else may replace an image.

    Raises:
        InputError: The directory of `path` does not exist, or `path` exists and may not be replaced.
    """
    output_path = Path(path)
    if not output_path.parent.is_dir():
        raise InputError(f"cannot write {output_path}: the directory {output_path.parent} does not exist")
    if not output_path.exists():
        return
    if any(Path(input_path).exists() and output_path.samefile(input_path) for input_path in inputs):
        raise InputError(f"{output_path} is an input; choose another name for the output")
    if not output_path.is_file():
        raise InputError(f"{output_path} exists and is not a regular file; choose another name")
    real_path = os.path.realpath(output_path)
    if not is_image and is_image_candidate(os.path.basename(real_path)) and is_image_file(real_path):
        raise InputError(f"{output_path} is an image, and is never overwritten; choose another name")
    if not overwrite:
        raise InputError(f"{output_path} exists; choose another name, or ask to overwrite it (--force)")
