"""Neural features beside the plain transformers loop: the model's image processor, float32, batches of 16.

Speed: 200 photos from their files to embeddings, with the model loaded and warm, on the CPU. The whole command
also starts up, loads the model and builds the pixel feature spaces.
Objects: each image is a query, and the count is how many of the top 4, itself included, show its object.
Photos: every eighth photo is a query, and the figure is the precision at 10 for its class. Our figures
come from `Library.search`, and the loop's from cosines. The loop takes about five minutes on two cores to
embed all the photos, so it does that only when EIGENLENS_FULL is set. Its embeddings stay in the work directory.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import eigenlens
from eigenlens.features.choices import DEFAULT_MODELS
from eigenlens.features.inference.encoder import ImageEncoder
from eigenlens.features.preview import DECODE_AREA
from eigenlens.media.image import decode_image

from .harness import BenchmarkSetup, ResultTable, list_images, time_call

BASELINE_SCRIPT = """
import sys, time, numpy, torch, transformers
from PIL import Image
name, output, paths = sys.argv[1], sys.argv[2], sys.stdin.read().splitlines()
processor = transformers.BitImageProcessorPil.from_pretrained(name)
model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()

@torch.inference_mode()
def embed_files(paths):
    inputs = processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt")
    return model(**inputs).pooler_output

embed_files(paths[:16])
start = time.perf_counter()
embeddings = torch.cat([embed_files(paths[offset : offset + 16]) for offset in range(0, len(paths), 16)])
embeddings = torch.nn.functional.normalize(embeddings).numpy()
numpy.savez(output, embeddings=embeddings, seconds=time.perf_counter() - start)
"""


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    """Yield the tables of DINOv2's speed and retrieval quality, using the data and work directories of `setup`."""
    objects, photos = list_images(setup.data / "objects"), list_images(setup.data / "photos")
    libraries = {name: setup.work / f"neural-{name}.lens" for name in ("objects", "photos")}
    seconds = {name: _time_indexing(setup.data / name, path) for name, path in libraries.items()}
    yield _measure_speed(setup, photos[:: max(len(photos) // 200, 1)][:200], len(photos) / seconds["photos"])
    library_rankings = [
        _rank_with_library(libraries["objects"], objects, 4),
        _rank_with_library(libraries["photos"], photos[::8], 11),
    ]
    baseline = [_rank_by_cosine(setup, objects, 1, 4), None]
    if os.environ.get("EIGENLENS_FULL"):
        baseline[1] = _rank_by_cosine(setup, photos, 8, 11)
    rows = [
        [
            name,
            _format_view_count(objects, object_rankings),
            _format_class_precision(photos[::8], photo_rankings) if photo_rankings else "not run",
        ]
        for name, (object_rankings, photo_rankings) in (
            ("eigenlens", library_rankings),
            ("Plain float32 loop", baseline),
        )
    ]
    yield ResultTable("Neural look-alikes", ["", "Objects: views in the top 4", "Photos: same class"], rows)


def _time_indexing(directory, library):
    shutil.rmtree(library, ignore_errors=True)
    command = [sys.executable, "-m", "eigenlens", "index", directory, "--library", library, "--features", "neural"]
    return time_call(partial(subprocess.run, [*command, "--device", "cpu"], check=True, capture_output=True))[1]


def _run_baseline(paths, output):
    command = [sys.executable, "-c", BASELINE_SCRIPT, DEFAULT_MODELS["neural"], output]
    subprocess.run(command, input="\n".join(map(str, paths)), text=True, check=True, capture_output=True)
    return dict(np.load(output))


def _measure_speed(setup, paths, command_rate):
    baseline = _run_baseline(paths, setup.work / "plain-speed.npz")
    baseline_rate = len(paths) / baseline["seconds"]
    rows = [["Plain float32 loop", f"{baseline_rate:.1f}", "1.0x", ""]]
    for name, use_float32 in (("eigenlens in 8 bits", False), ("eigenlens in float32", True)):
        with ImageEncoder(device="cpu", use_float32=use_float32) as encoder:
            encoder.embed_images(decode_image(path).image for path in paths[:16])
            embeddings, seconds = time_call(
                partial(encoder.embed_images, (decode_image(path, area=DECODE_AREA).image for path in paths))
            )
        rate, agreement = len(paths) / seconds, np.vecdot(embeddings, baseline["embeddings"]).mean()
        rows.append([name, f"{rate:.1f}", f"{rate / baseline_rate:.2f}x", f"{agreement:.3f}"])
    rows.append(
        ["`index --features neural` of all photos", f"{command_rate:.1f}", f"{command_rate / baseline_rate:.2f}x", ""]
    )
    return ResultTable("DINOv2-small on the CPU", ["", "Images a second", "Speed", "Mean cosine to the loop's"], rows)


def _rank_with_library(path, queries, k):
    with eigenlens.open(path) as library:
        return [[Path(match.path) for match in matches] for _, matches in library.search_many(queries, k)]


def _rank_by_cosine(setup, paths, step, k):
    cache_path = setup.work / f"baseline-{len(paths)}.npz"
    embeddings = (np.load(cache_path) if cache_path.exists() else _run_baseline(paths, cache_path))["embeddings"]
    return [[paths[index] for index in ranking] for ranking in np.argsort(-embeddings[::step] @ embeddings.T)[:, :k]]


def _format_view_count(queries, rankings):
    def get_object_id(path):
        return int(path.stem.removeprefix("ukbench")) // 4

    counts = [
        sum(get_object_id(path) == get_object_id(query) for path in ranking)
        for query, ranking in zip(queries, rankings, strict=True)
    ]
    return f"{np.mean(counts):.3f}"


def _format_class_precision(queries, rankings):
    same_class = [
        path.parent == query.parent for query, ranking in zip(queries, rankings, strict=True) for path in ranking[1:]
    ]
    return f"{np.mean(same_class):.1%}"
