"""Progress reporting on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from ..results import Progress, ProgressCallback

if TYPE_CHECKING:
    import rich.progress


class _ProgressDisplay:
    """Draws a bar if stderr is a terminal, and otherwise prints a line every ten seconds. Short jobs show nothing."""

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._is_terminal = sys.stderr.isatty()
        self._stage_starts: dict[str, tuple[float, int]] = {}  # each stage's start time and initial count
        self._next_update_time = time.monotonic() + (0.3 if self._is_terminal else 2)

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        if progress.stage not in self._stage_starts or progress.done <= self._stage_starts[progress.stage][1]:
            self._stage_starts[progress.stage] = now, progress.done
        if now < self._next_update_time:
            return
        self._next_update_time = now + (0.1 if self._is_terminal else 10)
        start_time, start_count = self._stage_starts[progress.stage]
        rate = (progress.done - start_count) / (now - start_time) if now > start_time else 0
        counts = _format_counts(progress, rate)
        if not self._is_terminal:
            click.echo(f"{progress.stage} {counts}", err=True)
            return
        if self._bar is None:
            self._bar = _start_bar()
        for task_id in self._bar.task_ids:  # `update` cannot set a total back to unknown
            self._bar.remove_task(task_id)
        self._bar.add_task(progress.stage, total=progress.total, completed=progress.done, counts=counts)

    def remove_bar(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


def _format_counts(progress: Progress, rate: float) -> str:
    if progress.total is None:
        return f"{progress.done:,}" if progress.done else ""
    counts = f"{progress.done:,} of {progress.total:,}"
    if not rate:
        return counts
    remaining_time = timedelta(seconds=round((progress.total - progress.done) / rate))
    return f"{counts}, {rate:,.0f} per second, {remaining_time} left"


def _start_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TextColumn("{task.fields[counts]}"),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.start()
    return bar


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a progress callback that writes to stderr. Its bar is removed when the `with` block ends."""
    display = _ProgressDisplay()
    try:
        yield display
    finally:
        display.remove_bar()
