"""Classification datasets, and the loader for a directory with one subdirectory per class."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...errors import ImageError, InputError
from ...media.boxes import Box
from ...results import Progress, ProgressCallback
from ...utils.arrays import Indices
from ..crops import AspectRatioRange, CropBatch, CropReader, ImageWithBox

SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


@dataclass(frozen=True)
class DecodedDataset:
    """A `batch` of decoded images, with the label and the file path of each."""

    batch: CropBatch
    labels: list[str]
    paths: Sequence[str | None]

    @classmethod
    def from_examples(cls, batch: CropBatch, labels: Sequence[object]) -> "DecodedDataset":
        """Build a dataset from a model's `batch` of examples and their `labels`, omitting negatives (label None)."""
        dataset = cls(batch, list(map(str, labels)), batch.sources)
        return dataset.select_indices(np.flatnonzero([label is not None for label in labels]))

    def select_indices(self, indices: Indices) -> "DecodedDataset":
        """Return a dataset of the images at `indices`, in that order."""
        return DecodedDataset(
            self.batch.select_indices(indices), [self.labels[i] for i in indices], [self.paths[i] for i in indices]
        )


@dataclass
class ClassificationDataset:
    """Labeled image files that have not been decoded yet.

    Attributes:
        items: (path, box or None) pairs.
        labels: The label of each item.
        skipped: The `path` and `reason` of each unusable file.
        reported_count: The number of `skipped` entries already shown to the user.
    """

    items: list[tuple[Path, Box | None]] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    reported_count: int = 0

    def add_item(self, path: Path, label: str, box: Box | None = None) -> None:
        """Append the image at `path`, or its `box`, with the NFC form of `label`."""
        self.items.append((path, box))
        self.labels.append(unicodedata.normalize("NFC", label))  # macOS file names are in NFD

    def record_skip(self, path: Path, reason: str) -> None:
        """Add `path` and `reason` to `skipped`."""
        self.skipped.append({"path": str(path), "reason": reason})

    def decode_images(
        self, reader: CropReader, progress: ProgressCallback, aspect_ratio_range: AspectRatioRange | None = None
    ) -> DecodedDataset:
        """Decode every item, and move those that fail from `items` to `skipped`.

        Args:
            reader: The decoder for the model's features.
            progress: Progress callback.
            aspect_ratio_range: If given, images outside this range also get test-time crops.

        Returns:
            The images that could be decoded.
        """
        failed_indices: set[int] = set()

        def record_error(index: int, error: ImageError) -> None:
            failed_indices.add(index)
            self.record_skip(self.items[index][0], str(error))

        def iter_with_progress() -> Iterable[ImageWithBox]:
            for index, item in enumerate(self.items):
                progress(Progress("Reading", index, len(self.items)))
                yield item

        batch = reader.read_batch(iter_with_progress(), record_error, aspect_ratio_range)
        decoded_indices = [index for index in range(len(self.items)) if index not in failed_indices]
        dataset = DecodedDataset(
            batch, [self.labels[i] for i in decoded_indices], [str(self.items[i][0]) for i in decoded_indices]
        )
        self.items, self.labels = [self.items[i] for i in decoded_indices], dataset.labels.copy()
        return dataset


def find_similar_labels(labels: Iterable[str]) -> list[list[str]]:
    """Return the groups of `labels` that differ only in case or whitespace."""
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        spellings["".join(label.casefold().split())].append(label)
    return [variants for variants in spellings.values() if len(variants) > 1]


def load_directory_dataset(directory: Path, files: Iterable[str]) -> ClassificationDataset:
    """Label each image by its top-level subdirectory.

    Args:
        directory: The absolute dataset directory.
        files: The paths of the images below it, at any depth.

    Returns:
        The dataset, in natural order. Files directly in `directory` are skipped.

    Raises:
        InputError: No image is in a subdirectory, or the subdirectories are splits such as train and test.
    """
    dataset = ClassificationDataset()
    for path in map(Path, sorted(files, key=get_natural_sort_key)):
        label, *remaining_parts = path.relative_to(directory).parts
        if remaining_parts:
            dataset.add_item(path, label)
        else:
            dataset.record_skip(path, "not in a class subdirectory, so it has no label")
    if not dataset.items:
        raise InputError(f"{directory} has no subdirectories with images; use one subdirectory per class")
    is_nested = all(len(path.relative_to(directory).parts) > 2 for path, _ in dataset.items)
    if is_nested and {label.lower() for label in dataset.labels} <= SPLIT_NAMES:
        names = " and ".join(sorted(set(dataset.labels)))
        raise InputError(f"{directory} is split into {names}; pass the directory of one split")
    return dataset


def get_natural_sort_key(path: str) -> list[str]:
    """Return a sort key for `path` that orders frame2 before frame10, so consecutive frames stay adjacent."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path).split(os.sep)
