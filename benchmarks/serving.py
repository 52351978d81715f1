"""The HTTP API on loopback: eight clients for a minute while the indexer writes, then the cost of HTTP.

A real `eigenlens serve FOLDER` starts on a library that holds a quarter of `photos`, and indexes the rest in the
background. For the first half minute the benchmark also drops a new image into the directory, waits until a search
finds it, and drops the next. The clients, which share the machine with the server, upload files of the first
quarter and cropped copies of them without a pause. While the library changes, an answer is wrong if it does not
hold ten matches in falling order, or if a stored file does not come first as `same`. Once indexing has ended it
must also name the images that `Library.search` names, with the same verdicts. The rate is that of the last
twenty seconds or more, all after indexing. HTTP's cost is the median difference between a request on a kept
connection and the same call in Python, taken in turns.
"""

import http.client
import io
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

import eigenlens

from .harness import BenchmarkSetup, ResultTable, list_images, time_call

CLIENT_COUNT = 8
DURATION_SECONDS = 60
MIN_IDLE_SECONDS = 20
QUERY_COUNT = 100
_BOUNDARY = "eigenlens-benchmark-boundary"


@dataclass(frozen=True)
class SearchSample:
    """One search request: the query's index, its start time and duration, and its matches (None after an error)."""

    query: int
    started: float
    seconds: float
    matches: list[dict] | None  # None: an error


