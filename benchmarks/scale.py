"""Libraries of 10,000, 100,000 and 1,000,000 images. It takes about an hour, and 15 GB of disk.

Half of the photos' classes supply the synthesized images. Of the other half's photos, three in four are planted
as originals, and the rest stay out to count false copies; a match listed in true_copies.txt is counted apart.
Commands are timed as whole processes, and their memory
is the peak sum over the process and its workers. Searches are timed in a process of their own.
EIGENLENS_SCALE, a list such as "10000 100000", picks other sizes.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

import eigenlens

from .copy_sets import load_true_copies
from .harness import BenchmarkSetup, ResultTable, list_images, time_call
from .standard_edits import write_standard_queries
from .synthesis import IMAGES_PER_DIRECTORY, synthesize_images

MAX_DUPLICATES_SIZE = 100_000
SIZES = [int(size) for size in os.environ.get("EIGENLENS_SCALE", "10000 100000 1000000").split()]


def prepare_images(setup: BenchmarkSetup, count: int) -> tuple[Path, list[Path]]:
    """Generate the planted originals, the queries and `count` synthetic images under `setup.work`, if missing.

    Returns the working directory and the directories of synthetic images.
    """
    work_directory = setup.work / "scale"
    classes = sorted((setup.data / "photos").iterdir())
    sources, others = (
        [path for directory in half for path in list_images(directory)] for half in (classes[::2], classes[1::2])
    )
    for name, per_edit in (("planted", 50), ("absent", 40)):
        if not (work_directory / f"{name}-queries" / "truth.json").exists():
            (work_directory / name).mkdir(parents=True, exist_ok=True)
            for index, path in enumerate(others):
                if (index % 4 == 0) == (name == "absent"):
                    shutil.copyfile(path, work_directory / name / f"{path.parent.name}-{path.name}")
            write_standard_queries(work_directory / name, work_directory / f"{name}-queries", per_edit, setup.seed)
    return work_directory, synthesize_images(sources, work_directory / "synthetic", count + IMAGES_PER_DIRECTORY)


def get_library_path(work_directory: Path, directories: list[Path]) -> Path:
    """Return the path in `work_directory` of the library of `directories` and the planted originals."""
    return work_directory / f"{len(directories) + 1}.lens"


def prepare_largest_library(setup: BenchmarkSetup) -> tuple[Path, list[Path], Path]:
    """Return the working directory for `setup`, the largest size's directories, and its library, built if missing."""
    work_directory, directories = prepare_images(setup, size := max(SIZES))
    directories = directories[: size // IMAGES_PER_DIRECTORY - 1]
    if not (library := get_library_path(work_directory, directories)).exists():
        run_command("index", work_directory / "planted", *directories, "--library", library)
    return work_directory, directories, library


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    work_directory, directories = prepare_images(setup, max(SIZES))
    columns = []
    for size in SIZES:
        columns.append(
            _measure_library(
                work_directory, directories[: size // IMAGES_PER_DIRECTORY - 1], list_images(directories[-1])[:100]
            )
        )
        print(columns[-1], file=sys.stderr)
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    yield ResultTable("Growing a library", ["", *(f"{size:,}" for size in SIZES)], rows)


def _measure_library(work_directory: Path, directories: list[Path], additional_images: list[Path]) -> dict[str, str]:
    library = get_library_path(work_directory, directories)
    shutil.rmtree(library, ignore_errors=True)
    seconds, cpu_seconds, peak_bytes, output = run_command(
        "index", work_directory / "planted", *directories, "--library", library
    )
    count = json.loads(output)["added"]
    metrics = {
        "Files": f"{count:,}",
        "Indexed a second": f"{count / seconds:,.0f}",
        "Pictures for each second of the writer's own CPU time": f"{count / cpu_seconds:,.0f}",
        "Peak memory while indexing": f"{peak_bytes / 1e9:.2f} GB",
        "Disk a picture": f"{sum(path.stat().st_size for path in library.iterdir()) / count / 1e3:.1f} kB",
        "Rescan with nothing changed": f"{run_command('index', '--library', library)[0]:.1f} s",
    }
    query = list_images(work_directory / "planted-queries")[0]
    cold_seconds = [run_command("search", query, "--library", library)[0] for _ in range(5)]
    metrics["`eigenlens search`: import, open and search"] = f"{np.median(cold_seconds):.2f} s"
    metrics |= measure_search_in_subprocess(work_directory, library)
    if len(directories) * IMAGES_PER_DIRECTORY <= MAX_DUPLICATES_SIZE:
        metrics["`duplicates`"] = f"{run_command('duplicates', '--library', library)[0]:.0f} s"
    before = set(library.glob("*.faiss"))
    with eigenlens.open(library) as opened:
        report, seconds = time_call(lambda: opened.index(additional_images))
    rewritten = sum(path.stat().st_size for path in set(library.glob("*.faiss")) - before)
    metrics["Adding 100 pictures"] = f"{seconds:.1f} s" if report.added == 100 else "failed"
    metrics["FAISS bytes written for them"] = f"{rewritten:,}"
    if "`duplicates`" in metrics:
        metrics["`duplicates` again, after that"] = f"{run_command('duplicates', '--library', library)[0]:.1f} s"
    return metrics


def measure_search_in_subprocess(work_directory: Path, library: Path, scheduler: str | None = None) -> dict[str, str]:
    """Measure the queries of `work_directory` against `library` in a new process, via the Dask `scheduler` if given."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(_measure_search, work_directory, library, scheduler).result()


def _measure_search(work_directory: Path, path: Path, scheduler: str | None) -> dict[str, str]:
    truth = json.loads((work_directory / "planted-queries" / "truth.json").read_text())
    known_copies = load_true_copies()

    def get_copy_group(name: str) -> str:
        return known_copies.get(Path(name).stem.replace("image_", ""), name)

    library = eigenlens.open(path, scheduler=scheduler)
    library.search(work_directory / "planted-queries" / next(iter(truth)))
    times, first_count, copy_count, started = [], 0, 0, time.process_time()
    for query, original in truth.items():
        (best, *_), seconds = time_call(lambda query=query: library.search(work_directory / "planted-queries" / query))
        times.append(seconds * 1000)
        is_correct = str(work_directory / "planted" / original) in (best.path, *best.other_paths)
        first_count, copy_count = first_count + is_correct, copy_count + (is_correct and best.verdict == "copy")
    cpu_seconds = (time.process_time() - started) / len(truth)
    absent, false_positive_count, true_copy_count = (
        json.loads((work_directory / "absent-queries" / "truth.json").read_text()),
        0,
        0,
    )
    for query, source in absent.items():
        reported_copies = [
            match for match in library.search(work_directory / "absent-queries" / query) if match.verdict == "copy"
        ]
        is_correct = [get_copy_group(Path(match.path).name) == get_copy_group(source) for match in reported_copies]
        false_positive_count, true_copy_count = (
            false_positive_count + (not all(is_correct)),
            true_copy_count + any(is_correct),
        )
    return {
        "Warm search, median": f"{np.median(times):.0f} ms",
        "Warm search, 95th percentile": f"{np.percentile(times, 95):.0f} ms",
        "The searching process's CPU time a query, mean": f"{cpu_seconds * 1000:.0f} ms",
        "Resident memory after searching": f"{psutil.Process().memory_info().rss / 1e9:.2f} GB",
        f"Original ranked first, of {len(truth)}": f"{first_count / len(truth):.1%}",
        "...and called `copy`": f"{copy_count / len(truth):.1%}",
        f"Absent photos given a false `copy`, of {len(absent)}": f"{false_positive_count / len(absent):.1%}",
        "Absent photos whose true copy was found": str(true_copy_count),
    }


def run_command(*arguments: object) -> tuple[float, float, int, str]:
    """Run `eigenlens` with `arguments`.

    Returns:
        Elapsed seconds, CPU seconds excluding workers, peak memory in bytes, and the last line of output.

    Raises:
        RuntimeError: The command failed.
    """
    start, cpu_seconds, peak_bytes = time.perf_counter(), 0.0, 0
    argv = [sys.executable, "-m", "eigenlens", *map(str, arguments), "--json"]
    with psutil.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.2)[0]
                break
            with suppress(psutil.NoSuchProcess):
                cpu_seconds = sum(process.cpu_times()[:2])
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
                )
    if process.returncode:
        raise RuntimeError(f"eigenlens {arguments[0]} failed")
    return time.perf_counter() - start, cpu_seconds, peak_bytes, output.strip().rpartition("\n")[2]
