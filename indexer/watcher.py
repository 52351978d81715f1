"""Follows file system events, and indexes the paths that change."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import watchfiles

from ..results import IndexReport, PathProblem
from ..sources.local.crawler import CrawlRules
from ..utils.text import escape_unprintable

log = logging.getLogger("eigenlens")
TARGET_POLL_INTERVAL_SECONDS = 0.5
MAX_PATHS_PER_BURST = 2000  # beyond this, a rescan is faster than visiting each path


class WatchTargets(NamedTuple):
    """The `paths` to watch, and the `rules` for what to ignore below them."""

    paths: list[bytes]
    rules: CrawlRules

    def list_existing_paths(self) -> list[bytes]:
        """Return the paths that exist now."""
        return [path for path in self.paths if os.path.exists(path)]


def watch_targets(
    read_targets: Callable[[], WatchTargets],
    stop: threading.Event,
    rescan_seconds: float,
    run_first_index: Callable[[], IndexReport],
    index_paths: Callable[[list[bytes]], IndexReport],
) -> Iterator[IndexReport]:
    """Index once, then again after each burst of events.

    Args:
        read_targets: Polled for what to watch.
        stop: Ends the iteration.
        rescan_seconds: The interval of full rescans, for shares that send no events.
        run_first_index: The first run.
        index_paths: Every later run.

    Yields:
        The first run's report, then those of the runs that changed something or met a new problem.
    """
    known_problems: set[PathProblem] | None = None
    for paths, is_rescan in _iter_changes(read_targets, stop, rescan_seconds):
        report = run_first_index() if known_problems is None else index_paths(paths)
        has_changes = report.added or report.updated or report.moved or report.removed
        problems = {*report.skipped, *report.offline}
        if not stop.is_set() and (known_problems is None or has_changes or problems - known_problems):
            yield report
        known_problems = problems if is_rescan or known_problems is None else known_problems | problems


def _iter_changes(
    read_targets: Callable[[], WatchTargets], stop: threading.Event, rescan_seconds: float
) -> Iterator[tuple[list[bytes], bool]]:
    """Yield paths to index, and whether they are a full rescan. Events are collected from before the first yield."""
    while not stop.is_set():
        targets, rescan_time, poll_time = read_targets(), 0.0, 0.0  # rescan at once: events may have been missed
        rules, existing_paths = targets.rules, targets.list_existing_paths()
        for events in _iter_event_bursts(existing_paths, stop):
            paths = {path for path in events if any(rules.is_reachable(target, path) for target in targets.paths)}
            if targets.paths and (time.monotonic() >= rescan_time or len(paths) > MAX_PATHS_PER_BURST):
                start_time = time.monotonic()
                yield targets.paths, True
                # Back off, so that rescans do not keep a slow share busy.
                rescan_time = time.monotonic() + max(rescan_seconds, min(4 * (time.monotonic() - start_time), 3600))
            elif paths:
                yield sorted(paths), False
            if time.monotonic() >= poll_time:
                (latest_paths, rules), poll_time = read_targets(), time.monotonic() + TARGET_POLL_INTERVAL_SECONDS
                if latest_paths != targets.paths or targets.list_existing_paths() != existing_paths:
                    break


def _iter_event_bursts(
    paths: Sequence[bytes], stop: threading.Event, *, ignore_errors: bool = False
) -> Iterator[list[bytes]]:
    """Yield lists of changed paths, and an empty one several times a second. It ends if the event stream breaks."""
    has_started = False
    try:
        if paths:
            for burst in watchfiles.watch(
                *map(os.fsdecode, paths),
                watch_filter=None,
                debounce=500,
                stop_event=stop,
                rust_timeout=100,
                yield_on_timeout=True,
                ignore_permission_denied=ignore_errors,  # this hides every other error too
            ):
                has_started = True
                yield [os.fsencode(path) for _, path in burst]
    except (OSError, RuntimeError, UnicodeError) as error:
        if has_started:  # one bad event, such as a name that is not Unicode; the caller starts again
            return
        log.warning(
            "Not all changes can be followed as they happen (%s); rescans will find them.",
            escape_unprintable(str(error)),
        )
        if not ignore_errors:
            yield from _iter_event_bursts(paths, stop, ignore_errors=True)
            return
    while not stop.wait(0.25):
        yield []