class LoadTestClient:
    """A minimal keep-alive HTTP client for `address`; it shares the CPU with the server."""

    def __init__(self, address: str) -> None:
        self._connection = http.client.HTTPConnection(address, timeout=60)

    def send_request(self, method: str, path: str, body: bytes | None = None) -> dict | None:
        """Send `method` to `path` with a multipart `body`. Return the JSON response, or None on any failure."""
        try:
            headers = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
            self._connection.request(method, path, body, headers)
            response = self._connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException):
            self.close()
            return None
        return json.loads(text) if response.status == 200 else None

    def search(self, image_bytes: bytes) -> list[dict] | None:
        """Return the matches for the encoded `image_bytes`, or None on any failure."""
        head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="q.jpg"\r\n\r\n'
        response = self.send_request(
            "POST", "/api/search", head.encode() + image_bytes + f"\r\n--{_BOUNDARY}--\r\n".encode()
        )
        return response and response["matches"]

    def close(self) -> None:
        """Close the connection; the next request opens a new one."""
        self._connection.close()


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    photos = list_images(setup.data / "photos")
    random.Random(setup.seed).shuffle(photos)
    work_directory = setup.work / "serving"
    shutil.rmtree(work_directory, ignore_errors=True)
    directory, initial_count = work_directory / "photos", len(photos) // 4
    _copy_files(photos[:initial_count], directory / "first")
    stored = [path.read_bytes() for path in photos[: QUERY_COUNT // 2]]
    queries = stored + [_encode_crop(path, 0.1) for path in photos[: QUERY_COUNT // 2]]
    with eigenlens.open(work_directory / "library") as library:
        library.index(directory)
        _copy_files(photos[initial_count:], directory / "rest")
        with _start_server(directory, library.path) as address:
            samples, idle_since, delays = _generate_load(address, queries, directory, photos)
            expected = [[(match.id, match.verdict) for match in library.search(query)] for query in queries]
            python, over_http = _measure_interleaved(library, address, queries)
        image_count = library.status().pictures

    rows = []
    for phase, is_idle in (("While the indexer writes", False), ("Once indexing has ended", True)):
        phase_samples = [sample for sample in samples if (sample.started >= idle_since) == is_idle]
        duration = max(sample.started + sample.seconds for sample in phase_samples) - min(
            sample.started for sample in phase_samples
        )
        errors = sum(sample.matches is None for sample in phase_samples)
        wrong_count = sum(
            _is_wrong(sample.matches, sample.query < len(stored), expected[sample.query] if is_idle else None)
            for sample in phase_samples
            if sample.matches is not None
        )
        latencies = np.percentile([sample.seconds * 1000 for sample in phase_samples], [50, 95])
        rows.append(
            [
                phase,
                f"{duration:.0f}",
                len(phase_samples),
                errors,
                wrong_count,
                f"{len(phase_samples) / duration:.1f}",
                *latencies.round(),
            ]
        )
    yield ResultTable(
        f"{CLIENT_COUNT} clients searching over HTTP, {image_count:,} pictures",
        ["Phase", "Seconds", "Searches", "Errors", "Wrong", "A second", "Median ms", "95th percentile ms"],
        rows,
    )
    yield ResultTable(
        "One client",
        ["Measure", "Median", "95th percentile"],
        [
            [name, *(f"{value:.1f}" for value in np.percentile(values, [50, 95]))]
            for name, values in (
                ("Python call, ms", python),
                ("HTTP request, ms", over_http),
                ("Added by HTTP, ms", over_http - python),
                (f"New file to first match under the load above ({len(delays)} files), s", delays),
            )
        ],
    )


def _generate_load(
    address: str, queries: list[bytes], directory: Path, photos: list[Path]
) -> tuple[list[SearchSample], float, list[float]]:
    """Return all responses, the time at which indexing ended, and each new file's delay until it was searchable."""
    stop, samples, delays = threading.Event(), [], []

    def search_until_stopped(seed: int) -> None:
        rng = random.Random(seed)
        with closing(LoadTestClient(address)) as client:
            while not stop.is_set():
                query, started = rng.randrange(len(queries)), time.perf_counter()
                matches = client.search(queries[query])
                samples.append(SearchSample(query, started, time.perf_counter() - started, matches))

    with ThreadPoolExecutor(CLIENT_COUNT) as threads, closing(LoadTestClient(address)) as client:
        start = time.perf_counter()
        clients = [threads.submit(search_until_stopped, seed) for seed in range(CLIENT_COUNT)]
        try:
            _wait_for_indexing(client)
            while time.perf_counter() - start < DURATION_SECONDS / 2 or len(delays) < 5:
                image_bytes = _encode_crop(photos[-1 - len(delays)], 0.2)
                (directory / f"new-{len(delays)}.jpg").write_bytes(image_bytes)
                delays.append(time_call(lambda image_bytes=image_bytes: _wait_until_found(client, image_bytes))[1])
            _wait_for_indexing(client)
            idle_since = time.perf_counter()
            time.sleep(max(start + DURATION_SECONDS - idle_since, MIN_IDLE_SECONDS))
        finally:
            stop.set()
        for future in clients:
            future.result()
    return samples, idle_since, delays


def _wait_for_indexing(client: LoadTestClient) -> None:
    while (state := client.send_request("GET", "/api/indexing"))["running"] or not state["report"]:
        if state["error"]:
            raise RuntimeError(state["error"])
        time.sleep(0.25)


def _wait_until_found(client: LoadTestClient, image_bytes: bytes) -> None:
    deadline = time.perf_counter() + 120
    while client.search(image_bytes)[0]["verdict"] != "same":
        if time.perf_counter() > deadline:
            raise RuntimeError("a new image was not indexed within 120 seconds")
        time.sleep(0.05)


def _is_wrong(matches: list[dict], is_stored: bool, expected: list[tuple[int, str]] | None) -> bool:
    scores = [match["score"] for match in matches]
    return (
        len(matches) != 10
        or scores != sorted(scores, reverse=True)
        or (matches[0]["verdict"] == "same") != is_stored
        or expected not in (None, [(match["id"], match["verdict"]) for match in matches])
    )


def _measure_interleaved(library: eigenlens.Library, address: str, queries: list[bytes]) -> np.ndarray:
    with closing(LoadTestClient(address)) as client:
        pairs = [
            [time_call(lambda call=call, query=query: call(query))[1] for call in (library.search, client.search)]
            for query in queries * 2
        ]
    return np.array(pairs).T * 1000


@contextmanager
def _start_server(directory: Path, library: Path) -> Iterator[str]:
    arguments = [
        "serve",
        str(directory),
        "--library",
        str(library),
        "--port",
        "0",
        "--no-browser",
        "--no-token",
        "--json",
    ]
    with subprocess.Popen([sys.executable, "-m", "eigenlens", *arguments], stdout=subprocess.PIPE) as server:
        try:
            yield urlsplit(json.loads(server.stdout.readline())["url"]).netloc
        finally:
            server.terminate()


def _copy_files(paths: list[Path], directory: Path) -> None:
    directory.mkdir(parents=True)
    for number, path in enumerate(paths):
        shutil.copyfile(path, directory / f"{number}{path.suffix}")


def _encode_crop(path: Path, margin: float) -> bytes:
    buffer = io.BytesIO()
    with Image.open(path) as image:
        box = np.array([margin, margin, 1 - margin, 1 - margin]) * (image.size * 2)
        image.convert("RGB").crop(tuple(box)).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
