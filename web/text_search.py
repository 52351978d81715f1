"""The setup of text search from the site. Nothing is downloaded until the user starts it."""

import os
import threading
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..features.choices import DEFAULT_MODELS
from ..features.inference.hub import is_cached
from ..features.inference.weights import WEIGHTS_FILE
from ..library import Library
from ..results import DOWNLOAD_STAGE, Progress
from ..utils.threads import count_usable_cores, limit_blas_threads
from .indexing import IndexingService
from .jobs import Job, JobKind, JobManager

DOWNLOAD_BYTES = 1_505_000_000
_FLOPS_PER_IMAGE = 25e9  # float32 operations that take as long as one int8 inference on a CPU without VNNI
_POLL_INTERVAL_SECONDS = 0.2


class _PersistentFlag(threading.Event):
    """An event that is set while the file `path` exists, so that it reaches other processes and survives a restart.

    If the file cannot be created, the flag is set in this process alone. Poll `is_set`: `wait` does not see the file.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def is_set(self) -> bool:
        """Return whether the file exists, or the flag is set in this process."""
        return super().is_set() or os.path.exists(self._path)

    def set(self) -> None:
        """Create the file or, if that fails, set the flag in this process."""
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch()
        except OSError:
            super().set()

    def clear(self) -> None:
        """Delete the file, and clear the flag in this process."""
        super().clear()
        with suppress(OSError):  # it was not set, or the library is read-only and so cannot be indexed
            self._path.unlink()


class TextSearchSetup:
    """Adds `words` features to the library in the background.

    Pausing suspends a download, and stops the embedding of stored images, whose results so far are kept. The pause is
    stored in the library, so it applies to every server process until it is resumed.

    Args:
        library: The library to add the features to.
        jobs: Runs the work.
        indexer: Its jobs also embed images, once the library has the features.
    """

    def __init__(self, library: Library, jobs: JobManager, indexer: IndexingService) -> None:
        self._library, self._jobs, self._indexer = library, jobs, indexer
        self._read_coverage = lru_cache(1)(lambda version: (library.word_coverage(), library.count_images()))
        library.models_paused = _PersistentFlag(library.path / ".words-paused")

    def apply_action(self, action: Literal["start", "pause"]) -> None:
        """Pause the setup if `action` is "pause". Otherwise start or resume it."""
        if action == "pause":
            self._library.models_paused.set()
        else:
            self._library.models_paused.clear()
            self._jobs.start_if_idle(JobKind.TEXT_SEARCH, "Starting", self._add_features)

    def get_status(self) -> dict[str, Any]:
        """Return the fields of `schemas.TextSearchStatus`."""
        coverage, image_count = self._read_coverage(self._library.get_version())
        embedded_count, job_status = coverage.done if coverage else 0, self._jobs.get_status(JobKind.TEXT_SEARCH)
        if coverage and embedded_count == image_count:
            state = "ready"
        elif self._library.models_paused.is_set():
            state = "paused"
        elif job_status["running"] or (coverage and self._indexer.get_status()["running"]):
            state = "running"
        else:
            state = "partial" if coverage else "off"
        is_downloaded = coverage is not None or is_cached(DEFAULT_MODELS["words"], None, WEIGHTS_FILE)
        return {
            "state": state,
            "searchable": embedded_count > 0,
            "done": embedded_count,
            "pictures": image_count,
            "download_bytes": 0 if is_downloaded else DOWNLOAD_BYTES,
            "seconds": 0 if state == "ready" else round((image_count - embedded_count) * _estimate_image_seconds()),
            "progress": job_status,
        }

    def _add_features(self, job: Job) -> None:
        def report_progress(progress: Progress) -> None:
            job.set_progress_or_cancel(progress)
            while (
                progress.stage == DOWNLOAD_STAGE and self._library.models_paused.is_set()
            ):  # blocking stops the transfer
                job.stop_event.wait(_POLL_INTERVAL_SECONDS)
                job.set_progress_or_cancel(progress)

        self._library.index(features="words", progress=report_progress, stop=job.stop_event)


@cache
def _estimate_image_seconds() -> float:
    """Estimate the inference time per image on all cores, by timing a matrix product of the model's shape."""
    activations, weights = np.ones((196, 768), np.float32), np.ones((768, 768), np.float32)
    durations = []
    with limit_blas_threads():
        for _ in range(4):
            start_time = time.perf_counter()
            activations @ weights
            durations.append(time.perf_counter() - start_time)
    return _FLOPS_PER_IMAGE / (2 * activations.size * 768) * min(durations) / count_usable_cores()
