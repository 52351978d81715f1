"""A process pool that isolates failures: a worker that crashes or hangs loses the result of one item only."""

import math
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from ..errors import LibraryError
from ..results import WorkerFailure
from .timings import StageTimings, add_stage_timings, call_with_timings
from .worker_process import defer_interrupts, initialize_worker

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_TIMEOUT_SECONDS = 40.0  # counted from when all earlier batches are done
IDLE_TIMEOUT_SECONDS = 30
# Enough pending batches to keep the workers busy while the writer commits.
PENDING_BATCHES_PER_WORKER = 48
MAX_PENDING_BATCHES = 512
MODEL_LOAD_TIMEOUT_SECONDS = 600.0  # added if a batch may have to wait for a model to load
_POLL_INTERVAL_SECONDS = 0.25
_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Without these, glibc unmaps each large array when it is freed, and the next one page-faults again.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}


class WorkerPool:
    """A pool of worker processes, which start on demand and exit when idle.

    Args:
        max_workers: Upper limit on the number of processes, which share the cores equally. None is one per core.
        idle_seconds: A process exits after this long without a task. None keeps it until `close`.
        runs_model: Whether tasks may load a pretrained model, which lengthens their timeout.

    Attributes:
        is_remote: Whether the workers may be on other machines.
    """

    is_remote = False

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        idle_seconds: float | None = IDLE_TIMEOUT_SECONDS,
        runs_model: bool = False,
    ) -> None:
        self.runs_model = runs_model
        self._max_workers, self._idle_seconds = max_workers, idle_seconds
        self._executors: dict[int, Any] = {}  # by process id: a fork must not use its parent's
        self._executor_lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the settings only: an unpickled pool starts separate processes."""
        return partial(WorkerPool, self._max_workers, idle_seconds=self._idle_seconds, runs_model=self.runs_model), ()

    @property
    def worker_count(self) -> int:
        """The number of tasks that can run at once."""
        from loky import cpu_count

        return int(min(cpu_count(), self._max_workers or cpu_count()))

    @property
    def crash_errors(self) -> tuple[type[BaseException], ...]:
        """The exception types that a future raises if its worker died, or was killed for another thread's task."""
        from loky.process_executor import ShutdownExecutorError

        return BrokenExecutor, ShutdownExecutorError

    def get_executor(self) -> Executor:
        """Return the calling process's executor, and create it if necessary."""
        from loky import ProcessPoolExecutor, cpu_count  # unlike multiprocessing's, its workers don't rerun the script

        with self._executor_lock:
            if (pid := os.getpid()) not in self._executors:
                # A daemonic process may not have children, which could be orphaned. These exit with their parent.
                multiprocessing.current_process().daemon = False
                thread_limits = dict.fromkeys(_THREAD_LIMIT_VARIABLES, str(cpu_count() // self.worker_count))
                self._executors[pid] = ProcessPoolExecutor(
                    self.worker_count,
                    timeout=self._idle_seconds,
                    initializer=initialize_worker,
                    initargs=(pid,),
                    env=thread_limits | _MALLOC_ENVIRONMENT,
                )
            executor: Executor = self._executors[pid]
            return executor

    def start_workers(self, warm_up: Callable[..., object], *arguments: object) -> list[Future[Any]]:
        """Start all processes, submit `warm_up(*arguments)` once per process, and return the futures."""
        return [self._submit_task(warm_up, *arguments) for _ in range(self.worker_count)]

    def run_task(self, function: Callable[..., Result], *arguments: object) -> Result | WorkerFailure:
        """Return `function(*arguments)` from a worker, with no timeout, or a `WorkerFailure` if the worker crashed.

        An exception raised by `function` is raised here.
        """
        future = self._submit_task(partial(call_with_timings, function), *arguments)
        response: tuple[Result, StageTimings] | WorkerFailure = self._wait_for_result(future, math.inf, lambda: None)
        if isinstance(response, WorkerFailure):
            self.close()
            return response
        add_stage_timings(response[1])
        return response[0]

    def compute_timeout(self, batch: Iterable[object]) -> float:
        """Return the timeout of `batch` in seconds.

        An item's `size` attribute, if present, is a file size in bytes. Each megabyte adds a second, for slow storage.
        """
        return (
            BATCH_TIMEOUT_SECONDS
            + MODEL_LOAD_TIMEOUT_SECONDS * self.runs_model
            + sum(getattr(item, "size", 0) for item in batch) / 1e6
        )

    def cancel_tasks(self, futures: Iterable[Future[Any]]) -> None:
        """Cancel the unfinished `futures`. A local pool does that by killing its processes."""
        self.close()

    def close(self) -> None:
        """Kill the worker processes. The next task starts new ones."""
        with self._executor_lock:
            executor = self._executors.pop(os.getpid(), None)
        if executor:
            executor.shutdown(kill_workers=True)

    def map(
        self,
        function: Callable[[Sequence[Item]], Sequence[Result]],
        batches: Iterable[Sequence[Item]],
        on_poll: Callable[[], None] = lambda: None,
        batches_per_worker: int = PENDING_BATCHES_PER_WORKER,
    ) -> Generator[tuple[Item, Result | WorkerFailure], None, None]:
        """Apply `function` to each batch, with a bounded number of batches pending.

        Args:
            function: Picklable. Returns one result for each item of a batch, and accepts an empty batch.
            batches: The batches, which are consumed lazily.
            on_poll: Called a few times per second while waiting. It may raise to cancel.
            batches_per_worker: Number of pending batches per worker, up to `MAX_PENDING_BATCHES` in total.

        Yields:
            Each item with its result, in input order. The result is a `WorkerFailure` if the item crashed its worker
            or timed out.

        Raises:
            LibraryError: Workers fail even on an empty batch.
        """
        remaining_batches, timed_function = iter(batches), partial(call_with_timings, function)
        pending: deque[tuple[Sequence[Item], Future[Any]]] = deque()
        max_pending = min(batches_per_worker * self.worker_count, max(MAX_PENDING_BATCHES, 2 * self.worker_count))
        try:
            while True:
                pending.extend(
                    (batch, self._submit_task(timed_function, batch))
                    for batch in islice(remaining_batches, max_pending - len(pending))
                )
                if not pending:
                    return
                response = self._wait_for_result(pending[0][1], self.compute_timeout(pending[0][0]), on_poll)
                if not isinstance(response, WorkerFailure):
                    results, timings = response
                    add_stage_timings(timings)
                    yield from zip(pending.popleft()[0], results, strict=True)
                    continue
                # Any pending batch may have broken the pool, so each is retried in isolation.
                suspect_batches = [batch for batch, _ in pending]
                self.cancel_tasks(future for _, future in pending)
                pending.clear()
                for batch in suspect_batches:
                    yield from zip(batch, self.retry_in_isolation(function, batch, on_poll), strict=True)
        finally:
            if pending:
                self.cancel_tasks(future for _, future in pending)

    def retry_in_isolation(
        self, function: Callable[[Sequence[Item]], Sequence[Result]], batch: Sequence[Item], on_poll: Callable[[], None]
    ) -> Sequence[Result | WorkerFailure]:
        """Run a batch with nothing else pending and, if it fails, each item separately, to identify the faulty ones.

        Args:
            function: As for `map`.
            batch: The items.
            on_poll: As for `map`.

        Returns:
            A result or a `WorkerFailure` for each item.

        Raises:
            LibraryError: Workers fail even on an empty batch.
        """
        future = self._submit_task(function, batch)
        results: Sequence[Result] | WorkerFailure = self._wait_for_result(future, self.compute_timeout(batch), on_poll)
        if not isinstance(results, WorkerFailure):
            return results
        self.cancel_tasks([future])
        if isinstance(
            self._wait_for_result(self._submit_task(function, []), 4 * self.compute_timeout([]), on_poll), WorkerFailure
        ):
            raise LibraryError("worker processes fail even on an empty batch; is the machine out of memory?")
        return (
            [results] if len(batch) == 1 else [self.retry_in_isolation(function, [item], on_poll)[0] for item in batch]
        )

    def _submit_task(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        try:
            executor = self.get_executor()
            with defer_interrupts():
                return executor.submit(function, *arguments)
        except self.crash_errors as error:
            failed_future: Future[Any] = Future()
            failed_future.set_exception(error)
            return failed_future

    def _wait_for_result(self, future: Future[Any], timeout_seconds: float, on_poll: Callable[[], None]) -> Any:
        poll_count = 0  # polls are counted, not timed, so that a system suspend causes no timeout
        while not wait([future], _POLL_INTERVAL_SECONDS).done:
            poll_count += 1
            if poll_count * _POLL_INTERVAL_SECONDS > timeout_seconds:
                return WorkerFailure(f"the decoder hung on it for {timeout_seconds:.0f} seconds")
            on_poll()
        try:
            return future.result()
        except self.crash_errors:
            return WorkerFailure("the decoder crashed on it")


def choose_batch_size(item_count: int, pool: WorkerPool, max_batch_size: int) -> int:
    """Return a size from 1 to `max_batch_size` that splits `item_count` items among all workers of `pool`."""
    return max(min(max_batch_size, item_count // (2 * pool.worker_count)), 1)


def split_into_batches(items: Sequence[Item], pool: WorkerPool, max_batch_size: int = 32) -> Iterator[Sequence[Item]]:
    """Yield consecutive slices of `items`, of at most `max_batch_size`, small enough to occupy all of `pool`."""
    size = choose_batch_size(len(items), pool, max_batch_size)
    return (items[start : start + size] for start in range(0, len(items), size))
