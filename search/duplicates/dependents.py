"""Files that would break if an image were moved: sidecars, dataset labels, symbolic links and documents."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath

from ...media.formats import IMAGE_SUFFIXES, get_suffix
from .references import normalize_path
from .referrer_scan import ReferrerScanner, get_shared_scanner

_TAKEOUT_SUFFIX = re.compile(r"\.s[a-z-]*(?=(\(\d+\))?$)")  # ".supplemental-metadata", truncated anywhere
_TAKEOUT_NAME_LENGTH = 46  # Google Takeout truncates the names of its sidecars to this length.
_LABEL_DIRECTORY_NAME = re.compile(r"labels?|annotations?|masks?|segmentation(class|object)", re.I)
_IMAGE_DIRECTORY_NAME = re.compile(r"(jpeg)?images?|imgs?", re.I)


class DependentIndex:
    """Finds what depends on the paths of some images. The trees are scanned once, on first use.

    Args:
        roots: The directory trees to search for symbolic links and documents.
        paths: The images that `find_dependent` will be asked about.
        use_cache: Reuse this process's earlier reads of directories and documents whose timestamps are unchanged.
    """

    def __init__(self, roots: Iterable[str], paths: Iterable[str], *, use_cache: bool = False) -> None:
        self._scanner = (get_shared_scanner if use_cache else ReferrerScanner)(tuple(roots))
        self._paths = list(paths)
        self._sidecars: dict[str, dict[str, str]] = {}
        self._dataset_directories: dict[tuple[str, re.Pattern[str]], list[str]] = {}
        self._names_by_stem: dict[str, dict[str, str]] = {}

    def find_dependent(self, path: str) -> str | None:
        """Find a file that needs an image to stay where it is.

        Args:
            path: One of `paths`.

        Returns:
            A clause that names that file, such as "a.xmp belongs to it", or None if there is none.

        Raises:
            OSError: The directory of `path` cannot be listed.
        """
        if sidecar_name := self._find_sidecar(path):
            return f"{sidecar_name} belongs to it"
        return self._find_dataset_partner(path) or self._referrers.get(normalize_path(os.path.realpath(path)))

    def _find_sidecar(self, path: str) -> str | None:
        """Return the name of a file that is named after `path` and is no image, such as a Live Photo's video."""
        directory, name = os.path.split(path)
        if directory not in self._sidecars:
            self._sidecars[directory] = _index_sidecars(os.listdir(directory))
        name = name.casefold()
        stem = _get_stem(name)
        numbered = re.sub(r"(\(\d+\))(\.\w+)$", r"\2\1", name)  # Takeout's a(1).jpg has a.jpg(1).json.
        owners = name, stem, numbered, name[:_TAKEOUT_NAME_LENGTH], stem.removesuffix("-edited") + name[len(stem) :]
        return next(filter(None, map(self._sidecars[directory].get, owners)), None)

    def _find_dataset_partner(self, path: str) -> str | None:
        """Look in parallel trees: `labels/train/a.txt` for `images/train/a.jpg`, and the image for a mask."""
        directory, name = os.path.split(path)
        for ancestor in PurePath(path).parents:
            is_label = _LABEL_DIRECTORY_NAME.fullmatch(ancestor.name)
            pattern = _IMAGE_DIRECTORY_NAME if is_label else _LABEL_DIRECTORY_NAME
            for sibling in self._list_matching_entries(str(ancestor.parent), pattern):
                parallel = os.path.normpath(os.path.join(sibling, os.path.relpath(directory, ancestor)))
                names = self._index_stems(parallel)
                if partner := names.get(_get_stem(name)) or names.get(name.casefold()):
                    partner_path = os.path.join(parallel, partner)
                    return f"it is the label of {partner_path}" if is_label else f"{partner_path} is its label"
        return None

    def _list_matching_entries(self, directory: str, pattern: re.Pattern[str]) -> list[str]:
        if (key := (directory, pattern)) not in self._dataset_directories:
            entries = (entry.path for entry in _scan_directory(directory) if pattern.fullmatch(entry.name))
            self._dataset_directories[key] = sorted(entries)
        return self._dataset_directories[key]

    def _index_stems(self, directory: str) -> dict[str, str]:
        if directory not in self._names_by_stem:
            self._names_by_stem[directory] = {_get_stem(entry.name): entry.name for entry in _scan_directory(directory)}
        return self._names_by_stem[directory]

    @cached_property
    def _referrers(self) -> dict[str, str]:
        """The result of `find_dependent` by normalized real path, for the images that a link or document names."""
        return self._scanner.find_referrers(set(map(os.path.realpath, self._paths)))


def _scan_directory(directory: str) -> Iterator[os.DirEntry[str]]:
    """Yield the entries of `directory`, or none if it is absent or unreadable."""
    with suppress(OSError), os.scandir(directory) as entries:
        yield from entries


def _get_stem(name: str) -> str:
    return (name.rpartition(".")[0] or name).casefold()


def _index_sidecars(names: Iterable[str]) -> dict[str, str]:
    """Return the `names` that are not those of images, by the name or stem of the image that each would describe."""
    sidecars = {}
    for name in names:
        if (suffix := get_suffix(name)) and suffix not in IMAGE_SUFFIXES:
            owner = _get_stem(name)
            sidecars[_TAKEOUT_SUFFIX.sub("", owner) if suffix == "json" else owner] = name
    return sidecars
