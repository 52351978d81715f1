"""The decode and infer stages of indexing: a worker on every core, and one inference backend for all of them."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ...results import WorkerFailure
from ...utils.workers import IDLE_TIMEOUT_SECONDS, WorkerPool
from .client import BackendCrashError, Endpoint, call_with_backend


class InferenceWorkerPool(WorkerPool):
    """Runs tasks on one process per core, and the models that those tasks use in one backend process.

    Workers send their preprocessed pixels straight to the backend, so the writer's process never handles them. A
    crash of the backend is isolated to one item in the same way as a crash of a worker. The backend starts with
    the first task, and ends after `idle_seconds` without one.
    """

    def __init__(self, *, idle_seconds: float = IDLE_TIMEOUT_SECONDS) -> None:
        super().__init__(runs_model=True)
        self._backend_idle_seconds = idle_seconds
        self._backend, self._backend_lock = WorkerPool(1, idle_seconds=1), threading.Lock()
        self._endpoints: dict[int, Endpoint] = {}  # by process id: a fork must not use its parent's
        self._servers: dict[int, Future[None]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return InferenceWorkerPool, ()

    def close(self) -> None:
        """End the decoding workers and the backend. The next task starts them again."""
        super().close()
        with self._backend_lock:
            self._stop_backend()

    def _submit_task(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        return super()._submit_task(call_with_backend, self._ensure_backend(), function, *arguments)

    def _wait_for_result(self, future: Future[Any], timeout_seconds: float, on_poll: Callable[[], None]) -> Any:
        def supervise_backend() -> None:
            self._ensure_backend()
            on_poll()

        result = super()._wait_for_result(future, timeout_seconds, supervise_backend)
        if isinstance(result, WorkerFailure) and future.done() and isinstance(future.exception(), BackendCrashError):
            return WorkerFailure("the model crashed on it")
        return result

    def _ensure_backend(self) -> Endpoint:
        """Start the backend unless it is running, and return its endpoint."""
        from .backend import serve_requests

        with self._backend_lock:
            if (pid := os.getpid()) not in self._endpoints:
                self._endpoints[pid] = Endpoint.generate_random()
            if pid not in self._servers or self._servers[pid].done():
                self._stop_backend()
                [self._servers[pid]] = self._backend.start_workers(
                    serve_requests, self._endpoints[pid], self._backend_idle_seconds
                )
            return self._endpoints[pid]

    def _stop_backend(self) -> None:
        self._backend.close()
        if self._servers.pop(os.getpid(), None) and (address := self._endpoints[os.getpid()].address).startswith("/"):
            with suppress(FileNotFoundError):
                os.unlink(address)
