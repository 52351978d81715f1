"""Thread limits that keep BLAS, OpenMP and thread pools from oversubscribing the cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_DEFAULT_MAX_THREADS = 8
_lock = threading.Lock()
_blas_limits = ExitStack()
_limiting_thread_ids: list[int] = []  # one entry per active `limit_blas_threads` block


@cache
def _get_blas_controller() -> ThreadpoolController:
    # OpenMP limits apply per thread, so the modules that use OpenMP set them.
    return ThreadpoolController().select(threading_layer="pthreads")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, which is faster for small matrices, until the last thread leaves this context."""
    with _lock:
        if not _limiting_thread_ids:
            _blas_limits.enter_context(_get_blas_controller().limit(limits=1))
        _limiting_thread_ids.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _limiting_thread_ids.remove(threading.get_ident())
            if not _limiting_thread_ids:
                _blas_limits.close()


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_thread_budget() -> int:
    """Return the number of cores that the calling thread should use, at least 1.

    The process's share, which a worker receives in `OMP_NUM_THREADS`, is divided among the threads that are inside
    `limit_blas_threads`.
    """
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    core_count = min(int(thread_limit) if thread_limit.isdecimal() else _DEFAULT_MAX_THREADS, count_usable_cores())
    return max(core_count // max(len(set(_limiting_thread_ids)), 1), 1)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed on up to `get_thread_budget()` threads.

    This helps only if `function` releases the GIL. No thread outlives the call, so the process can still fork safely.
    """
    if (thread_count := min(get_thread_budget(), len(items))) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count - 1) as executor:
        futures = [executor.submit(function, item) for item in items[1:]]
        results = {0: function(items[0])}
        results |= {
            index: function(items[index]) for index in range(len(futures), 0, -1) if futures[index - 1].cancel()
        }
        return [results[index] if index in results else futures[index - 1].result() for index in range(len(items))]
