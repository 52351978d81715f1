"""`--features words`, beside a plain float32 ONNX Runtime loop of the same model on all cores.

The sample is five photos of each class. Speed is that of the whole `index` command, with the graphs already built,
against the loop from files to embeddings with the model loaded. Words are the class names, as "a photo of a ...", and
are right if the first image is of that class. Look-alikes leave the query out. The loop ranks by plain cosines.
"Nothing matches" is tried on a library of every other class, with the names of all.
Logos: the three largest boxes of each brand are queries for its other photos.
The library of all photos takes about ten minutes, and stays in the work directory.
"""

import csv
import json
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import requests
from PIL import Image

import eigenlens
from eigenlens.features.choices import DEFAULT_MODELS
from eigenlens.features.inference.encoder import ImageEncoder
from eigenlens.features.inference.text import TextEncoder
from eigenlens.features.inference.weights import find_weights

from .harness import BenchmarkSetup, ResultTable, list_images, measure_latency, time_call

MODEL = DEFAULT_MODELS["words"]
TRANSFORMERS_SCRIPT = """
import json, sys, torch, transformers
from PIL import Image
paths, texts = json.load(sys.stdin)
model = transformers.AutoModel.from_pretrained(sys.argv[1])
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
processor = transformers.SiglipImageProcessorPil.from_pretrained(sys.argv[1])
pixels = processor([Image.open(path).convert("RGB") for path in paths])["pixel_values"]
ids = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")["input_ids"]
with torch.inference_mode():
    output = model(input_ids=ids, pixel_values=torch.stack([torch.as_tensor(values) for values in pixels]))
print(json.dumps([output.image_embeds.tolist(), output.text_embeds.tolist()]))
"""


def build_prompt(class_name: str) -> str:
    """Return the text query for the class `class_name`."""
    return f"a photo of a {class_name.replace('_', ' ').lower()}"


def time_command(*arguments: object) -> float:
    """Run `eigenlens` with `arguments` in a new process, and return the seconds that it took."""
    command = [sys.executable, "-m", "eigenlens", *map(str, arguments)]
    return time_call(lambda: subprocess.run(command, check=True, capture_output=True))[1]


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    """Yield the tables of SigLIP 2's precision, speed and retrieval quality, using the directories of `setup`."""
    yield from _measure_sample(setup)
    yield _measure_all_photos(setup)


