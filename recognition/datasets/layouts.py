"""Locating each image's annotation in the common directory layouts of detection datasets."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath

from ...errors import InputError
from ...sources.local.crawler import iter_image_paths
from .annotations import ANNOTATION_DIRECTORY_NAMES, IMAGE_DIRECTORY_NAMES, ImageAnnotation, SkipCallback
from .classification import SPLIT_NAMES
from .coco import read_coco
from .csv import read_csv_annotations
from .cvat import read_cvat
from .image_lookup import locate_images
from .voc import read_voc
from .yolo import read_yolo
from .yolo_config import is_class_names_file

_READERS_BY_SUFFIX = {".json": read_coco, ".xml": read_cvat}


def read_annotation_file(
    file: Path, encoding: str, directory: Path, record_skip: SkipCallback
) -> dict[Path, ImageAnnotation]:
    """Read a COCO, CVAT or CSV file.

    Args:
        file: The annotation file.
        encoding: The text encoding of a CSV file.
        directory: Searched for the COCO and CVAT images that are not found relative to `file`.
        record_skip: Receives each unusable image and entry.

    Returns:
        The annotations by image path.

    Raises:
        InputError: The file is unreadable, ambiguous, or in another format.
    """
    if not (read_file := _READERS_BY_SUFFIX.get(file.suffix.lower())):
        return read_csv_annotations(file, encoding, record_skip)
    if (annotations := read_file(file, record_skip)) is None:
        raise InputError(f"{file} is not a COCO file or a CVAT file: it has no images and annotations")
    return locate_images(file, annotations, directory, record_skip)


def read_annotation_directory(directory: Path, encoding: str, record_skip: SkipCallback) -> dict[Path, ImageAnnotation]:
    """Read the VOC or YOLO file of each image or, if those have no boxes, the one COCO, CVAT or CSV file.

    Args:
        directory: The directory of one split.
        encoding: The text encoding of a CSV file.
        record_skip: Receives each unusable image and each orphan annotation.

    Returns:
        The annotations by image path. An image without a VOC or YOLO file is background.

    Raises:
        InputError: The directory holds several splits, or its annotations are ambiguous.
    """
    image_paths = _list_images(directory)
    files_by_image, orphans = _match_annotation_files(directory, image_paths)
    skips: list[tuple[Path, str]] = []
    annotations = _read_per_image_files(directory, files_by_image, lambda *skip: skips.append(skip))
    has_boxes = any(annotation.objects for annotation in annotations.values())
    if not has_boxes and (file := _find_dataset_file(directory, set(files_by_image.values()))):
        return read_annotation_file(file, encoding, directory, record_skip)  # any text files are captions
    for path, reason in [*skips, *((orphan, "no image has the same stem and directory") for orphan in orphans)]:
        record_skip(path, reason)
    unannotated_paths = [path for path in image_paths if path not in files_by_image]
    other_files = {}  # by image, a file that may have boxes for it
    if unannotated_paths and has_boxes:
        orphans_by_stem = {orphan.stem.casefold(): orphan for orphan in orphans}
        other_files = {path: orphans_by_stem.get(path.stem.casefold()) for path in unannotated_paths}
        with suppress(InputError):
            if file := _find_dataset_file(directory, set(files_by_image.values())):
                other_annotations = read_annotation_file(file, encoding, directory, _ignore_skip)
                other_files |= {path: file for path, annotation in other_annotations.items() if annotation.objects}
    for path in unannotated_paths:
        if other_file := other_files.get(path):
            record_skip(
                path,
                f"ambiguous: it has no VOC or YOLO file, but {other_file} may hold its boxes; "
                "give it a file with its stem and directory, which is empty for a background image",
            )
        else:
            annotations[path] = ImageAnnotation()
    return annotations


def _ignore_skip(_path: Path, _reason: str) -> None:
    pass


def _list_images(directory: Path) -> list[Path]:
    image_paths = [
        path
        for path in map(Path, iter_image_paths(directory))
        if not any(part.startswith("Segmentation") for part in path.relative_to(directory).parts[:-1])  # VOC masks
    ]
    splits = {
        part
        for path in image_paths
        for part in path.relative_to(directory).parts[:-1]
        if part.lower().rstrip("0123456789") in SPLIT_NAMES
    }
    if len(splits) > 1:
        raise InputError(f"{directory} is split into {' and '.join(sorted(splits))}; pass the directory of one split")
    return image_paths


def _match_annotation_files(directory: Path, image_paths: list[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Return the VOC or YOLO file of each image that has one, and the files that belong to no image."""
    all_files: set[Path] = set()
    matched_files: set[Path] = set()

    @cache
    def index_files(annotation_directory: Path) -> dict[str, Path]:
        files = _filter_annotation_files(annotation_directory.iterdir())
        files_by_stem = {file.stem: file for file in files}
        all_files.update(files_by_stem.values())
        return files_by_stem

    @cache
    def index_candidates(image_directory: Path) -> list[dict[str, Path]]:
        return list(map(index_files, _iter_annotation_directories(image_directory)))

    files_by_image = {}
    for path in image_paths:
        files = [
            index[key] for index in index_candidates(path.parent) for key in (path.name, path.stem) if key in index
        ]
        if files:  # a text file beside the image has the lowest precedence, since it may be a caption
            files_by_image[path] = min(
                files,
                key=lambda file: (is_text := file.suffix.lower() == ".txt", is_text and file.parent == path.parent),
            )
            matched_files.update(files)
    for parent, _, _ in os.walk(directory):
        if ANNOTATION_DIRECTORY_NAMES & {part.lower() for part in Path(parent).relative_to(directory).parts}:
            index_files(Path(parent))
    return files_by_image, sorted(all_files - matched_files)


