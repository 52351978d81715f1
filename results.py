"""The result types of the public API, and the type of its progress callback."""

import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from .errors import InputError

Verdict = Literal["same", "copy", "view", "similar"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # in ranking order
Corners = tuple[tuple[float, float], ...]


def parse_verdicts(verdicts: str | Iterable[str]) -> tuple[Verdict, ...]:
    """Return the requested verdicts in the order of `VERDICTS`, without repeats.

    Args:
        verdicts: Verdict names, as an iterable or as comma-separated text such as "copy,view".

    Raises:
        InputError: There are no names, or one is not in `VERDICTS`.
    """
    names = {name.strip() for name in (verdicts.split(",") if isinstance(verdicts, str) else verdicts)}
    if not names or not names <= set(VERDICTS):
        raise InputError(f"the verdicts are one or more of {', '.join(VERDICTS)}, separated by commas")
    return tuple(verdict for verdict in VERDICTS if verdict in names)


@dataclass(frozen=True)
class SerializableResult:
    """Base class of the results that have a JSON form."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, with nested results converted to dictionaries too."""
        return asdict(self)


class _ItemNamesMixin:
    """Properties derived from the paths and keys of an image."""

    path: str | None
    other_paths: tuple[str, ...]
    key: str | None
    other_keys: tuple[str, ...]
    uri: str | None

    @property
    def paths(self) -> tuple[str, ...]:
        """`path` followed by `other_paths`; empty if the image has no file."""
        return (self.path, *self.other_paths) if self.path else ()

    @property
    def all_keys(self) -> tuple[str, ...]:
        """`key` followed by `other_keys`; empty if the image has no key."""
        return (self.key, *self.other_keys) if self.key else ()

    @property
    def name(self) -> str:
        """The display name: `path`, or else `key`, or else `uri`."""
        return self.path or self.key or self.uri or ""

    @property
    def short_name(self) -> str:
        """The file name of `path`, or else `key`, or else the archive member's name without its directories."""
        if self.path:
            return os.path.basename(self.path)
        return self.key or (self.uri or "").rpartition("::")[0].rpartition("/")[2]


@dataclass(frozen=True)
class Match(SerializableResult, _ItemNamesMixin):
    """One search result. A `copy` or `view` also has the transform between the query and the image.

    Attributes:
        id: The image's id, or None outside a library.
        path: Its file, or None if it has none.
        other_paths: Further files with the same bytes.
        width: Upright width in pixels.
        height: Upright height in pixels.
        score: Similarity to the query, from 0 to 1.
        verdict: The image's relation to the query, one of `VERDICTS`.
        rotation: Degrees counter-clockwise, applied after any mirroring.
        mirrored: Whether the query is mirrored left to right.
        region: Corners of the overlap, as (x, y) fractions of the image's size.
        query_region: The same corners in the same order, as fractions of the query's size.
        key: The key under which a program added the image.
        other_keys: Further keys with the same bytes.
        taken: Capture time, by the camera's clock.
        camera: The camera's name.
        place: GPS position, in degrees north and east.
        tags: The file's keywords and the user's tags.
        uri: The URI of its first file or archive member, or None if it has only keys.
    """

    id: int | None
    path: str | None
    other_paths: tuple[str, ...]
    width: int
    height: int
    score: float
    verdict: Verdict
    rotation: float | None = None
    mirrored: bool | None = None
    region: Corners | None = None
    query_region: Corners | None = None
    key: str | None = None
    other_keys: tuple[str, ...] = ()
    taken: str | None = None
    camera: str | None = None
    place: tuple[float, ...] | None = None
    tags: tuple[str, ...] = ()
    uri: str | None = None


class TextMatches(list[Match]):
    """The matches of a text query, best first.

    Attributes:
        matched: False if even the first match probably does not show what the text describes.
    """

    matched: bool = False


@dataclass(frozen=True)
class TextCoverage(SerializableResult):
    """How much of a library can be searched by text.

    Attributes:
        done: Number of images that have an embedding in the `words` space.
        pictures: Number of images in the library.
    """

    done: int
    pictures: int


@dataclass(frozen=True)
class DuplicateGroup(SerializableResult):
    """Files that show the same photo, by role. Files with equal bytes share an image id.

    Attributes:
        keep: Path of the file to keep.
        copies: Paths of the redundant files.
        versions: Paths of deliberate edits, which are not redundant.
        shots: Paths of other exposures of the scene, which are not redundant.
        reasons: The reason for each path's role.
        keep_id: Image id of `keep`.
        copy_ids: Image ids of `copies`, in the same order.
        version_ids: Image ids of `versions`, in the same order.
        shot_ids: Image ids of `shots`, in the same order.
        spare_bytes: Disk space that removing `copies` would free.
        exact: The subset of `copies` that is proven redundant: equal bytes, or identical pixels and no metadata
            that `keep` lacks.
        keep_selected: Whether `keep=` names `keep`, or `prefer=` covers `keep` and none of the `copies` on another
            device.
    """

    keep: str
    copies: tuple[str, ...]
    versions: tuple[str, ...]
    shots: tuple[str, ...]
    reasons: dict[str, str]
    keep_id: int
    copy_ids: tuple[int, ...]
    version_ids: tuple[int, ...]
    shot_ids: tuple[int, ...]
    spare_bytes: int
    exact: tuple[str, ...] = ()
    keep_selected: bool = False

    def get_sort_key(self) -> tuple[int, str]:
        """Return the key that sorts groups by descending `spare_bytes`, then by `keep`."""
        return -self.spare_bytes, self.keep

    def list_members(self) -> list[tuple[str, int, str]]:
        """Return (role, image id, path) for each file. The role is `keep`, `copy`, `version` or `shot`."""
        roles = {"copy": (self.copy_ids, self.copies), "version": (self.version_ids, self.versions)}
        roles = {"keep": ((self.keep_id,), (self.keep,)), **roles, "shot": (self.shot_ids, self.shots)}
        return [(role, *member) for role, columns in roles.items() for member in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Progress:
    """The argument of a progress callback.

    Attributes:
        stage: The current stage's name, for display.
        done: Number of completed steps in that stage.
        total: Number of steps in that stage, or None while it is unknown.
    """

    stage: str
    done: int = 0
    total: int | None = None


# Stage names that callers test for. The last is a prefix, followed by the holder of the lock.
DOWNLOAD_STAGE, SCAN_STAGE, WAIT_STAGE_PREFIX = "Downloading the model (MB)", "Looking for images", "Waiting for"
ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """Discard `progress`. This is the default progress callback."""


@dataclass(frozen=True)
class WorkerFailure:
    """Replaces the result of a task whose worker process crashed or timed out.

    Attributes:
        reason: What happened, for display.
    """

    reason: str


@dataclass(frozen=True)
class PathProblem:
    """A skipped file or an offline directory.

    Attributes:
        path: The file or directory.
        reason: Why it could not be used, for display.
    """

    path: str
    reason: str


class DuplicateGroups(list[DuplicateGroup]):
    """The duplicate groups of a library, and the paths that were not examined.

    Attributes:
        offline: Directories that were offline.
        skipped: Files that could not be examined.
    """

    offline: tuple[PathProblem, ...] = ()
    skipped: tuple[PathProblem, ...] = ()


@dataclass(frozen=True)
class QuarantineSummary:
    """A quarantine directory, into which `tidy` has moved files.

    Attributes:
        path: The directory.
        files: Number of files in it.
        size: Their total size in bytes.
        only_copies: Files in it whose `keep` is missing or has changed. Deleting the directory loses them.
    """

    path: str
    files: int
    size: int
    only_copies: tuple[PathProblem, ...] = ()


@dataclass(frozen=True)
class TidyReport(SerializableResult):
    """The outcome of `tidy`, or of undoing it.

    Attributes:
        moves: The moves that were made or only planned, each with the keys `from` and `to`.
        skipped: Files that were not moved.
        offline: Directories that were offline.
        holdings: The quarantine directories and their current contents.
        derived: Paths of the copies that were not moved because they are not `exact`.
    """

    moves: tuple[dict[str, str], ...]
    skipped: tuple[PathProblem, ...]
    offline: tuple[PathProblem, ...]
    holdings: tuple[QuarantineSummary, ...]
    derived: tuple[str, ...] = ()


@dataclass(frozen=True)
class IndexReport(SerializableResult):
    """The outcome of one indexing run.

    Attributes:
        added: Number of new files.
        updated: Number of files whose content changed.
        moved: Number of files found at a new path.
        removed: Number of files removed from the index.
        unchanged: Number of files that needed no work.
        skipped: Files that could not be indexed.
        offline: Directories that were offline.
        cloud_only: Number of files left unread, because reading would download them.
        passed_over: Number of files that are not images, by suffix.
    """

    added: int = 0
    updated: int = 0
    moved: int = 0
    removed: int = 0
    unchanged: int = 0
    skipped: tuple[PathProblem, ...] = ()
    offline: tuple[PathProblem, ...] = ()
    cloud_only: int = 0
    passed_over: dict[str, int] = field(default_factory=dict)

    def format_summary(self) -> str:
        """Return the counts as one line of text."""
        counts = {name: getattr(self, name) for name in ("added", "updated", "moved", "removed", "unchanged")}
        summary = ", ".join(f"{count:,} {name}" for name, count in (counts | {"skipped": len(self.skipped)}).items())
        suffix_counts = [f"{count:,} {suffix}" for suffix, count in self.passed_over.items()]
        if not suffix_counts:
            return summary
        suffixes = ", ".join([*suffix_counts[:5], "and other kinds"] if suffix_counts[5:] else suffix_counts)
        return f"{summary}; {sum(self.passed_over.values()):,} passed over as not images ({suffixes})"


@dataclass(frozen=True)
class CheckReport(SerializableResult):
    """The outcome of `check`.

    Attributes:
        repaired: A description of each fault that was repaired.
        problems: A description of each fault that remains.
    """

    repaired: tuple[str, ...]
    problems: tuple[str, ...]


@dataclass(frozen=True)
class RootSummary:
    """A root directory of a library.

    Attributes:
        path: The directory.
        images: Number of indexed files at or below it.
        offline: Whether it is unavailable, such as on an unmounted volume.
    """

    path: str
    images: int
    offline: bool


@dataclass(frozen=True)
class DirectorySummary:
    """A directory that contains indexed files.

    Attributes:
        id: The directory's id in the library.
        path: The directory.
        images: Number of indexed files at or below it.
    """

    id: int
    path: str
    images: int


@dataclass(frozen=True)
class BasisSummary:
    """The fitted PCA of one feature space.

    Attributes:
        space: The space's name.
        recipe: The name and version of its feature extractor.
        dimensions: Length of a descriptor before projection.
        components: Number of principal components.
        variance: The explained variance ratio of all components together.
        pictures: Number of images that it was fitted on.
    """

    space: str
    recipe: str
    dimensions: int
    components: int
    variance: float
    pictures: int


@dataclass(frozen=True)
class Status(SerializableResult):
    """A library's contents and settings.

    Attributes:
        library: The library's directory.
        images: Number of indexed files, including offline ones.
        pictures: Number of distinct images; files with equal bytes count once.
        features: The name of the selected feature set.
        model: The pretrained model of that feature set, or None if it needs none.
        revision: That model's revision.
        models: The model and revision of each feature space that has one.
        roots: The root directories.
        offline: Directories that are offline.
        skips: Files that could not be indexed.
        bases: The fitted PCA of each feature space.
        exclude: Patterns of the paths that indexing ignores.
        forgotten: Paths excluded by `forget`.
        keys: Number of keys.
        shards: Number of shards.
    """

    library: str
    images: int
    pictures: int
    features: str
    model: str | None
    revision: str | None
    models: dict[str, str]
    roots: tuple[RootSummary, ...]
    offline: tuple[PathProblem, ...]
    skips: tuple[PathProblem, ...]
    bases: tuple[BasisSummary, ...]
    exclude: tuple[str, ...]
    forgotten: tuple[str, ...]
    keys: int
    shards: int


@dataclass(frozen=True)
class Details(SerializableResult, _ItemNamesMixin):
    """A stored image.

    Attributes:
        id: The image's id.
        path: Its file, or None if it has none.
        other_paths: Further files with the same bytes.
        width: Upright width in pixels.
        height: Upright height in pixels.
        size: Size in bytes.
        digest: A hash of those bytes.
        key: The key under which a program added the image.
        other_keys: Further keys with the same bytes.
        taken: Capture time, by the camera's clock.
        camera: The camera's name.
        place: GPS position, in degrees north and east.
        tags: The file's keywords and `own_tags`.
        own_tags: The tags that the user added.
        uri: The URI of its first file or archive member, or None if it has only keys.
    """

    id: int
    path: str | None
    other_paths: tuple[str, ...]
    width: int
    height: int
    size: int
    digest: str
    key: str | None = None
    other_keys: tuple[str, ...] = ()
    taken: str | None = None
    camera: str | None = None
    place: tuple[float, ...] | None = None
    tags: tuple[str, ...] = ()
    own_tags: tuple[str, ...] = ()
    uri: str | None = None