def _measure_sample(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    directory, library = setup.work / "words-sample", setup.work / "words-sample.lens"
    classes = sorted(path.name for path in (setup.data / "photos").iterdir())
    for name in classes:
        (directory / name).mkdir(parents=True, exist_ok=True)
        for path in list_images(setup.data / "photos" / name)[:5]:
            shutil.copyfile(path, directory / name / path.name)
    paths, texts = list_images(directory), list(map(build_prompt, classes))
    text_encoder = TextEncoder(find_weights(MODEL, extra_files=["tokenizer.model"]))
    with ImageEncoder(MODEL, device="cpu") as encoder:
        int8_embeddings = (
            encoder.embed_images(Image.open(path) for path in paths[::31]),
            np.array([text_encoder.embed_text(text) for text in texts[::7]]),
        )
    script_input = json.dumps([list(map(str, paths[::31])), texts[::7]])
    reference_process = subprocess.run(
        [sys.executable, "-c", TRANSFORMERS_SCRIPT, MODEL],
        input=script_input,
        text=True,
        capture_output=True,
        check=True,
    )
    cosines = [
        np.vecdot(*pair)
        for pair in zip(int8_embeddings, map(np.array, json.loads(reference_process.stdout)), strict=True)
    ]
    rows = [
        [name, f"{values.mean():.4f}", f"{values.min():.4f}"]
        for name, values in zip(("Images", "Words"), cosines, strict=True)
    ]
    yield ResultTable("Cosine of 8 bits to transformers in float32", ["", "Mean", "Minimum"], rows)

    shutil.rmtree(library, ignore_errors=True)
    seconds = time_command("index", directory, "--library", library, "--features", "words", "--device", "cpu")
    with ImageEncoder(MODEL, device="cpu", use_float32=True) as float32_encoder:
        baseline_embeddings, baseline_seconds = time_call(
            lambda: float32_encoder.embed_images(Image.open(path) for path in paths)
        )
    text_encoder = TextEncoder(find_weights(MODEL), use_float32=True)
    labels = np.array([path.parent.name for path in paths])
    baseline_top_labels = labels[
        (np.array([text_encoder.embed_text(text) for text in texts]) @ baseline_embeddings.T).argmax(axis=1)
    ]
    baseline_neighbor_labels = labels[np.argsort(-baseline_embeddings @ baseline_embeddings.T)[:, 1:5]]
    with eigenlens.open(library) as opened:
        library_top_labels = [Path(opened.search_text(text, 1)[0].path).parent.name for text in texts]
        library_neighbor_labels = [
            [Path(match.path).parent.name for match in opened.search(path, 5)[1:]] for path in paths
        ]
        opened.index(exclude=[f"{name}/*" for name in classes[1::2]])
        matched = [opened.search_text(text, 1).matched for text in texts]
    rows = [
        [
            name,
            f"{len(paths) / elapsed_seconds:.1f}",
            f"{baseline_seconds / elapsed_seconds:.2f}x",
            f"{np.mean(np.array(top_labels) == classes):.1%}",
            f"{np.mean(np.array(neighbor_labels) == labels[:, None]):.1%}",
        ]
        for name, elapsed_seconds, top_labels, neighbor_labels in (
            ("`index --features words`", seconds, library_top_labels, library_neighbor_labels),
            ("float32 loop", baseline_seconds, baseline_top_labels, baseline_neighbor_labels),
        )
    ]
    header = ["", "Images a second", "Speed", "Words: first is right", "Next four share the class"]
    yield ResultTable(f"SigLIP 2 on {len(paths)} photos", header, rows)
    rows = [["In the library", f"{np.mean(matched[::2]):.0%}"], ["Not in it", f"{np.mean(matched[1::2]):.0%}"]]
    yield ResultTable("Class names said to match", ["The class is", "Matched"], rows)


def _measure_all_photos(setup: BenchmarkSetup) -> ResultTable:
    photos, path = list_images(setup.data / "photos"), setup.work / "words-photos.lens"
    time_command("index", setup.data / "photos", "--library", path, "--features", "words", "--device", "cpu")
    texts = [build_prompt(directory.name) for directory in sorted((setup.data / "photos").iterdir())]
    with eigenlens.open(path) as library:
        rankings = [(query, library.search(query, 11)[1:]) for query in photos[::8]]
        precision = np.mean(
            [Path(match.path).parent == query.parent for query, matches in rankings for match in matches]
        )
        library.search_text(texts[0])
        median, p95 = measure_latency(library.search_text, texts)
    cold_seconds = min(time_command("search", "--text", "a chair", "--library", path) for _ in range(3))
    rows = [
        ["`photos`: next ten share the class", f"{precision:.1%}"],
        ["`logos`: mean average precision", f"{100 * _measure_logo_map(setup):.1f}"],
        [f"Warm words query among {len(photos):,}: median, 95th percentile", f"{median:.0f} ms, {p95:.0f} ms"],
        ["Cold `search --text`", f"{cold_seconds:.2f} s"],
        ["A server's memory, after words and an upload", f"{_measure_server_memory(path, setup) / 1e9:.2f} GB"],
    ]
    return ResultTable("Search by subject and words", ["", "eigenlens"], rows)


def _measure_logo_map(setup: BenchmarkSetup) -> float:
    directory, path, boxes = setup.data / "logos", setup.work / "words-logos.lens", defaultdict(list)
    time_command("index", directory, "--library", path, "--features", "words", "--device", "cpu")
    with (directory / "boxes.csv").open() as file:
        for row in csv.DictReader(file):
            box = tuple(float(row[edge]) for edge in ("left", "top", "right", "bottom"))
            boxes[row["label"]].append(((box[2] - box[0]) * (box[3] - box[1]), directory / row["path"], box))
    precisions = []
    with eigenlens.open(path) as library:
        for brand, brand_boxes in boxes.items():
            for _, query, box in sorted(set(brand_boxes), reverse=True)[:3]:
                match_paths = [
                    Path(match.path) for match in library.search(query, 1000, box=box) if match.path != str(query)
                ]
                is_relevant = np.array([match_path.parent.name == brand for match_path in match_paths])
                precisions.append((is_relevant.cumsum() / np.arange(1, len(is_relevant) + 1))[is_relevant].mean())
    return float(np.mean(precisions))


def _measure_server_memory(library: Path, setup: BenchmarkSetup) -> int:
    command = [
        sys.executable,
        "-m",
        "eigenlens",
        "serve",
        "--library",
        library,
        "--port",
        "0",
        "--no-browser",
        "--json",
    ]
    command.append("--no-token")
    with psutil.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            requests.get(f"{url}api/search", params={"text": "a chair"}).raise_for_status()
            requests.post(
                f"{url}api/search", files={"image": list_images(setup.data / "objects")[0].read_bytes()}
            ).raise_for_status()
            return sum(process.memory_info().rss for process in (server, *server.children(recursive=True)))
        finally:
            server.terminate()