def _read_per_image_files(
    directory: Path, files_by_image: dict[Path, Path], record_skip: SkipCallback
) -> dict[Path, ImageAnnotation]:
    images_by_file = defaultdict(list)
    for path, file in sorted(files_by_image.items()):
        images_by_file[file].append(path)
    annotations, yolo_files = {}, {}
    for file, paths in images_by_file.items():
        try:
            annotation = read_voc(file) if file.suffix.lower() == ".xml" else None
        except InputError as error:
            for path in paths:
                record_skip(path, str(error))
            continue
        stated_name = PureWindowsPath(annotation.image_name).name if annotation else None
        for path in paths:
            if len(paths) > 1 and path.name != stated_name:
                record_skip(path, f"ambiguous: {file} matches both {paths[0].name} and {paths[1].name}; rename one")
            elif annotation:
                annotations[path] = annotation
            else:
                yolo_files[path] = file
    return annotations | read_yolo(yolo_files, directory, record_skip)


def _find_dataset_file(directory: Path, per_image_files: set[Path]) -> Path | None:
    """Return the COCO or CVAT file of `directory`, or else its CSV file; raise `InputError` if there are several."""
    files = [
        file
        for annotation_directory in _iter_annotation_directories(directory)
        for file in sorted(annotation_directory.iterdir())
        if not file.name.startswith(".") and file not in per_image_files
    ]
    candidates = [
        file
        for file in files
        if (read_file := _READERS_BY_SUFFIX.get(file.suffix.lower())) and read_file(file, _ignore_skip) is not None
    ]
    candidates = candidates or [file for file in files if file.suffix.lower() == ".csv"]
    if len(candidates) > 1:
        raise InputError(
            f"both {candidates[0]} and {candidates[1]} may hold annotations; pass the file, not its directory"
        )
    return candidates[0] if candidates else None


def _iter_annotation_directories(directory: Path) -> Iterator[Path]:
    """Yield `directory`, its annotation subdirectories, and parallel ones (labels/train for images/train)."""
    yield directory
    yield from _list_annotation_subdirectories(directory)
    for image_root in (directory, *directory.parents):
        if image_root.name.lower() in IMAGE_DIRECTORY_NAMES:
            for annotation_root in _list_annotation_subdirectories(image_root.parent):
                if (parallel_directory := annotation_root / directory.relative_to(image_root)).is_dir():
                    yield parallel_directory


def _list_annotation_subdirectories(directory: Path) -> list[Path]:
    return [
        directory / name
        for name in sorted(os.listdir(directory))
        if name.lower() in ANNOTATION_DIRECTORY_NAMES and (directory / name).is_dir()
    ]


def _filter_annotation_files(files: Iterable[Path]) -> list[Path]:
    """Return the YOLO files among `files`, then the VOC files."""
    files = [file for file in sorted(files) if not file.name.startswith((".", "README"))]
    return [
        file
        for suffix in (".txt", ".xml")
        for file in files
        if file.suffix.lower() == suffix and not is_class_names_file(file)
    ]
