"""Seconds spent in each stage of a job, collected from the calling thread and from worker processes."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")
StageTimings = dict[str, float]

_timings: ContextVar[StageTimings | None] = ContextVar("timings", default=None)
_active_stage: ContextVar[str | None] = ContextVar("active_stage", default=None)


@contextmanager
def collect_stage_timings() -> Iterator[StageTimings]:
    """Yield a dictionary that accumulates the seconds of each stage that this thread measures or adds."""
    timings: StageTimings = {}
    token = _timings.set(timings)
    try:
        yield timings
    finally:
        _timings.reset(token)


def add_stage_timings(seconds_by_stage: Mapping[str, float]) -> None:
    """Add `seconds_by_stage` to the enclosing `collect_stage_timings`, if there is one."""
    if (timings := _timings.get()) is not None:
        for stage, seconds in seconds_by_stage.items():
            timings[stage] = timings.get(stage, 0.0) + seconds


@contextmanager
def measure_stage(stage: str | None) -> Iterator[None]:
    """Count the wall-clock time of a block, or of a decorated function, towards `stage` and not an enclosing stage.

    Args:
        stage: The stage's name, or None for a wait that counts towards no stage.
    """
    outer_stage, token, start_time = _active_stage.get(), _active_stage.set(stage), time.perf_counter()
    try:
        yield
    finally:
        seconds = time.perf_counter() - start_time
        _active_stage.reset(token)
        for name, change in ((stage, seconds), (outer_stage, -seconds)):
            if name:
                add_stage_timings({name: change})


def call_with_timings(function: Callable[..., Result], *arguments: object) -> tuple[Result, StageTimings]:
    """Return the result of `function(*arguments)` and its stage timings, for a worker to send to its parent."""
    with collect_stage_timings() as timings:
        return function(*arguments), timings
