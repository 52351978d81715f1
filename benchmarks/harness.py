"""Shared benchmark utilities. A benchmark is a module with `run_benchmark(setup) -> Iterator[ResultTable]`."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class BenchmarkSetup:
    """The inputs of a benchmark.

    Attributes:
        data: Read-only directory of the data sets.
        work: Scratch directory, shared by the benchmarks of one run.
        seed: Seed of all random choices.
    """

    data: Path  # the image sets, only read
    work: Path  # scratch space, shared by the benchmarks of one run
    seed: int


@dataclass(frozen=True)
class ResultTable:
    """A `title`, a `header` and `rows`; `str` formats them as Markdown."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return f"**{self.title}**\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def time_call(function: Callable[[], T]) -> tuple[T, float]:
    """Call `function`, and return its result and the elapsed seconds."""
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def measure_latency(call: Callable[..., object], inputs: Iterable[object]) -> tuple[float, float]:
    """Apply `call` to each of `inputs`, and return the median and 95th percentile times in milliseconds."""
    times = [time_call(lambda item=item: call(item))[1] * 1000 for item in inputs]
    return float(np.median(times)), float(np.percentile(times, 95))


def list_images(directory: Path) -> list[Path]:
    """Return the sorted paths of the JPEG, PNG and PGM files below `directory`."""
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in {".jpg", ".png", ".pgm"})
