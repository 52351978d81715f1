"""`index --features words` beside a PyTorch DataLoader loop that only embeds; the models' precisions; and PCA.

The device is CUDA if torch finds one. Otherwise the same code runs on CPU tensors, on a few images. The models have
the default architectures and random weights, so nothing is downloaded. The input is the JPEGs of `camera`, the same
reduced to 800 pixels, and the 300-pixel `photos`, each repeated with different comment segments, in the page cache.

The loop has a worker on every core, pinned memory and float16, and normalizes on the device. It is timed from the
start of its workers, with a warm model. eigenlens is timed from the same point to the end of `index`, so fitting
and writing count. Start-up, which includes listing the files, is the rest of each process's time.
"""

import io
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

from eigenlens.utils.threads import count_usable_cores

from .harness import BenchmarkSetup, ResultTable, list_images, time_call

# For each image set: the number of files on a GPU, and the loop's batch size.
IMAGE_SETS = {"camera": (4_000, 32), "web": (30_000, 64), "photos": (30_000, 64)}
CPU_IMAGE_COUNT = 96


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    """Yield the tables of indexing speed, stage timings, model precisions and PCA, using the directories of `setup`."""
    device = run_job(setup, "create_models")["device"]
    speed_rows, stage_rows = [], []
    for name, (image_count, batch_size) in IMAGE_SETS.items():
        if device == "cpu":
            image_count, batch_size = CPU_IMAGE_COUNT, 8
        directory = write_distinct_copies(load_image_set(setup.data, name), setup.work / f"gpu-{name}", image_count)
        shutil.rmtree(library := setup.work / "gpu.lens", ignore_errors=True)
        results = {"DataLoader loop": run_job(setup, "run_dataloader", directory, device, batch_size, False)}
        if name != "photos":
            results["...with `Image.draft`"] = run_job(setup, "run_dataloader", directory, device, batch_size, True)
        results["eigenlens"] = run_job(setup, "run_index", directory, device, library)
        for method, result in results.items():
            ratio = result["rate"] / results["DataLoader loop"]["rate"]
            seconds = result["process_seconds"] - result["seconds"], result["process_seconds"]
            speed_rows.append(
                [f"{image_count:,} {name}", method, f"{result['rate']:,.1f}", f"{ratio:.2f}x"]
                + [f"{value:.1f}" for value in seconds]
            )
        stage_rows += [[name, stage, f"{value:.2f}"] for stage, value in results["eigenlens"]["stages"].items()]
    header = ["Images", "Method", "Images a second", "Speed", "Start-up, s", "Whole process, s"]
    yield ResultTable(f"SigLIP 2 base on {device}, {count_usable_cores()} cores", header, speed_rows)
    yield ResultTable("Stages of `index`, summed over processes", ["Images", "Stage", "Seconds"], stage_rows)
    header = ["Model", "Precision", "Batch size", "Images a second", "Minimum cosine to float32"]
    yield ResultTable(
        f"The models alone on {device}", header, run_job(setup, "time_models", setup.data, device)["rows"]
    )
    header = ["Samples", "Method", "Seconds", "Variance, of numpy's"]
    yield ResultTable("PCA to 128 components", header, run_job(setup, "time_pca", device)["rows"])


def load_image_set(data_directory: Path, name: str) -> list[bytes]:
    """Return the JPEG files of the set `name`, a key of `IMAGE_SETS`."""
    if name != "web":
        return [path.read_bytes() for path in list_images(data_directory / name)]
    contents = []
    for path in list_images(data_directory / "camera"):
        image = Image.open(path)
        image.thumbnail((800, 800))
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        contents.append(buffer.getvalue())
    return contents


def write_distinct_copies(contents: list[bytes], directory: Path, image_count: int) -> Path:
    """Fill `directory`, unless it exists, with `image_count` copies of the JPEG `contents` that differ in a comment."""
    if not directory.exists():
        directory.mkdir()
        for index, content in enumerate(islice(cycle(contents), image_count)):
            (directory / f"{index:06}.jpg").write_bytes(b"\xff\xd8\xff\xfe\x00\x0a%08d" % index + content[2:])
    return directory


def run_job(setup: BenchmarkSetup, name: str, *arguments: object) -> dict:
    """Call the function `name` of `gpu_jobs` in a new process, and return its result with `process_seconds` added."""
    environment = os.environ | {
        "HF_HUB_CACHE": str(setup.work / "gpu-hub"),
        "HF_HUB_OFFLINE": "1",
        "EIGENLENS_CACHE": str(setup.work / "gpu-cache"),
    }
    command = [sys.executable, "-m", f"{__package__}.gpu_jobs", name, json.dumps(arguments, default=str)]
    output, seconds = time_call(lambda: subprocess.check_output(command, env=environment, text=True))
    return json.loads(output.splitlines()[-1]) | {"process_seconds": seconds}
