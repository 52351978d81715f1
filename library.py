"""`Library`, the public API of an image library."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

import platformdirs

from .errors import EigenlensError, ImageError, InputError, LibraryError, NotFoundError
from .features.choices import validate_features
from .media.boxes import Box
from .media.image import ImageLike
from .media.outputs import check_output_path
from .results import (
    CheckReport,
    Details,
    DirectorySummary,
    DuplicateGroup,
    DuplicateGroups,
    IndexReport,
    Match,
    PathProblem,
    ProgressCallback,
    Status,
    TextCoverage,
    TextMatches,
    TidyReport,
    WorkerFailure,
    ignore_progress,
)
from .search import components, parallel
from .search.engine import search_by_image, search_by_text
from .search.query import Query, SearchParameters
from .session import SessionManager
from .sources.local.offline_detection import list_offline_directories
from .sources.memory import MemorySource, TagsArgument
from .storage.catalog.excluded_pairs import write_pending_label
from .storage.catalog.listing import IMAGE_NOT_FOUND
from .storage.catalog.status import read_directory_tree, read_status, read_text_coverage
from .storage.filters import Filter, FilterArguments
from .storage.lock import read_lock_owner
from .storage.review import ReviewStore
from .storage.sessions import LibraryAddress
from .utils.arrays import Floats, Ids
from .utils.paths import StrPath, get_absolute_path
from .utils.tags import validate_key, validate_tags
from .utils.text import escape_unprintable
from .utils.workers import split_into_batches

log = logging.getLogger("eigenlens")
RESCAN_SECONDS = 60.0

Verdicts = str | Iterable[str] | None
Tags = str | Iterable[str]
Paths = StrPath | Sequence[StrPath]


class Library:
    """An image library. It is created when first written to, and one from an earlier release is upgraded now.

    Threads may share it, and any number of processes may read while one writes. Every method raises `LibraryError`
    if the library cannot be read or, where it changes something, written. A `progress` callback receives `Progress`
    values. `filters` are the keyword arguments `under`, `after`, `before` and `tags`.

    Args:
        path: Its directory. The default is `EIGENLENS_LIBRARY`, or else a directory in the user's data directory.
        device: Where a pretrained model runs.
        scheduler: The Dask cluster that decodes images and holds shards. The default is `EIGENLENS_SCHEDULER`.
        progress: Follows an upgrade.

    Attributes:
        address: What another process needs to open it.
    """

    def __init__(
        self,
        path: StrPath | None = None,
        *,
        device: str = "auto",
        scheduler: str | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        default = os.environ.get("EIGENLENS_LIBRARY") or platformdirs.user_data_path("eigenlens", False) / "library"
        self.path = Path(path or default).expanduser().resolve()
        self.address = LibraryAddress(self.path, scheduler or os.environ.get("EIGENLENS_SCHEDULER") or None)
        self._sessions = SessionManager(self.address, device)
        self._database = self._sessions.database
        self._sessions.upgrade_if_outdated(progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Library({str(self.path)!r})"

    @property
    def models_paused(self) -> threading.Event:
        """While this event is set, `index` runs models on new images only. It may be replaced by another."""
        return self._sessions.backfill_paused

    @models_paused.setter
    def models_paused(self, event: threading.Event) -> None:
        self._sessions.backfill_paused = event

    def close(self) -> None:
        """Release files and processes. The library opens them again if it is used again."""
        self._sessions.close()

    # Searching

    def search(
        self,
        image: ImageLike,
        k: int | None = None,
        *,
        box: Box | None = None,
        verdict: Verdicts = None,
        text: str | None = None,
        **filters: Unpack[FilterArguments],
    ) -> list[Match]:
        """Find the images closest to a query image.

        Args:
            image: A path, bytes, a file object, a PIL image, or an array of shape (h, w) or (h, w, 3).
            k: The number of matches. The default is 10, or all of them if `verdict` excludes "similar".
            box: Search for this region alone: left, top, right and bottom, in pixels.
            verdict: Return only matches with these verdicts.
            text: Rank the `similar` matches by this text as well.

        Returns:
            The matches, best first: `same`, then each `copy`, each `view`, and the `similar` ones.

        Raises:
            ImageError: `image` cannot be read.
            InputError: Another argument is invalid.
        """
        query, parameters = Query.from_image(image, box), SearchParameters.from_arguments(k, verdict, text)
        run_search = partial(search_by_image, query=query, parameters=parameters)
        return self._sessions.run_query(run_search, Filter.from_arguments(**filters))

    def search_id(
        self,
        image_id: int,
        k: int | None = None,
        *,
        box: Box | None = None,
        verdict: Verdicts = None,
        text: str | None = None,
        **filters: Unpack[FilterArguments],
    ) -> list[Match]:
        """Like `search` with `k`, `box`, `verdict` and `text`, for the stored `image_id`, even while it is offline.

        Raises:
            NotFoundError: There is no such image.
        """
        parameters = SearchParameters.from_arguments(k, verdict, text)
        return self._sessions.run_query(
            lambda retriever: search_by_image(
                retriever, Query.from_library(retriever.session, image_id, box), parameters
            ),
            Filter.from_arguments(**filters),
        )

    def search_many(
        self,
        paths: StrPath | Iterable[StrPath],
        k: int | None = None,
        *,
        box: Box | None = None,
        verdict: Verdicts = None,
        text: str | None = None,
        **filters: Unpack[FilterArguments],
    ) -> Iterator[tuple[str, parallel.SearchOutcome]]:
        """Like `search` with `k`, `box`, `verdict` and `text`, for each of the files `paths`, on all cores.

        Yields:
            In order, each absolute path with its matches, or with the `ImageError` that reading it raised.
        """
        absolute_paths = [os.fsdecode(get_absolute_path(path)) for path in _as_list(paths)]
        parameters, workers = SearchParameters.from_arguments(k, verdict, text), self._sessions.workers
        image_filter, requires_model = self._sessions.run_query(
            lambda retriever: (retriever.session.image_filter, retriever.requires_model),
            Filter.from_arguments(**filters),
        )
        if len(absolute_paths) >= parallel.MIN_PARALLEL_QUERIES and not requires_model:  # a model fills the cores
            search_batch = partial(parallel.search_in_worker, self.address, parameters, image_filter, box)
            for path, outcome in workers.map(search_batch, split_into_batches(absolute_paths, workers, 8)):
                yield path, ImageError(outcome.reason) if isinstance(outcome, WorkerFailure) else outcome
            return
        for path in absolute_paths:
            try:
                outcome = self.search(
                    path, parameters.k, box=box, verdict=parameters.verdicts, text=text, where=image_filter
                )
            except ImageError as error:
                outcome = error
            yield path, outcome

    def search_text(self, words: str, k: int = 10, **filters: Unpack[FilterArguments]) -> TextMatches:
        """Return the `k` images that best fit `words`. All have the verdict `similar`.

        Raises:
            InputError: The library has no `words` features, or an argument is invalid.
        """
        run_search = partial(search_by_text, parameters=SearchParameters.from_arguments(k, None, words))
        return self._sessions.run_query(run_search, Filter.from_arguments(**filters))

    def browse(self, k: int = 100, *, skip: int = 0, **filters: Unpack[FilterArguments]) -> list[Details]:
        """Return `k` of the images that match the filters, newest first, after the first `skip`."""
        limit = SearchParameters.from_arguments(k, None).k
        with self._database.open_catalog() as catalog:
            return catalog.listing.list_by_date(Filter.from_arguments(**filters), limit, skip)

    # Indexing

    def index(
        self,
        *sources: Paths,
        features: str | None = None,
        exclude: str | Sequence[str] = (),
        unexclude: str | Sequence[str] = (),
        model: str | None = None,
        device: str | None = None,
        scheduler: str | None = None,
        shards: int | None = None,
        progress: ProgressCallback | None = None,
        stop: threading.Event | None = None,
    ) -> IndexReport:
        """Add or rescan directories, image files and archives. Only what has changed is read.

        Args:
            *sources: The paths. With none, every root and archive is rescanned.
            features: "visual", "pixels", "neural" or "words". It is remembered.
            exclude: Glob patterns to leave out. They are remembered.
            unexclude: Remembered patterns to drop.
            model: The name or directory of a pretrained model. It is remembered.
            device: Where that model runs.
            scheduler: The address of a Dask cluster, for this run.
            shards: Raise the number of shards to this.
            progress: Follows the run.
            stop: Ends the run early, with an empty report. What was committed stays.

        Returns:
            What changed, and what could not be read.

        Raises:
            InputError: A path does not exist, or an option is invalid.
            ModelError: The model cannot be downloaded or run.
        """
        from .indexer.options import IndexOptions, download_models, validate_paths

        features = validate_features(features, model)
        self._sessions.models.device = device or self._sessions.models.device
        with self._database.open_catalog() as catalog:
            paths = validate_paths(catalog, [path for argument in sources for path in _as_list(argument)])
            stored_models = catalog.settings.read_models()
        models = download_models(stored_models, features, model, progress or ignore_progress)  # before taking the lock
        scheduler = scheduler or self.address.scheduler
        options = IndexOptions(features, _as_list(exclude), _as_list(unexclude), models, scheduler, shards)
        return self._sessions.run_index(paths if sources else None, options, progress, stop)

    def watch(
        self,
        *sources: StrPath,
        stop: threading.Event | None = None,
        progress: ProgressCallback | None = None,
        rescan_seconds: float = RESCAN_SECONDS,
        all_roots: bool = False,
        **options: Any,
    ) -> Iterator[IndexReport]:
        """Index, then follow changes. No lock is held while idle.

        Args:
            *sources: The paths to follow. With none, every root is followed, also those that are added meanwhile.
            stop: Ends the iteration.
            progress: Follows each run.
            rescan_seconds: The interval of full rescans, for shares that send no events.
            all_roots: Follow every root as well as `sources`.
            **options: Passed to `index` for the first run.

        Yields:
            The report of the first run, and of each later one that changed something.
        """
        from .indexer.options import build_crawl_rules, validate_paths
        from .indexer.watcher import WatchTargets, watch_targets

        def read_targets() -> WatchTargets:
            with self._database.open_catalog() as catalog:
                paths = set(named_paths)
                if all_roots or not sources:
                    paths.update(catalog.files.read_roots(), (os.fsencode(s.uri) for s in catalog.items.read_sources()))
                return WatchTargets(sorted(paths), build_crawl_rules(catalog))

        def run_first_index() -> IndexReport:
            return self.index(*map(os.fsdecode, read_targets().paths), progress=progress, stop=stop, **options)

        stop = stop or threading.Event()
        with self._database.open_catalog() as catalog:
            named_paths = validate_paths(catalog, sources)
        index_paths = partial(self._sessions.run_index, progress=progress, stop=stop)
        yield from watch_targets(read_targets, stop, rescan_seconds, run_first_index, index_paths)

    def add(
        self,
        images: Iterable[ImageLike],
        keys: Iterable[str | int],
        tags: TagsArgument = None,
        *,
        progress: ProgressCallback | None = None,
    ) -> IndexReport:
        """Store images that have no file, under the caller's keys. The first three arguments may be generators.

        Args:
            images: Arrays, PIL images, bytes, file objects or paths.
            keys: One for each image. A key that exists is given its new image.
            tags: One list for all images, or a list for each.
            progress: Follows the run.

        Returns:
            What changed. Unreadable images are in its `skipped`.

        Raises:
            ImageError: No image can be read.
            InputError: The arguments differ in length, or a key or tag is invalid.
        """
        from .indexer.runs import add_from_stream

        source = MemorySource(images, keys, tags)
        with self._sessions.open_write_session(progress, create=True) as session:
            return add_from_stream(session, self._sessions.get_model_runtime(), source)

    def remove(self, keys: str | int | Iterable[str | int], *, progress: ProgressCallback | None = None) -> int:
        """Erase the `keys` that `add` stored, with their images and tags, and return how many existed."""
        from .indexer.erasure import remove_keys

        valid_keys = list(map(validate_key, _as_list(keys)))
        if self._database.read_revision() is None:
            return 0
        with self._sessions.open_write_session(progress) as session:
            return remove_keys(session, valid_keys)

    def tag(
        self,
        image_ids: int | Iterable[int],
        add: Tags = (),
        remove: Tags = (),
        *,
        progress: ProgressCallback | None = None,
    ) -> list[Details]:
        """Atomically `add` and `remove` user tags of `image_ids`, and return their details. No file is changed.

        Raises:
            NotFoundError: There is no such image.
            InputError: A tag is invalid, or is a keyword embedded in the file.
        """
        image_ids, added_names, removed_names = _as_list(image_ids), validate_tags(add), validate_tags(remove)
        with self._sessions.open_write_session(progress) as session, (catalog := session.catalog).open_transaction():
            for image_id in image_ids:
                catalog.tags.change_user_tags(catalog.listing.require_details(image_id), added_names, removed_names)
        return self.get_many_details(image_ids)

    # Maintenance

    def forget(self, path: StrPath) -> int:
        """Erase all that the library holds at or below `path`, and leave it out of later runs. No file is touched.

        Returns:
            The number of files and archive members forgotten.

        Raises:
            NotFoundError: The library holds nothing there.
        """
        from .indexer.erasure import forget_path

        with self._sessions.open_write_session() as session:
            return forget_path(session, path)

    def relocate(self, old: StrPath, new: StrPath) -> int:
        """Follow a directory that has moved from `old` to `new`, without reading it, and return its number of images.

        Raises:
            NotFoundError: The library holds nothing below `old`.
            InputError: `new` is missing, is already indexed, or holds none of the files.
        """
        from .indexer.maintenance import relocate_directory

        with self._sessions.open_write_session() as session:
            return relocate_directory(session.catalog, old, new)

    def refit(self, *, progress: ProgressCallback | None = None) -> None:
        """Fit every space again on a sample of the present images. It needs no originals and no model."""
        from .indexer.refit import refit_all_spaces

        with self._sessions.open_write_session(progress) as session:
            session.vectors.repair_segments()
            refit_all_spaces(session)
            session.vectors.compact_segments(force=True)
            session.vectors.reclaim_space()

    def check(self, *, progress: ProgressCallback | None = None) -> CheckReport:
        """Verify the database, the previews and the FAISS files, and return what was repaired and what remains."""
        from .indexer.maintenance import check_library

        with self._sessions.open_write_session(progress) as session:
            return check_library(session)

    # Duplicates

    def duplicates(
        self,
        *,
        prefer: StrPath | Sequence[StrPath] = (),
        keep: StrPath | Sequence[StrPath] = (),
        around: Sequence[int] | None = None,
        progress: ProgressCallback | None = None,
    ) -> DuplicateGroups:
        """Find groups of related files. Only their `copies` are redundant.

        Args:
            prefer: Of equal files, keep one in these directories. The default is the stored preferred directory.
            keep: Keep these files in any case, as well as those chosen on the site.
            around: Form only the groups of the images with these ids, and search no new image.
            progress: Called as the search advances.

        Returns:
            The groups, with the largest `spare_bytes` first.

        Raises:
            NotFoundError: A path in `prefer` or `keep` is neither on disk nor in the library.
        """
        from .search.duplicates.file_verification import KeepPreferences
        from .search.duplicates.finder import find_duplicates

        if around is None:
            self._sessions.run_query(
                lambda retriever: retriever.vectors.search_neighbors([])
            )  # repairs what workers cannot
        with self._database.open_catalog() as catalog:
            directories = [catalog.files.normalize_existing_path(path) for path in _as_list(prefer)]
            keepers = {catalog.files.normalize_existing_path(path) for path in _as_list(keep)}
        store = ReviewStore(self.path)
        if not directories and (stored_directory := store.read_preferred_directory()):
            directories = [os.fsencode(stored_directory)]
        choices = KeepPreferences(
            directories, keepers | set(map(os.fsencode, store.read_keepers())), self.find_offline_directories()
        )
        return find_duplicates(
            self._sessions.storage, self._sessions.workers, choices, around, progress or ignore_progress
        )

    def clear_choices(self) -> None:
        """Delete the keeper choices and the preferred directory that the site has stored.

        Raises:
            LibraryError: The library is read-only.
        """
        ReviewStore(self.path).clear_choices()

    def tidy(
        self,
        groups: Sequence[DuplicateGroup] | None = None,
        *,
        yes: bool = False,
        derived: bool = False,
        progress: ProgressCallback | None = None,
    ) -> TidyReport:
        """Move exact copies into a holding directory on their own device, or only report what would move.

        Args:
            groups: The result of `duplicates`, or part of it. The default is all groups.
            yes: Move the files. Without it nothing moves.
            derived: Also move the `copies` that are not `exact`, such as downscaled and recompressed ones.
            progress: Called as the search and the moves advance.

        Returns:
            The moves, the copies that stayed, and the state of each holding directory.

        Raises:
            LibraryError: `yes` is set and the library is read-only.
        """
        from .indexer.tidy import Tidier

        if yes:
            self.recover_tidy()
        groups, tidier = self.duplicates(progress=progress) if groups is None else groups, Tidier(self._database)
        if not yes:
            return tidier.plan_moves(groups, derived=derived)
        report = tidier.move_copies(groups, progress or ignore_progress, derived=derived)
        self._index_moved_paths([move["from"] for move in report.moves])
        return report

    def recover_tidy(self) -> None:
        """Restore any file whose `tidy` was killed before it had verified the move. `tidy(yes=True)` starts with this.

        Raises:
            LibraryError: The library is read-only.
        """
        from .indexer.tidy import Tidier

        restored_paths = [move["to"] for move in Tidier(self._database).roll_back_interrupted_moves()]
        for path in restored_paths:
            log.warning("Restored %s, whose move was interrupted.", escape_unprintable(path))
        self._index_moved_paths(restored_paths)

    def undo_tidy(self, paths: Iterable[StrPath] | None = None, *, last: bool = False) -> TidyReport:
        """Restore files that `tidy` has moved; by default, all of them.

        Args:
            paths: Restore only the files that were at these paths.
            last: Restore only the files of the latest `tidy` that has not been undone.

        Returns:
            The moves, and under `skipped` the files that could not be restored.

        Raises:
            InputError: Both `paths` and `last` are given.
            LibraryError: The library is read-only.
        """
        from .indexer.tidy import Tidier

        if last and paths is not None:
            raise InputError("give either paths or last=True, not both")
        original_paths = None if paths is None else [os.path.abspath(path) for path in _as_list(paths)]
        tidier = Tidier(self._database)
        report = tidier.undo_last_action() if last else tidier.undo_moves(original_paths)
        self._index_moved_paths([move["to"] for move in report.moves])
        return report

    def mark_different(self, image_id: int, other_id: int, *, undo: bool = False) -> None:
        """Keep `image_id` and `other_id` out of each other's duplicate groups, or `undo` that. It never waits.

        Raises:
            NotFoundError: There is no such image.
            InputError: The ids are equal.
        """
        if image_id == other_id:
            raise InputError("files with equal bytes are one image, and cannot be marked as different")
        low, high = sorted(bytes.fromhex(self.details(member_id).digest) for member_id in (image_id, other_id))
        self._database.require_writable()
        write_pending_label(self.path, (low, high), is_excluded=not undo)
        with suppress(LibraryError), self._sessions.open_write_session(wait=False):
            pass  # a writer stores the label as it ends: this one, or the one that holds the lock

    def marked_different(self) -> list[tuple[Details, Details]]:
        """Return the marked pairs whose images are both in the library."""
        with self._database.open_catalog() as catalog:
            pairs = sorted(catalog.excluded_pairs.read_pairs())
            image_ids = catalog.images.find_ids([digest for pair in pairs for digest in pair])
            by_digest = {bytes.fromhex(d.digest): d for d in catalog.listing.read_details(image_ids.values())}
        return [(by_digest[low], by_digest[high]) for low, high in pairs if low in by_digest and high in by_digest]

    # Inspection

    def status(self) -> Status:
        """Return the library's counts, roots, problems and bases."""
        with self._database.open_catalog() as catalog:
            return read_status(catalog)

    def count_images(self) -> int:
        """Return the number of distinct images."""
        with self._database.open_catalog() as catalog:
            return catalog.images.count_images()

    def count_items_without_files(self) -> int:
        """Return the number of keyed images and archive members."""
        with self._database.open_catalog() as catalog:
            return catalog.items.count_items()

    def get_version(self) -> int:
        """Return a number that changes whenever the library does."""
        with self._database.open_catalog() as catalog:
            return catalog.settings.read_state().version

    def get_writer(self) -> str | None:
        """Return a description of the process that is changing the library now, if any."""
        return read_lock_owner(self.path)

    def months(self) -> dict[str, int]:
        """Return the number of images that were taken in each month, such as "2020-05"."""
        with self._database.open_catalog() as catalog:
            return catalog.listing.count_by_month()

    def tags(self) -> dict[str, int]:
        """Return the number of images that have each tag."""
        with self._database.open_catalog() as catalog:
            return catalog.tags.count_by_tag()

    def word_coverage(self) -> TextCoverage | None:
        """Return how many images `search_text` searches so far, or None if the library has no `words` features."""
        with self._database.open_catalog() as catalog:
            return read_text_coverage(catalog)

    def list_directories(self) -> list[DirectorySummary]:
        """Return every directory that has images at or below it, parents first."""
        with self._database.open_catalog() as catalog:
            return read_directory_tree(catalog)

    def find_offline_directories(self) -> tuple[PathProblem, ...]:
        """Return the roots, mount points and linked directories that are offline now."""
        with self._database.open_catalog() as catalog:
            return list_offline_directories(catalog.files)

    def details(self, image_id: int) -> Details:
        """Return what is known of `image_id`. Raises `NotFoundError` if there is no such image."""
        with self._database.open_catalog() as catalog:
            return catalog.listing.require_details(image_id)

    def get_many_details(self, image_ids: Iterable[int]) -> list[Details]:
        """Return the details of `image_ids` in order, leaving out images that have been removed."""
        with self._database.open_catalog() as catalog:
            return catalog.listing.read_details(image_ids)

    def id_of(self, path: StrPath) -> int:
        """Return the id of the image in the file `path`. Raises `NotFoundError` if it is not indexed."""
        with self._database.open_catalog() as catalog:
            stored_path = catalog.files.normalize_path(path)
            record = catalog.files.read_file(*os.path.split(stored_path))
        if record is None or record.image_id is None:
            raise NotFoundError(f"the library has no image at {os.fsdecode(stored_path)}")
        return record.image_id

    def get_image_ids(self, path: StrPath) -> list[int]:
        """Return the ids of the images at or below `path`. Raises `NotFoundError` if there are none."""
        with self._database.open_catalog() as catalog:
            image_filter = Filter.from_arguments(under=os.fsdecode(catalog.files.normalize_path(path)))
            if image_ids := catalog.listing.select_matching_ids(image_filter).tolist():
                return list(image_ids)
        raise NotFoundError(f"the library has no image at {os.fspath(path)}")

    def sample_ids(self, count: int, *, seed: int = 0) -> list[int]:
        """Return the ids of up to `count` random images, determined by `seed`."""
        with self._database.open_catalog() as catalog:
            return catalog.images.sample_ids(count, seed)

    def read_preview(self, image_id: int) -> bytes:
        """Return the preview JPEG of `image_id`. Raises `NotFoundError` if there is no such image."""
        if records := self._sessions.run_query(lambda retriever: retriever.read_previews([image_id])):
            return records[image_id].preview
        raise NotFoundError(IMAGE_NOT_FOUND)

    def original(self, image_id: int) -> bytes:
        """Return the bytes that were indexed as `image_id`, or the proxy image that `add` stored.

        Raises:
            NotFoundError: There is no such image, or its file is offline or has changed.
        """
        with self._database.open_catalog() as catalog:
            details = catalog.listing.require_details(image_id)
            if (original := catalog.listing.read_original(image_id)) and isinstance(original.content, bytes):
                return original.content
        raise NotFoundError(f"{details.name} is offline, or has changed since it was indexed")

    def read_components(self, space: str = "pixels", *, exclude_prior: bool = False) -> components.Components | None:
        """Return the PCA of the global `space`, if the library has it. `exclude_prior` leaves out synthetic images."""
        return self._sessions.run_query(
            partial(components.read_components, space_name=space, exclude_prior=exclude_prior)
        )

    def read_projections(
        self, image_ids: Sequence[int], space: str = "pixels", *, exclude_prior: bool = False
    ) -> tuple[Ids, Floats]:
        """Return those `image_ids` that have a vector in the global `space`, ascending, and the (n, k) vectors.

        `exclude_prior` is as for `read_components`.
        """
        return self._sessions.run_query(
            partial(components.read_projections, space_name=space, image_ids=image_ids, exclude_prior=exclude_prior)
        )

    def export(self, file: StrPath, *, space: str | None = None, overwrite: bool = False) -> int:
        """Write the vectors and basis of `space` to the `.npz` `file`, with a row for each item, and return the count.

        Raises:
            InputError: The library has no such space, or `file` exists and `overwrite` is not set.
        """
        check_output_path(file, overwrite=overwrite, inputs=[self._database.path])
        return self._sessions.run_query(partial(components.export_vectors, output_path=file, space_name=space))

    def _index_moved_paths(self, paths: Sequence[str]) -> None:
        """Update the index for files that `tidy` removed or restored. If a writer is busy, the next `index` does it."""
        if paths:
            with suppress(EigenlensError):
                self._sessions.run_index(list(map(os.fsencode, paths)), wait=False)


open = Library


def _as_list(value_or_values: Any) -> list[Any]:
    is_scalar = isinstance(value_or_values, str | bytes) or not isinstance(value_or_values, Iterable)
    return [value_or_values] if is_scalar else list(value_or_values)
