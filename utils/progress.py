"""Progress reporting and cancellation for long jobs."""

import threading
from dataclasses import dataclass

from ..results import Progress, ProgressCallback, ignore_progress


class JobStoppedError(Exception):
    """The caller's `stop` event was set. Committed work stays."""


@dataclass(frozen=True)
class ProgressReporter:
    """Passes a job's progress to `callback`, and cancels the job at its next report once `stop` is set."""

    callback: ProgressCallback = ignore_progress
    stop: threading.Event | None = None

    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None:
        """Report that `done` of `total` steps of `stage` are complete.

        Raises:
            JobStoppedError: `stop` is set.
        """
        if self.stop and self.stop.is_set():
            raise JobStoppedError
        self.callback(Progress(stage, done, total))
