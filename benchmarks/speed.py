"""Indexing and searching beside the peers. Commands are timed as whole processes, with files in the page cache.

The larger sets are a few images saved many times with different bytes appended, so that every file is read and
stored. The HEIC files carry a 320-pixel thumbnail, as a phone's do.
"""

import io
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pillow_heif
from PIL import Image, ImageOps

import eigenlens

from .harness import BenchmarkSetup, ResultTable, list_images, measure_latency, time_call
from .hash_directory import compute_pdq
from .standard_edits import write_standard_queries

EIGENLENS = [sys.executable, "-m", "eigenlens"]


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    work_directory = setup.work / "speed"
    sets, rows = _prepare_data_sets(setup.data, work_directory), []
    for name, directory in sets.items():
        count, library = len(list(directory.rglob("*.*"))), work_directory / f"{directory.name}.lens"
        shutil.rmtree(library, ignore_errors=True)
        _time_command("cat", *list(directory.rglob("*.*"))[:5000])
        index_seconds = _time_command(*EIGENLENS, "index", directory, "--library", library)
        peer_seconds = [
            _time_command(sys.executable, Path(__file__).with_name("hash_directory.py"), peer, directory)
            for peer in ("dhash", "pdq")
        ]
        size = sum(path.stat().st_size for path in library.iterdir()) / count / 1000
        rates = [f"{count / seconds:,.0f} ({seconds / index_seconds:.2f}x)" for seconds in peer_seconds]
        rows.append([f"{count:,} {name}", f"{count / index_seconds:,.0f}", *rates, f"{size:.1f} kB"])
    yield ResultTable(
        "Indexing: files a second (eigenlens's multiple of that)",
        ["", "eigenlens", "dHash", "PDQ", "Disk a file"],
        rows,
    )

    library = work_directory / "photos.lens"
    with eigenlens.open(library) as opened:
        rows = []
        for name, directory in sets.items():
            queries = sorted(directory.rglob("*.*"))
            queries = queries[:: len(queries) // 24 | 1]
            opened.search(queries[0])
            rows.append(_compare_with_pdq(name, opened, queries))
        edited = work_directory / f"edited-{setup.seed}"
        if not edited.exists():
            write_standard_queries(setup.data / "photos", edited, 15, setup.seed)
        rows.insert(0, _compare_with_pdq("Edited copies", opened, list_images(edited)))
        rows.insert(1, _compare_with_pdq("`objects`, with no copy", opened, list_images(setup.data / "objects")[::3]))
    yield ResultTable(
        "Warm search of `photos` from Python, by kind of query",
        ["", "Median", "95th percentile", "In PDQ hashes of the query"],
        rows,
    )

    query = list_images(setup.data / "objects")[0]
    commands = {
        "Importing numpy, faiss, Pillow and SQLAlchemy": [
            sys.executable,
            "-c",
            "import numpy, faiss, PIL.Image, sqlalchemy",
        ],
        "`eigenlens search`": [*EIGENLENS, "search", query, "--library", library],
        "`eigenlens compare`": [*EIGENLENS, "compare", query, query.with_name("ukbench00001.jpg")],
        "`eigenlens index`, nothing changed": [*EIGENLENS, "index", "--library", library],
        "`eigenlens --help`": [*EIGENLENS, "--help"],
    }
    times = [[_time_command(*command) for command in commands.values()] for _ in range(9)]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    rows = [[name, f"{time:.2f} s", f"{time / medians[0]:.2f}x"] for name, time in zip(commands, medians, strict=True)]
    batch_seconds = _time_command(*EIGENLENS, "search", setup.data / "objects", "--library", library)
    rows.append(["`eigenlens search` of a folder of 400", f"{batch_seconds:.2f} s", ""])
    yield ResultTable("Cold commands on `photos`", ["", "Time", "Against the imports"], rows)


def _compare_with_pdq(name: str, library: eigenlens.Library, queries: list[Path]) -> list[str]:
    median, p95 = measure_latency(library.search, queries)
    return [name, f"{median:.0f} ms", f"{p95:.0f} ms", f"{median / measure_latency(compute_pdq, queries)[0]:.1f}"]


def _time_command(*command: object) -> float:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return time_call(lambda: subprocess.run([str(argument) for argument in command], check=True, **quiet))[1]


def _prepare_data_sets(data: Path, work_directory: Path) -> dict[str, Path]:
    pillow_heif.register_heif_opener()
    camera = list_images(data / "camera")

    def encode_photos(image_format: str, side: int | None = None, **options: object) -> Iterator[bytes]:
        for path in camera:
            image, file = Image.open(path).convert("RGB"), io.BytesIO()
            (ImageOps.contain(image, (side, side)) if side else image).save(file, image_format, **options)
            yield file.getvalue()

    def write_repeated(name: str, count: int, contents: Iterator[bytes]) -> Path:
        directory = work_directory / name.replace(".", "-")
        if not directory.exists():
            originals = list(contents)
            directory.mkdir(parents=True)
            for number in range(count):
                trailer = b"\0\0\0\x0cfree" + number.to_bytes(4)  # harmless in every format, and a valid HEIF box
                (directory / f"{number:05}{Path(name).suffix}").write_bytes(
                    originals[number % len(originals)] + trailer
                )
        return directory

    return {
        "camera JPEGs": write_repeated("camera.jpg", 800, (path.read_bytes() for path in camera)),
        "300-pixel JPEGs (`photos`)": data / "photos",
        "800-pixel JPEGs": write_repeated("web.jpg", 4000, encode_photos("JPEG", 800, quality=85)),
        "progressive camera JPEGs": write_repeated(
            "progressive.jpg", 160, encode_photos("JPEG", quality=90, progressive=True)
        ),
        "1920-pixel PNGs": write_repeated("screen.png", 240, encode_photos("PNG", 1920)),
        "camera HEICs": write_repeated(
            "phone.heic", 80, encode_photos("HEIF", thumbnails=[320], enc_params={"preset": "ultrafast"})
        ),
    }
