"""Workers on a Dask cluster."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Executor, Future
from typing import Any

from ..results import WorkerFailure
from ..utils.cluster import ClusterConnection
from ..utils.worker_process import call_with_timeout
from ..utils.workers import Item, Result, WorkerPool


class ClusterWorkers(WorkerPool):
    """A worker pool on a Dask cluster, with the methods of its base class.

    The scheduler repeats the tasks of a worker that dies. A batch that it gives up on is isolated locally.

    Args:
        address: The scheduler.
        local_pool: Runs the batches that crash or hang on the cluster.
        direct: Send data straight to the workers instead of through the scheduler.

    Raises:
        LibraryError: The cluster is unreachable, has no workers, or runs another version.
    """

    is_remote = True

    def __init__(self, address: str, local_pool: WorkerPool, *, direct: bool) -> None:
        super().__init__(runs_model=local_pool.runs_model)
        self._cluster, self._local_pool = ClusterConnection(address, direct_to_workers=direct or None), local_pool
        self._client = self._cluster.client
        self._executor = self._client.get_executor(pure=False)

    @property
    def worker_count(self) -> int:
        return self._cluster.thread_count

    @property
    def crash_errors(self) -> tuple[type[BaseException], ...]:
        from distributed import KilledWorker

        return KilledWorker, CancelledError

    def get_executor(self) -> Executor:
        executor: Executor = self._executor
        return executor

    def cancel_tasks(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            future.cancel()

    def retry_in_isolation(
        self, function: Callable[[Sequence[Item]], Sequence[Result]], batch: Sequence[Item], on_poll: Callable[[], None]
    ) -> Sequence[Result | WorkerFailure]:
        self._cluster.wait_for_workers()
        return self._local_pool.retry_in_isolation(function, batch, on_poll)

    def close(self) -> None:
        self._client.close()

    def _submit_task(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Dask cannot stop a hung thread, so the process exits by itself, and its nanny restarts it."""
        return super()._submit_task(call_with_timeout, 2 * self.compute_timeout(*arguments), function, *arguments)

    def _wait_for_result(self, future: Future[Any], timeout_seconds: float, on_poll: Callable[[], None]) -> Any:
        """A task may queue behind other clients' for any time. Only a running one can time out."""
        while isinstance(result := super()._wait_for_result(future, timeout_seconds, on_poll), WorkerFailure):
            self._cluster.wait_for_workers()
            running_keys = (str(key) for keys in self._client.call_stack().values() for key in keys)
            if future.done() or any(key.startswith(call_with_timeout.__name__) for key in running_keys):
                break
        return result
