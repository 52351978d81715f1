"""A process pool for concurrent searches, since a search holds the GIL for most of its duration."""

import threading
import time
from concurrent.futures import Future
from typing import Any

from ..errors import ImageError
from ..features.registry import get_spaces
from ..library import Library
from ..media.boxes import Box
from ..media.metadata import read_header
from ..results import Match, WorkerFailure
from ..search import parallel
from ..search.query import SearchParameters
from ..storage.filters import Filter
from ..utils.threads import count_usable_cores
from ..utils.workers import IDLE_TIMEOUT_SECONDS, WorkerPool

MAX_WORKERS = 4
# Larger images are decoded in the server process, under its single pixel budget. Decoding releases the GIL.
MAX_WORKER_PIXELS = 25_000_000
MAX_WORKER_BYTES = 16_000_000


class SearchPool:
    """Runs a search in the calling thread if it is the only one, and otherwise in a worker process.

    The workers start when two searches first overlap, and exit when they are idle.

    Args:
        library: The library to search.
        enabled: If false, or on a single core, no worker is used.
    """

    def __init__(self, library: Library, *, enabled: bool) -> None:
        self._library = library
        self._workers = WorkerPool(MAX_WORKERS)
        self._enabled = enabled and count_usable_cores() > 1
        self._lock = threading.Lock()
        self._active_search_count = 0
        self._warm_up_futures: list[Future[None]] = []
        self._warm_until = 0.0

    def search_image(
        self, query: bytes | int, parameters: SearchParameters, where: Filter, box: Box | None
    ) -> list[Match]:
        """Search by image. If a worker crashes, the search is repeated in the calling thread.

        Args:
            query: An encoded image, or the id of a stored one.
            parameters: The number of matches, the verdicts and the text.
            where: Restricts the matches.
            box: The region of `query` to search for, in pixels.

        Returns:
            The matches, best first.

        Raises:
            ImageError: `query` cannot be decoded.
            NotFoundError: `query` is an unknown id.
        """
        with self._lock:
            self._active_search_count += 1
            is_concurrent = self._active_search_count > 1
        try:
            if self._enabled and is_concurrent and self._is_small(query) and self._warm_up_workers():
                results = self._workers.run_task(
                    parallel.search_in_worker, self._library.address, parameters, where, box, [query]
                )
                if isinstance(results, WorkerFailure):
                    self.close()
                elif isinstance(results[0], ImageError):
                    raise results[0]
                else:
                    return results[0]
            options: dict[str, Any] = {"box": box, "verdict": parameters.verdicts, "text": parameters.text}
            options["where"] = where
            if isinstance(query, int):
                return self._library.search_id(query, parameters.k, **options)
            return self._library.search(query, parameters.k, **options)
        finally:
            with self._lock:
                self._active_search_count -= 1

    def close(self) -> None:
        """Stop the workers. A later search can start them again."""
        self._warm_until = 0.0
        self._workers.close()

    def _is_small(self, query: bytes | int) -> bool:
        if isinstance(query, int):
            details = self._library.details(query)
            return details.size <= MAX_WORKER_BYTES and details.width * details.height <= MAX_WORKER_PIXELS
        header = read_header(query)
        return len(query) <= MAX_WORKER_BYTES and header is not None and header.pixel_count <= MAX_WORKER_PIXELS

    def _warm_up_workers(self) -> bool:
        """Start the workers unless they are running, and return whether they are ready for a search."""
        with self._lock:
            if time.monotonic() > self._warm_until:
                spaces = get_spaces(self._library.status().features)
                uses_model = any(space.requires_model for space in spaces)  # inference already uses all cores
                self._warm_up_futures = (
                    [] if uses_model else self._workers.start_workers(parallel.warm_up_worker, self._library.address)
                )
            self._warm_until = time.monotonic() + IDLE_TIMEOUT_SECONDS / 2
            return bool(self._warm_up_futures) and all(future.done() for future in self._warm_up_futures)
