"""Finding a YOLO dataset's class names and row format, in Ultralytics YAML files and Darknet class lists."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import yaml

from ...errors import InputError
from .annotations import ANNOTATION_DIRECTORY_NAMES, normalize_label

_CLASS_FILE_PATTERNS = ("classes.txt", "*.names", "labels.txt", "_darknet.labels", "*.yaml", "*.yml")
_NUMBERED_LINE = re.compile(r"(\d{1,9})(?: ?[:=,;] ?|\.? )(.+)")


class YoloConfig(NamedTuple):
    """The content of a class file.

    Attributes:
        file: Its path, or None if the dataset has no class file.
        class_names: Labels by class id, or None to use the ids as labels.
        keypoint_value_count: The number of keypoint values in a row, from `kpt_shape`; 0 if that is absent.
        has_polygons: `task` is segment or obb.
        image_directories: The directories that its train, val and test entries refer to.
        is_downloadable: It has a `download` entry, as the files of Ultralytics' own datasets do.
    """

    file: Path | None = None
    class_names: dict[int, str] | None = None
    keypoint_value_count: int = 0
    has_polygons: bool = False
    image_directories: tuple[Path, ...] = ()
    is_downloadable: bool = False


class YoloConfigFinder:
    """Selects the class file for each directory of the dataset at `source`, reading each file once."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._configs_by_directory: dict[Path, list[YoloConfig]] = {}

    def find_config(self, annotation_directory: Path, image_directory: Path) -> YoloConfig:
        """Return the nearest class file at or above `annotation_directory`.

        Among several, a YAML file that refers to `image_directory`, or a list that a Darknet .data file refers to,
        overrides those with another number of classes.

        Raises:
            InputError: A class file is malformed, or the remaining files disagree.
        """
        ancestors = [annotation_directory, *annotation_directory.parents]
        root_depths = [
            depth
            for depth, ancestor in enumerate(ancestors)
            if ancestor == self._source or ancestor.name.lower() in ANNOTATION_DIRECTORY_NAMES
        ]
        configs: list[YoloConfig] = []
        for directory in ancestors[: max([2, *root_depths]) + 2]:
            configs += self._read_directory(directory)
            if any(not config.is_downloadable for config in configs):
                break
        if not configs:
            return YoloConfig()
        darknet_names = _read_darknet_references(directory)
        declared_configs = [
            config
            for config in configs
            if (config.file and config.file.name in darknet_names)
            or any(map(image_directory.is_relative_to, config.image_directories))
        ]
        if class_counts := {len(config.class_names or ()) for config in declared_configs}:
            configs = [config for config in configs if len(config.class_names or ()) in class_counts]
        else:
            configs = [config for config in configs if not config.is_downloadable] or configs
        if conflict := next((config for config in configs if config.class_names != configs[0].class_names), None):
            raise InputError(
                f"the class names are ambiguous: {configs[0].file} and {conflict.file} differ; "
                "move the file that does not describe this dataset out of its directory"
            )
        return max(configs, key=lambda config: (config.keypoint_value_count, config.has_polygons))

    def _read_directory(self, directory: Path) -> list[YoloConfig]:
        if directory not in self._configs_by_directory:
            configs = [
                _read_yaml(file) if file.suffix in (".yaml", ".yml") else YoloConfig(file, _read_class_list(file))
                for pattern in _CLASS_FILE_PATTERNS
                for file in sorted(directory.glob(pattern))
                if not file.name.startswith(".")
            ]
            self._configs_by_directory[directory] = [config for config in configs if config.class_names]
        return self._configs_by_directory[directory]


def is_class_names_file(file: Path) -> bool:
    """Return whether `file` has the name of a class list, such as classes.txt."""
    return any(file.match(pattern) for pattern in _CLASS_FILE_PATTERNS)


def read_utf8(file: Path) -> str:
    """Return the text of `file`, without a byte order mark.

    Raises:
        InputError: The file is unreadable, or is not UTF-8.
    """
    try:
        return file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{file} cannot be read as UTF-8 text: {error}") from error


def _read_class_list(file: Path) -> dict[int, str]:
    """Parse one label per line. All lines may start with their class id, as in "0 cat" or "0: cat"."""
    lines = list(map(normalize_label, read_utf8(file).strip().splitlines()))
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    if matches and len(matches) == sum(map(bool, lines)):
        class_names = {int(match[1]): match[2] for match in matches}
        if sorted(class_names) == list(range(len(matches))):
            return class_names
        if min(class_names) < len(lines):  # larger numbers, as in "30 zone", cannot be ids of so few classes
            raise InputError(
                f"{file} is ambiguous: the number in {lines[0]!r} may be a class id or part of the label; "
                "number the lines from 0 without gaps, or give `names` in a YAML file instead"
            )
    return dict(enumerate(lines))


def _read_yaml(file: Path) -> YoloConfig:
    if not re.search(r"""^["']?names["']?\s*:""", text := read_utf8(file), re.MULTILINE):
        return YoloConfig()
    try:
        content = yaml.load(text, yaml.BaseLoader)  # keeps "no" and "007" as strings
        names = content["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        keypoint_count, dimension_count = map(int, content.get("kpt_shape") or (0, 0))
        root = file.parent / content.get("path", "")
        entries = [content.get(split) or [] for split in ("train", "val", "test")]
        return YoloConfig(
            file,
            {int(class_id): normalize_label(name) for class_id, name in pairs},
            keypoint_count * dimension_count,
            content.get("task") in ("segment", "obb"),
            tuple(
                Path(os.path.normpath(root / path.removeprefix("../")))  # Roboflow adds ../, which Ultralytics drops
                for entry in entries
                for path in (entry if isinstance(entry, list) else [entry])
            ),
            "download" in content,
        )
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError) as error:
        raise InputError(
            f"{file}: `names` must be a list or a mapping from class id to label, and `kpt_shape` two integers"
        ) from error


def _read_darknet_references(directory: Path) -> set[str]:
    """Return the `names` files of the .data files in `directory`, except those whose `train` list is not there."""
    file_names = set()
    for file in filter(Path.is_file, directory.glob("*.data")):
        with file.open("rb") as stream:  # other programs use the extension for large binary files
            options = re.findall(r"(?m)^[ \t]*(names|train)\s*=\s*(.*\S)", os.fsdecode(stream.read(4096)))
        values = {key: PureWindowsPath(value).name for key, value in options}
        if "names" in values and os.path.exists(directory / values.get("train", "")):
            file_names.add(values["names"])
    return file_names
