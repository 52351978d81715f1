"""Background jobs: work that outlasts the request that starts it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from werkzeug.exceptions import Conflict

from ..errors import EigenlensError
from ..results import WAIT_STAGE_PREFIX, Progress, ProgressCallback

_log = logging.getLogger(__name__)
WRITE_LOCK_TIMEOUT_SECONDS = 10.0


class JobKind(Enum):
    """Jobs of one kind run one at a time, in order. Jobs of different kinds run concurrently."""

    WATCH = auto()
    INDEX = auto()
    DUPLICATES = auto()
    TEXT_SEARCH = auto()


class _JobCancelledError(Exception):
    """Unwinds a job from inside its progress callback."""


@dataclass
class Job:
    """A queued or running job, which its task receives in order to report progress.

    Attributes:
        task: The function that does the work.
        on_error: Called with the message of an exception that `task` raises.
        stop_event: Set when the app shuts down.
        progress: The latest progress, or None while a long-lived job is idle.
    """

    task: Callable[["Job"], None]
    on_error: Callable[[str], None] | None
    stop_event: threading.Event
    progress: Progress | None

    def set_progress(self, progress: Progress | None) -> None:
        """Store `progress`. This is the callback for operations that poll `stop_event` themselves."""
        self.progress = progress

    def set_progress_or_cancel(self, progress: Progress) -> None:
        """Store `progress`, or unwind the task with an exception that is not reported if `stop_event` is set."""
        if self.stop_event.is_set():
            raise _JobCancelledError
        self.progress = progress


class JobManager:
    """Runs all background jobs of one app, and holds their progress and errors. It is thread-safe.

    Each `JobKind` has a queue, and a daemon thread while that queue is not empty. So a WSGI server that never calls
    `shut_down` can still exit.
    """

    def __init__(self) -> None:
        self._stop_event = threading.Event()
        self._condition = threading.Condition()
        self._queues: dict[JobKind, deque[Job]] = {kind: deque() for kind in JobKind}  # the first job is running
        self._errors: dict[JobKind, str] = {}

    def enqueue_job(
        self, kind: JobKind, stage: str, task: Callable[[Job], None], on_error: Callable[[str], None] | None = None
    ) -> None:
        """Run a task after the earlier jobs of its kind. This does nothing after `shut_down`.

        Args:
            kind: The queue to use. Its stored error is cleared.
            stage: The stage that is reported until the task reports progress.
            task: Called in the background with its `Job`. An exception is logged and stored for `get_error`.
            on_error: Also called with that exception's message, while the job still counts as running.
        """
        with self._condition:
            if self._stop_event.is_set():
                return
            self._errors.pop(kind, None)
            self._queues[kind].append(Job(task, on_error, self._stop_event, Progress(stage)))
            if len(self._queues[kind]) == 1:
                threading.Thread(target=self._run_queue, args=[kind], name=kind.name.lower(), daemon=True).start()

    def start_if_idle(
        self, kind: JobKind, stage: str, task: Callable[[Job], None], on_error: Callable[[str], None] | None = None
    ) -> None:
        """Call `enqueue_job` with `kind`, `stage`, `task` and `on_error`, unless a job of that kind is running."""
        with self._condition:
            if not self._queues[kind]:
                self.enqueue_job(kind, stage, task, on_error)

    def get_running_job(self, kind: JobKind) -> Job | None:
        """Return the running job of `kind`, if there is one."""
        with self._condition:
            return next(iter(self._queues[kind]), None)

    def get_progress(self, kind: JobKind) -> Progress | None:
        """Return the progress of the running job of `kind`, or None if there is none or it is idle."""
        job = self.get_running_job(kind)
        return job.progress if job else None

    def get_error(self, kind: JobKind) -> str | None:
        """Return the message of the last failure of `kind`, unless a job has been enqueued since."""
        return self._errors.get(kind)

    def get_status(self, kind: JobKind) -> dict[str, Any]:
        """Return the fields of `schemas.JobStatus` for `kind`."""
        return build_job_status(self.get_progress(kind), self.get_error(kind))

    def wait_until_idle(self, kind: JobKind, timeout_seconds: float | None = None) -> None:
        """Block until the queue of `kind` is empty, or until `timeout_seconds` have passed."""
        with self._condition:
            self._condition.wait_for(lambda: not self._queues[kind], timeout_seconds)

    def shut_down(self) -> None:
        """Signal the running jobs to stop, discard the queued ones, and wait for all of them."""
        self._stop_event.set()
        for kind in JobKind:
            self.wait_until_idle(kind)

    def _run_queue(self, kind: JobKind) -> None:
        queue, has_jobs = self._queues[kind], True
        while has_jobs:
            job = queue[0]
            try:
                if not self._stop_event.is_set():
                    job.task(job)
            except _JobCancelledError:
                pass
            except BaseException as error:  # no caller can catch it, and the queue must still advance
                self._errors[kind] = message = log_error(error)
                if job.on_error:
                    job.on_error(message)
            with self._condition:
                queue.popleft()
                has_jobs = bool(queue)
                self._condition.notify_all()


def build_job_status(progress: Progress | None, error: str | None) -> dict[str, Any]:
    """Return the fields of `schemas.JobStatus` for a job with `progress`, which is None if it is idle, and `error`."""
    stage, done, total = (progress.stage, progress.done, progress.total) if progress else (None, 0, None)
    return {"running": progress is not None, "stage": stage, "done": done, "total": total, "error": error}


def log_error(error: BaseException) -> str:
    """Log `error`, with a traceback if it is of an unexpected type, and return its message."""
    message = str(error) or type(error).__name__
    _log.error("%s", ascii(message)[1:-1], exc_info=not isinstance(error, EigenlensError | OSError))
    return message


def create_lock_timeout_callback() -> ProgressCallback:
    """Return a progress callback for a write that runs inside a request.

    It raises `Conflict` if the write is still waiting for the library's lock after `WRITE_LOCK_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + WRITE_LOCK_TIMEOUT_SECONDS

    def check_deadline(progress: Progress) -> None:
        if progress.stage.startswith(WAIT_STAGE_PREFIX) and time.monotonic() > deadline:
            raise Conflict("the library is being indexed, so nothing was changed; retry when indexing has finished")

    return check_deadline
