"""A shard transport on a Dask cluster, where each shard is an actor."""

import hashlib
import logging
import os
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...errors import LibraryError
from ...utils.cluster import ClusterConnection
from ..database import DATABASE_FILE_NAME
from .shard import Shard, get_shard_directory
from .transport import ShardCalls, ShardTransport

log = logging.getLogger("eigenlens")

T = TypeVar("T")
_MAX_ATTEMPTS = 4
_POLL_INTERVAL_SECONDS = 0.25
_QUERY_TIMEOUT_SECONDS = 300


class _Placement(NamedTuple):
    future: Any  # Dask keeps the actor alive while any client holds this
    worker_address: str


class _ActorLostError(Exception):
    """The actor or its worker has died."""


class DaskTransport(ShardTransport):
    """Runs shards on the workers of a Dask scheduler. All clients of one scheduler share their actors.

    When a worker dies, its shards are opened on other workers that can see them, and the calls are repeated.

    Args:
        library_directory: The library's directory, which must have the same path on the workers.
        scheduler_address: The scheduler to connect to, at the first call.
    """

    is_remote = True

    def __init__(self, library_directory: Path, scheduler_address: str) -> None:
        self._library_directory, self._scheduler_address = library_directory, scheduler_address
        self._lock = threading.Lock()
        self._cluster: ClusterConnection | None = None
        self._placements: dict[int, _Placement] = {}  # by shard index
        self._actors: dict[str, Any] = {}  # by Dask key

    def call_shards(self, method: Callable[..., T], calls: ShardCalls, *, is_long: bool = False) -> list[T]:
        """Return the result of `method` for each of `calls`, which run concurrently. `is_long` lifts the timeout.

        Raises:
            LibraryError: No worker sees a shard, a worker times out, or a shard repeatedly loses its worker.
        """
        results: dict[int, T] = {}
        for attempt in range(_MAX_ATTEMPTS):
            time.sleep(attempt * _POLL_INTERVAL_SECONDS)  # lets the scheduler notice a dead worker
            placements, futures = self._place_shards([index for index in calls if index not in results]), {}
            for shard_index, placement in placements.items():
                with suppress(_ActorLostError):
                    futures[shard_index] = self._submit_call(placement, method, calls[shard_index])
            for shard_index, future in futures.items():
                with suppress(_ActorLostError):
                    results[shard_index] = pickle.loads(_wait_for_result(placements[shard_index], future, is_long))
            if not (failed := {index: placement for index, placement in placements.items() if index not in results}):
                return [results[shard_index] for shard_index in calls]
            with self._lock:
                for shard_index, placement in failed.items():
                    if self._placements.get(shard_index) is placement:
                        log.warning("The worker of shard %d is gone; opening it on another.", shard_index)
                        self._actors.pop(self._placements.pop(shard_index).future.key, None)
        raise LibraryError(f"shard {min(failed)} keeps losing its Dask worker; see the workers' logs")

    def close(self) -> None:
        """Release the actors and disconnect."""
        with self._lock:
            self._placements, self._actors, cluster, self._cluster = {}, {}, self._cluster, None
        if cluster:
            cluster.close()

    def _place_shards(self, shard_indexes: list[int]) -> dict[int, _Placement]:
        with self._lock:
            if unplaced := [index for index in shard_indexes if index not in self._placements]:
                if self._cluster is None or self._cluster.client.status != "running":
                    self._cluster = ClusterConnection(self._scheduler_address, direct_to_workers=True)
                self._cluster.wait_for_workers()
                self._create_actors(self._cluster.client, unplaced)
            return {index: self._placements[index] for index in shard_indexes}

    def _create_actors(self, client: Any, shard_indexes: list[int]) -> None:
        """Use the worker that already has a shard open; otherwise the least loaded one that can see it."""
        directories = [get_shard_directory(self._library_directory, index) for index in shard_indexes]
        responses = sorted(client.run(_inspect_worker, directories, on_error="return").items())
        workers = {address: response for address, response in responses if isinstance(response, _WorkerState)}
        actor_counts = Counter({address: len(state.actor_keys) for address, state in workers.items()})
        for shard_index, directory in zip(shard_indexes, directories, strict=True):
            candidates = [
                (_get_actor_key(directory, address) not in state.actor_keys, actor_counts[address], address)
                for address, state in workers.items()
                if directory in state.visible_directories
            ]
            if not candidates:
                raise LibraryError(f"no Dask worker can see the shard {directory}; each needs it at that path")
            is_new, _, address = min(candidates)
            actor_counts[address] += is_new
            future = client.submit(
                Shard, directory, actor=True, key=_get_actor_key(directory, address), workers=[address]
            )
            self._placements[shard_index] = _Placement(future, address)

    def _submit_call(self, placement: _Placement, method: Callable[..., object], arguments: tuple[Any, ...]) -> Any:
        if (actor := self._actors.get(placement.future.key)) is None:
            actor = self._actors[placement.future.key] = _wait_for_result(placement, placement.future, is_long=True)
        if placement.future.status != "finished":
            raise _ActorLostError
        with placement.future.client.as_current():  # an actor has no other way to find its client
            return actor.run_pickled(pickle.dumps((method, arguments)))


class _WorkerState(NamedTuple):
    visible_directories: set[Path]
    actor_keys: set[str]


def _inspect_worker(directories: list[Path], dask_worker: Any) -> _WorkerState:
    visible_directories = {directory for directory in directories if os.path.exists(directory / DATABASE_FILE_NAME)}
    return _WorkerState(visible_directories, set(map(str, dask_worker.state.actors)))


def _get_actor_key(directory: Path, worker_address: str) -> str:
    return f"eigenlens-shard-{hashlib.sha256(os.fsencode(f'{directory} {worker_address}')).hexdigest()[:32]}"


def _wait_for_result(placement: _Placement, future: Any, is_long: bool) -> Any:
    """Poll the scheduler, which knows of a dead worker at once; Dask itself would wait half a minute."""
    deadline = time.monotonic() + _QUERY_TIMEOUT_SECONDS
    while is_long or time.monotonic() < deadline:
        try:
            return future.result(_POLL_INTERVAL_SECONDS)
        except TimeoutError:
            if placement.worker_address not in placement.future.client.nthreads():
                raise _ActorLostError from None
        except (OSError, CancelledError) as error:
            if isinstance(error, OSError) and error.filename:  # an error of the shard's own disk
                raise
            raise _ActorLostError from error
    raise LibraryError(
        f"the Dask worker {placement.worker_address} has not answered for {_QUERY_TIMEOUT_SECONDS} seconds"
    )
