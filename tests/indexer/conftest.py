import json
import subprocess
import sys

import pytest
from libraries import wait_until
from synthetic_images import save_scenes


@pytest.fixture
def photos(tmp_path):
    """A directory of six images, 0.jpg to 5.jpg."""
    save_scenes(tmp_path / "photos", range(6))
    return tmp_path / "photos"


@pytest.fixture
def indexed(library, photos):
    library.index(photos)
    return library


@pytest.fixture
def cluster(tmp_path):
    """Yield the address of a Dask scheduler on loopback, and a function that starts a worker process."""
    pytest.importorskip("distributed", reason="needs the cluster extra")
    processes, scheduler_file = [], tmp_path / "scheduler.json"

    def start_dask(*arguments, prelude=""):
        program = f"{prelude}\nfrom dask.__main__ import main\nmain()"
        loopback_options = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            scheduler_file,
        ]
        processes.append(subprocess.Popen([sys.executable, "-c", program, *arguments, *loopback_options], cwd=tmp_path))
        return processes[-1]

    try:
        start_dask("scheduler", "--port", "0")
        address = json.loads(wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text()))["address"]
        yield address, lambda prelude="": start_dask("worker", "--nthreads", "1", "--no-nanny", prelude=prelude)
    finally:
        for process in processes:
            process.kill()
            process.wait()
