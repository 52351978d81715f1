"""The indexing jobs of the site, and their combined status."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import EigenlensError
from ..library import Library
from ..results import SCAN_STAGE, IndexReport, Progress
from ..storage.lock import describe_current_process
from .jobs import Job, JobKind, JobManager, build_job_status, log_error
from .template_filters import format_count

_RETRY_INTERVAL_SECONDS = 60


class IndexingService:
    """Watches the library's roots, and queues the changes that the Library page requests.

    Args:
        library: The library to index.
        jobs: Runs the work.

    Attributes:
        last_report: The report of the latest indexing pass, if there has been one.
    """

    def __init__(self, library: Library, jobs: JobManager) -> None:
        self._library, self._jobs = library, jobs
        self._lock = threading.Lock()
        self._on_report: Callable[[IndexReport], None] = lambda report: None
        self._is_initial_pass_done = False
        self._finished_count = 0
        self._outcome: str | None = None
        self._error: str | None = None
        self.last_report: IndexReport | None = None

    def start_watching(self, directories: Sequence[Path], on_report: Callable[[IndexReport], None]) -> None:
        """Index in the background, and then follow all roots. After an error, this is retried every minute.

        Args:
            directories: Roots to add in the initial pass.
            on_report: Called with the report of each pass, including those that the Library page requests.
        """
        self._on_report = on_report
        self._is_initial_pass_done = not directories and not self._library.status().roots
        self._jobs.start_if_idle(JobKind.WATCH, SCAN_STAGE, partial(self._watch_roots, directories))

    def request_rescan(self) -> None:
        """Rescan all roots, unless a requested job is already running."""
        self._jobs.start_if_idle(
            JobKind.INDEX, SCAN_STAGE, partial(self._run_index, "The rescan", ()), self._record_error
        )

    def add_root(self, path: str) -> None:
        """Queue the indexing of the directory `path`."""
        self._jobs.enqueue_job(
            JobKind.INDEX, SCAN_STAGE, partial(self._run_index, "Indexing", [path]), self._record_error
        )

    def remove_path(self, path: str) -> None:
        """Queue `Library.forget` for `path`."""

        def forget_path(job: Job) -> None:
            file_count = self._library.forget(path)
            self._record_result(outcome=f"Removed {format_count(file_count, 'file')} of {path} from the library.")

        self._jobs.enqueue_job(JobKind.INDEX, SCAN_STAGE, forget_path, self._record_error)

    def reset_path(self, path: str) -> None:
        """Queue the removal of the directory `path` from the library, and the indexing of its present contents."""
        self.remove_path(path)
        if os.path.exists(path):
            self.add_root(path)

    def get_status(self) -> dict[str, Any]:
        """Return the fields of `schemas.IndexingStatus`."""
        progress, report = self._get_progress(), self.last_report and vars(self.last_report)
        return {
            **build_job_status(progress, self._error or self._jobs.get_error(JobKind.WATCH)),
            "ended": self._finished_count,
            "outcome": self._outcome,
            "version": self._library.get_version(),
            "report": report
            and {name: len(value) if isinstance(value, list | tuple) else value for name, value in report.items()},
        }

    def _get_progress(self) -> Progress | None:
        """Return the progress to display. A periodic rescan is hidden until it has found a change."""
        writer, watch_progress = self._library.get_writer(), self._jobs.get_progress(JobKind.WATCH)
        if watch_progress and not self._is_initial_pass_done:
            return watch_progress
        if requested_progress := self._jobs.get_progress(JobKind.INDEX):
            return requested_progress
        if writer and writer != describe_current_process():
            return Progress("Another program is changing the library")
        if not writer and (watch_job := self._jobs.get_running_job(JobKind.WATCH)):
            watch_job.progress = watch_progress = None  # a pass that changes nothing yields no report to clear it
        return watch_progress if watch_progress and watch_progress.stage != SCAN_STAGE else None

    def _watch_roots(self, directories: Sequence[Path], job: Job) -> None:
        while not job.stop_event.is_set():
            try:
                new_roots = () if self._is_initial_pass_done else directories
                reports = self._library.watch(
                    *new_roots, all_roots=True, stop=job.stop_event, progress=job.set_progress
                )
                for pass_index, report in enumerate(reports):
                    # If another job added the first root, the first pass here only repeats that job's result.
                    if pass_index or report.added or self._error or not self._is_initial_pass_done:
                        self._record_report("Indexing", report)
                    self._is_initial_pass_done = True
                    job.set_progress(None)
            except (EigenlensError, OSError) as error:
                self._record_error(log_error(error))
                job.set_progress(None)
                job.stop_event.wait(_RETRY_INTERVAL_SECONDS)

    def _run_index(self, label: str, paths: Sequence[str], job: Job) -> None:
        self._record_report(label, self._library.index(*paths, stop=job.stop_event, progress=job.set_progress))

    def _record_report(self, label: str, report: IndexReport) -> None:
        self.last_report = report
        self._on_report(report)
        outcome = f"{label} has finished: {report.format_summary()}."
        if report.offline:
            outcome += f" {format_count(len(report.offline), 'folder is', 'folders are')} offline."
        self._record_result(outcome=outcome)

    def _record_error(self, message: str) -> None:
        self._record_result(error=message)

    def _record_result(self, outcome: str | None = None, error: str | None = None) -> None:
        with self._lock:
            self._outcome, self._error, self._finished_count = outcome, error, self._finished_count + 1
