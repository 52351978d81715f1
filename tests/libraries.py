"""Helpers that inspect a library, and that run eigenlens commands in subprocesses."""

import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from synthetic_images import make_scene

from eigenlens.indexer import decoding
from eigenlens.media import original
from eigenlens.sources.local import files
from eigenlens.utils.workers import WorkerPool


def get_nonzero_counts(report):
    """Return the nonzero counts of an indexing `report`, keyed by field name."""
    all_counts = {name: getattr(report, name) for name in ("added", "updated", "moved", "removed", "unchanged")}
    return {name: count for name, count in all_counts.items() if count}


def get_searchable_paths(library):
    """Return the set of paths that a search of `library` returns, up to 1000."""
    return {match.path for match in library.search(make_scene(99_999), k=1000)}


def execute_sql(library, statement, *values):
    """Execute and commit `statement` in the database of `library`, a Library or its directory. Return the rows."""
    with closing(sqlite3.connect(getattr(library, "path", library) / "library.sqlite")) as connection, connection:
        return connection.execute(statement, values).fetchall()


def save_noise_images(directory, seeds):
    """Write a 160x120 JPEG of smooth noise for each of `seeds`, and return the paths. Faster than `save_scenes`."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        tint = rng.normal(128, 35, 3)
        layers = [
            Image.fromarray(rng.normal(tint, 55, (grid_size, grid_size, 3)).clip(0, 255).astype(np.uint8)).resize(
                (160, 120), 3
            )
            for grid_size in (4, 18)
        ]
        Image.blend(*layers, 0.45).save(directory / f"{seed:05}.jpg")
    return [directory / f"{seed:05}.jpg" for seed in seeds]


@contextmanager
def record_calls(name):
    """Yield the first argument of each call to the pipeline function `name`. Workers run as threads, to be observed."""
    module = {"read_image_bytes": files, "decode_image": original}.get(name, decoding)
    calls, function = [], getattr(module, name)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as executor:
        patch.setattr(WorkerPool, "get_executor", lambda self: executor)
        patch.setattr(module, name, lambda first, **options: calls.append(first) or function(first, **options))
        yield calls


def start_command(*arguments, prelude="", **options):
    """Start `eigenlens *arguments` in a new session, after the Python code `prelude`. Return its `Popen`."""
    program = f"{prelude}\nfrom eigenlens.cli import main\nmain()"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes, **options)


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and return that value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} seconds"
        time.sleep(0.02)
    return result


def patch_stat(monkeypatch, get_overrides):
    """Patch `os.stat` to simulate another file system. `get_overrides(path, status)` returns the fields to replace."""
    original_stat = os.stat

    def patched_stat(path, **options):
        status = original_stat(path, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return status if isinstance(path, int) else SimpleNamespace(**fields | get_overrides(os.fsdecode(path), status))

    monkeypatch.setattr(os, "stat", patched_stat)
