"""Opens a library's sessions, and upgrades and repairs the library on the way."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from .errors import LibraryError, NotFoundError
from .features.inference.worker_pool import InferenceWorkerPool
from .features.model_cache import ModelCache
from .results import IndexReport, ProgressCallback, ignore_progress
from .search.retrieval import Retriever
from .storage.filters import NO_FILTER, Filter
from .storage.lock import read_lock_owner
from .storage.schema import REVISION
from .storage.sessions import LibraryAddress, LibraryStorage, WriteSession
from .storage.vectors.shard import ShardVersionMismatchError
from .storage.vectors.snapshot import DamagedIndexError
from .utils.progress import JobStoppedError, ProgressReporter
from .utils.text import escape_unprintable
from .utils.workers import WorkerPool

if TYPE_CHECKING:  # a search needs no code of the indexer, so that is imported where it is used
    from .indexer.options import IndexOptions
    from .indexer.runs import ModelRuntime

log = logging.getLogger("eigenlens")
T = TypeVar("T")
SHARD_SYNC_TIMEOUT_SECONDS = 20


class SessionManager:
    """Owns the storage, models and worker pools of the library at `address`, and opens its sessions.

    Models run on `device`. Threads may share the manager.
    """

    def __init__(self, address: LibraryAddress, device: str) -> None:
        self.storage, self.models = LibraryStorage(address), ModelCache(device)
        self.database, self.workers = self.storage.database, WorkerPool()
        self.backfill_paused = threading.Event()
        self._inference_workers = InferenceWorkerPool()  # a separate pool, so a refit never queues behind a model

    def run_query(self, query: Callable[[Retriever], T], image_filter: Filter = NO_FILTER) -> T:
        """Return `query(retriever)` in a read session restricted by `image_filter`.

        A damaged FAISS file is repaired first. Shards that are being changed are waited for, or synchronized.
        """
        rebuild_damaged, deadline = False, time.monotonic() + SHARD_SYNC_TIMEOUT_SECONDS
        while True:
            try:
                with self.storage.open_read_session(image_filter, rebuild_damaged=rebuild_damaged) as session:
                    return query(Retriever(session, self.models))
            except DamagedIndexError:
                log.warning("A FAISS file is missing or altered; rebuilding it from the database.")
                rebuild_damaged = True
            except ShardVersionMismatchError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
            if rebuild_damaged or not read_lock_owner(self.database.directory):
                self._repair_on_disk()

    @contextmanager
    def open_write_session(
        self,
        progress: ProgressCallback | None = None,
        stop: threading.Event | None = None,
        *,
        scheduler: str | None = None,
        wait: bool = True,
        create: bool = False,
    ) -> Iterator[WriteSession]:
        """Open the library for writing, with today's format and recipes.

        Args:
            progress: Called as the job advances.
            stop: Cancels the job with `JobStoppedError`.
            scheduler: Overrides the Dask scheduler of the shards.
            wait: Wait for another writer, instead of raising `LibraryBusyError`.
            create: Create a missing library, instead of raising `NotFoundError`.
        """
        from .indexer.inherited_tags import apply_inherited_tags
        from .indexer.refit import synchronize_codecs

        if not create and self.database.read_revision() is None:
            raise NotFoundError(
                f"there is no library at {self.database.directory}; run `eigenlens index DIRECTORY` first"
            )
        report = ProgressReporter(progress or ignore_progress, stop)
        with self.storage.open_write_session(self.workers, report, wait=wait, scheduler=scheduler) as session:
            if stale_spaces := session.catalog.codecs.find_stale_spaces():
                log.warning("Rebuilding from the previews: %s.", ", ".join(space.name for space in stale_spaces))
                synchronize_codecs(session)
            yield session
            apply_inherited_tags(session.catalog)

    def run_index(
        self,
        paths: list[bytes] | None,
        options: "IndexOptions | None" = None,
        progress: ProgressCallback | None = None,
        stop: threading.Event | None = None,
        *,
        wait: bool = True,
    ) -> IndexReport:
        """Run `index_paths` with `paths` and `options`, in a session opened with `progress`, `stop` and `wait`.

        Returns:
            Its report, or an empty one if the run was stopped.
        """
        from .indexer.decoding import AssetDecoder
        from .indexer.refit import synchronize_codecs
        from .indexer.runs import index_paths
        from .storage.vectors.resharding import add_shards, validate_shard_count

        scheduler, shard_count = (options.scheduler, options.shard_count) if options else (None, None)
        if paths and not self.database.path.exists() and not scheduler:
            AssetDecoder(self.workers, []).start_workers()  # while the library is being created
        with (
            suppress(JobStoppedError),
            self.open_write_session(progress, stop, scheduler=scheduler, wait=wait, create=True) as session,
        ):
            current_count = session.catalog.settings.read_state().shard_count
            if shard_count is not None and (new_count := validate_shard_count(shard_count, current_count)):
                synchronize_codecs(session)
                transport = self.storage.get_transport(scheduler)
                session.vectors = add_shards(session.catalog, transport, new_count, self.workers, session.report)
            return index_paths(session, self.get_model_runtime(), paths, options)
        return IndexReport()

    def get_model_runtime(self) -> "ModelRuntime":
        """Return where an index run's models run."""
        from .indexer.runs import ModelRuntime

        return ModelRuntime(self._inference_workers, self.models, self.backfill_paused)

    def upgrade_if_outdated(self, progress: ProgressCallback | None) -> None:
        """Upgrade a library that has an earlier format or earlier recipes, calling `progress`."""
        if (revision := self.database.read_revision()) is None:
            return
        if revision == REVISION:
            with self.database.open_catalog() as catalog:
                if not catalog.codecs.find_stale_spaces():
                    return
        self._repair_on_disk(progress)

    def close(self) -> None:
        """Release files and processes. They are opened again when needed."""
        for resource in (self.workers, self._inference_workers, self.models, self.storage):
            resource.close()

    def _repair_on_disk(self, progress: ProgressCallback | None = None) -> None:
        """Upgrade and repair the library if it can be written now. Otherwise readers do so in memory."""
        if self.database.is_writable:
            try:
                with self.open_write_session(progress, wait=False) as session:
                    session.vectors.repair_segments()
                    session.vectors.reclaim_space()
            except (LibraryError, OSError) as error:
                log.warning("The library is read as it is, for now: %s.", escape_unprintable(str(error)))
