"""The largest library of `scale` beside the same images in four shards, on a Dask scheduler and four workers.

All run on this machine, so they share its cores: what counts is the coordinator's own CPU time, and each worker's
memory. The workers are started afresh for the searches. A worker's memory is its peak.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from distributed import Client

from .harness import BenchmarkSetup, ResultTable
from .scale import measure_search_in_subprocess, prepare_largest_library, run_command

SHARD_COUNT = 4


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    work_directory, directories, unsharded = prepare_largest_library(setup)
    shutil.rmtree(sharded := work_directory / "sharded.lens", ignore_errors=True)
    with start_cluster(work_directory) as (address, workers):
        options = "--shards", SHARD_COUNT, "--scheduler", address, "--library", sharded
        seconds, cpu_seconds, peak_bytes, output = run_command(
            "index", work_directory / "planted", *directories, *options
        )
        count = json.loads(output)["added"]
        sharded_metrics = {
            "Indexed a second": f"{count / seconds:,.0f}",
            "Pictures for each second of the coordinator's CPU time": f"{count / cpu_seconds:,.0f}",
            "The coordinator's peak memory while indexing": f"{peak_bytes / 1e9:.2f} GB",
            "The largest worker's": _format_peak_memory(workers),
            "Disk a picture": f"{sum(file.stat().st_size for file in sharded.rglob('*')) / count / 1e3:.1f} kB",
        }
    print(sharded_metrics, file=sys.stderr)
    with start_cluster(work_directory) as (address, workers):
        sharded_metrics |= measure_search_in_subprocess(work_directory, sharded, address)
        sharded_metrics["The largest worker's memory, searching"] = _format_peak_memory(workers)
    unsharded_metrics = measure_search_in_subprocess(work_directory, unsharded)
    rows = [[name, unsharded_metrics.get(name, ""), metric] for name, metric in sharded_metrics.items()]
    yield ResultTable(f"{count:,} pictures", ["", "One library", f"{SHARD_COUNT} shards"], rows)


@contextmanager
def start_cluster(work_directory: Path) -> Iterator[tuple[str, list[psutil.Popen]]]:
    """Run a local Dask cluster with its scheduler file in `work_directory`; yield its address and worker processes."""
    (file := work_directory / "scheduler.json").unlink(missing_ok=True)
    local_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    roles = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * SHARD_COUNT]
    processes = [
        psutil.Popen([sys.executable, "-m", "dask", *role, *local_options], stderr=subprocess.DEVNULL) for role in roles
    ]
    try:
        while not (file.exists() and file.read_text()):
            time.sleep(0.1)
        with Client(address := json.loads(file.read_text())["address"]) as client:
            client.wait_for_workers(SHARD_COUNT)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()


def _format_peak_memory(workers: list[psutil.Popen]) -> str:
    statuses = (Path(f"/proc/{worker.pid}/status").read_text() for worker in workers)
    return f"{max(int(status.partition('VmHWM:')[2].split()[0]) for status in statuses) * 1024 / 1e9:.2f} GB"
