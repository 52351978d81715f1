"""Finding the image files that a COCO or CVAT file refers to."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from pathlib import Path, PurePosixPath

from ...sources.local.crawler import iter_image_paths
from .annotations import ANNOTATION_DIRECTORY_NAMES, IMAGE_DIRECTORY_NAMES, ImageAnnotation, SkipCallback, resolve_path
from .classification import SPLIT_NAMES

_Parts = tuple[str, ...]


class _MatchRank(IntEnum):
    MOVED = 0  # the name has other leading directories than the image's path
    NESTED = 1  # the image's path has further leading directories
    EXACT = 2


def locate_images(
    file: Path, annotations: Iterable[ImageAnnotation], directory: Path, record_skip: SkipCallback
) -> dict[Path, ImageAnnotation]:
    """Assign each annotation to the image that its `image_name` refers to.

    Args:
        file: The annotation file. Names are first resolved against its directory.
        annotations: The content of `file`.
        directory: The dataset directory, which is searched for the other names.
        record_skip: Receives each image that is missing, matches several files, or has conflicting annotations.

    Returns:
        The annotations by image path.
    """
    directory = directory.parent if directory.name.lower() in ANNOTATION_DIRECTORY_NAMES else directory
    get_index = cache(lambda: _ImageIndex(file, directory))

    def find_candidates(name: str) -> tuple[list[Path], _MatchRank]:
        path = Path(os.path.normpath(resolve_path(file, name)))
        return ([path], _MatchRank.EXACT) if os.path.isfile(path) else get_index().find_candidates(name)

    def record_missing(name: str) -> None:
        record_skip(resolve_path(file, name), f"no such image; {file.name} refers to it as {name}")

    matches = [(annotation, *find_candidates(annotation.image_name)) for annotation in annotations]
    matches_by_path = defaultdict(list)
    for annotation, candidates, rank in matches:
        if len(candidates) > 1:
            record_skip(
                resolve_path(file, annotation.image_name),
                f"ambiguous: {annotation.image_name} in {file.name} matches both {candidates[0]} and {candidates[1]}; "
                "move the annotation file into its image directory",
            )
        elif not candidates or (rank == _MatchRank.NESTED and candidates[0].parent in get_index().rejected_directories):
            record_missing(annotation.image_name)
        else:
            matches_by_path[candidates[0]].append((rank, annotation))
    annotations_by_path = {}
    for path, path_matches in matches_by_path.items():
        best_rank = max(rank for rank, _ in path_matches)
        best_matches = [annotation for rank, annotation in path_matches if rank == best_rank]
        for rank, annotation in path_matches:
            if rank < best_rank:
                record_missing(annotation.image_name)
        if conflict := next((annotation for annotation in best_matches if annotation != best_matches[0]), None):
            record_skip(
                path,
                f"ambiguous: {file.name} lists it as {best_matches[0].image_name} and again as {conflict.image_name}, "
                "with different boxes; merge the entries, or give each image a unique file name",
            )
        else:
            annotations_by_path[path] = best_matches[0]
    return annotations_by_path


class _ImageIndex:
    """The images below a directory by their trailing path components, without those of another split than a file's.

    Attributes:
        rejected_directories: Those with an image that matched a name, but not as its only best match. Their file
            names are not unique in the dataset, so they cannot stand in for a missing image.
    """

    def __init__(self, file: Path, directory: Path) -> None:
        self.rejected_directories: set[Path] = set()
        self._file_stem = file.stem
        self._paths_by_suffix: dict[_Parts, list[Path]] = defaultdict(list)
        self._paths_by_relative_path: dict[_Parts, list[Path]] = defaultdict(list)
        file_splits = _get_splits(re.findall("[a-z]+", file.stem.lower()))
        for path in sorted(map(Path, iter_image_paths(directory))):
            *parents, name = _split_path(path.relative_to(directory).as_posix())
            if file_splits and (splits := _get_splits(parents)) and not splits & file_splits:
                continue
            for file_name in {name, PurePosixPath(name).stem}:  # CVAT omits the extension of video frames
                for start in range(len(parents) + 1):
                    self._paths_by_suffix[(*parents[start:], file_name)].append(path)
            # These directories say nothing about which image this is.
            specific_parents = [
                part for part in parents if part.lower() not in IMAGE_DIRECTORY_NAMES and not _get_splits([part])
            ]
            self._paths_by_relative_path[(*specific_parents, name)].append(path)

    def find_candidates(self, name: str) -> tuple[list[Path], _MatchRank]:
        """Return the images that match `name` best, and how they match it."""
        parts = _split_path(name)
        if paths := self._paths_by_suffix.get(parts):
            exact_paths = [path for path in self._paths_by_relative_path.get(parts, []) if path in paths]
            best_paths = [path for path in exact_paths or paths if self._is_named_by_file(path.parent)]
            best_paths = best_paths or exact_paths or paths
            self.rejected_directories.update(path.parent for path in paths if best_paths != [path])
            return best_paths, _MatchRank.EXACT if exact_paths else _MatchRank.NESTED
        name_splits = _get_splits(parts[:-1])
        for start in range(len(parts)):
            if paths := [
                path
                for path in self._paths_by_relative_path.get(parts[start:], [])
                if not name_splits or _get_splits([path.parent.name]) <= name_splits
            ]:
                return paths, _MatchRank.MOVED
        return [], _MatchRank.MOVED

    def _is_named_by_file(self, directory: Path) -> bool:
        """Return whether the annotation file's name has that of `directory` as a word, as in instances_val2017."""
        return bool(re.search(rf"(?<![^\W_]){re.escape(directory.name)}(?![^\W_])", self._file_stem))


def _split_path(name: str) -> _Parts:
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).parts


def _get_splits(names: Iterable[str]) -> set[str]:
    """Return the split names among `names`, shortened so that val, valid and val2017 are equal."""
    return {name[:3].lower() for name in names if name.lower().rstrip("0123456789") in SPLIT_NAMES}
