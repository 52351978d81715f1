"""Loading a classification dataset, or a set of negative examples, from a path."""

import os
from pathlib import Path

from ...errors import InputError
from ...sources.local.crawler import iter_image_paths
from .classification import ClassificationDataset, get_natural_sort_key, load_directory_dataset
from .csv import load_csv_dataset


def load_classification_dataset(source: Path, encoding: str = "utf-8-sig") -> ClassificationDataset:
    """List the labeled images of `source`, without decoding them.

    Args:
        source: A directory with one subdirectory per class, or a CSV file.
        encoding: The text encoding of a CSV file.

    Raises:
        InputError: `source` is unreadable or has no labeled images.
    """
    source = Path(os.path.abspath(source))
    if source.is_dir():
        return load_directory_dataset(source, iter_image_paths(source))
    return load_csv_dataset(source, encoding)


def load_negative_dataset(directory: Path) -> ClassificationDataset:
    """List the images below `directory`, in natural order and with empty labels.

    Raises:
        InputError: `directory` is not a directory, or has no images.
    """
    dataset = ClassificationDataset()
    for path in sorted(iter_image_paths(directory), key=get_natural_sort_key) if directory.is_dir() else ():
        dataset.add_item(Path(path), "")
    if not dataset.items:
        raise InputError(f"{directory} is not a directory with images")
    return dataset
