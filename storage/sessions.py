"""Read and write sessions: a catalog and a vector store that belong to one connection."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..utils.progress import ProgressReporter
from ..utils.threads import limit_blas_threads
from ..utils.workers import WorkerPool
from .catalog import Catalog
from .database import Database
from .filters import NO_FILTER, Filter
from .vectors.base import VectorStore
from .vectors.local import LocalVectorStore
from .vectors.sharded import ShardedVectorStore
from .vectors.snapshot import IdFilter, IndexCache, IndexSnapshot
from .vectors.transport import InProcessTransport, ShardTransport
from .writer import open_for_writing


class LibraryAddress(NamedTuple):
    """What another process needs to open a library: its `directory`, and the Dask `scheduler` of its shards."""

    directory: Path
    scheduler: str | None


@dataclass(frozen=True)
class ReadSession:
    """One committed state of a library.

    Attributes:
        catalog: Its catalog.
        vectors: Its vector store, whose searches are restricted to `id_filter`.
        snapshot: Its codecs, models and loaded indexes.
        image_filter: The normalized filter of the session.
        id_filter: The images that this filter matches.
    """

    catalog: Catalog
    vectors: VectorStore
    snapshot: IndexSnapshot
    image_filter: Filter
    id_filter: IdFilter


@dataclass
class WriteSession:
    """Exclusive write access to a library.

    Attributes:
        catalog: Its catalog.
        vectors: Its vector store.
        workers: The process pool for CPU work that runs no model.
        report: Receives the job's progress, and cancels it on request.
    """

    catalog: Catalog
    vectors: VectorStore
    workers: WorkerPool
    report: ProgressReporter


class LibraryStorage:
    """Opens sessions on the library at `address`, and keeps its indexes and shards open. Threads may share it."""

    def __init__(self, address: LibraryAddress) -> None:
        self.address, self.database = address, Database(address.directory)
        self._indexes = IndexCache(self.database)
        self._transports: dict[str | None, ShardTransport] = {}  # by scheduler

    @contextmanager
    def open_read_session(
        self, image_filter: Filter = NO_FILTER, *, rebuild_damaged: bool = True
    ) -> Iterator[ReadSession]:
        """Open a read transaction on the images that `image_filter` matches.

        Raises:
            DamagedIndexError: A FAISS file is damaged, and `rebuild_damaged` does not allow rebuilding it in memory.
            NotFoundError: The filter names an unknown directory.
        """
        with limit_blas_threads(), self._indexes.open_snapshot(rebuild_damaged=rebuild_damaged) as (catalog, snapshot):
            image_filter = catalog.listing.normalize_filter(image_filter)
            id_filter = snapshot.evaluate_filter(catalog, image_filter)
            vectors: VectorStore
            if shard_count := snapshot.shard_count:
                transport = self.get_transport()
                vectors = ShardedVectorStore(catalog, transport, shard_count, snapshot=snapshot, id_filter=id_filter)
            else:
                vectors = LocalVectorStore(catalog, snapshot=snapshot, id_filter=id_filter)
            yield ReadSession(catalog, vectors, snapshot, image_filter, id_filter)

    @contextmanager
    def open_write_session(
        self, workers: WorkerPool, report: ProgressReporter, *, wait: bool = True, scheduler: str | None = None
    ) -> Iterator[WriteSession]:
        """Take the writer lock, as `open_for_writing` does with `report` and `wait`.

        The session uses `workers`, and reaches any shards as `get_transport` does with `scheduler`.
        """
        with open_for_writing(self.database, report, wait=wait) as catalog:
            vectors: VectorStore
            if shard_count := catalog.settings.read_state().shard_count:
                transport = self.get_transport(scheduler)
                vectors = ShardedVectorStore(catalog, transport, shard_count, workers=workers, report=report)
            else:
                vectors = LocalVectorStore(catalog, workers=workers, report=report)
            yield WriteSession(catalog, vectors, workers, report)

    def get_transport(self, scheduler: str | None = None) -> ShardTransport:
        """Return the transport to the shards: on `scheduler`, else on the library's scheduler, else in process."""
        if (scheduler := scheduler or self.address.scheduler) not in self._transports:
            from .vectors.dask import DaskTransport

            directory = self.address.directory
            transport = DaskTransport(directory, scheduler) if scheduler else InProcessTransport(directory)
            self._transports.setdefault(scheduler, transport)
        return self._transports[scheduler]

    def close(self) -> None:
        """Release indexes, shards and connections. The next session opens them again."""
        self._indexes.clear()
        for transport in self._transports.values():
            transport.close()
        self.database.close()


@lru_cache(maxsize=1)
def get_worker_storage(address: LibraryAddress) -> LibraryStorage:
    """Return the storage at `address` for a worker process, which keeps one library open between tasks."""
    return LibraryStorage(address)
