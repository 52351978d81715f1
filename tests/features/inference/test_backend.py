"""The inference backend and its workers, on tiny ONNX models. None of these tests needs torch."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from synthetic_images import make_scene, save_scenes

from eigenlens import ModelError
from eigenlens.features.inference.batching import MAX_BATCH_SIZE, DynamicBatcher
from eigenlens.features.inference.encoder import ImageEncoder
from eigenlens.features.inference.worker_pool import InferenceWorkerPool

SCENES = [make_scene(seed, (80, 60)) for seed in range(12)]
CRASH_ON_WHITE = """
import os
from eigenlens.features.inference.preprocessing import Preprocessor
normalize = Preprocessor.normalize_pixels
def crash_on_white(self, pixels):
    return os.kill(os.getpid(), 9) if pixels.min() == 255 else normalize(self, pixels)
Preprocessor.normalize_pixels = crash_on_white
"""


def find_model_processes():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return {child for child in children if any("onnxruntime" in mapping.path for mapping in child.memory_maps())}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def embed_in_workers(onnx_models):
    encoder = ImageEncoder(onnx_models / "dinov2", device="cpu", in_process=True)
    encoder.download_model()

    def embed_images(workers):
        images, batches = SCENES, [range(start, start + 3) for start in range(0, len(SCENES), 3)]
        results = workers.map(lambda indices: encoder.embed_images(images[index] for index in indices), batches)
        return [embedding for _, embedding in results]

    return embed_images


@pytest.mark.slow
def test_only_the_backend_holds_the_model_and_embeddings_are_unchanged(onnx_models, embed_in_workers):
    earlier_processes = find_model_processes()
    with closing(InferenceWorkerPool()) as workers:
        embeddings = embed_in_workers(workers)
        [backend] = find_model_processes() - earlier_processes
        assert backend.pid != workers.run_task(os.getpid)
    assert not backend.is_running()
    assert_array_equal(embeddings, ImageEncoder(onnx_models / "dinov2", device="cpu").embed_images(SCENES))


@pytest.mark.slow
def test_idle_backend_exits_and_restarts_on_demand(embed_in_workers):
    earlier_processes = find_model_processes()
    with closing(InferenceWorkerPool(idle_seconds=3)) as workers:
        expected = embed_in_workers(workers)
        [backend] = find_model_processes() - earlier_processes
        wait_until(lambda: not backend.is_running())
        assert_array_equal(embed_in_workers(workers), expected)


@pytest.mark.slow
def test_backend_rejects_a_wrong_key_and_keeps_serving(embed_in_workers):
    with closing(InferenceWorkerPool()) as workers:
        expected = embed_in_workers(workers)
        with pytest.raises(AuthenticationError):
            Client(workers._ensure_backend().address, authkey=b"wrong")
        assert_array_equal(embed_in_workers(workers), expected)


@pytest.mark.slow
def test_backend_crash_skips_one_file(library, onnx_models, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASH_ON_WHITE)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    save_scenes(tmp_path / "photos", range(10))
    Image.new("RGB", (80, 60), "white").save(white_path := tmp_path / "photos" / "5-white.png")
    report = library.index(tmp_path / "photos", model=str(onnx_models / "dinov2"))
    assert report.added == len(library.read_projections(range(12), "neural")[0]) == 10
    assert [(skip.path, skip.reason) for skip in report.skipped] == [(str(white_path), "the model crashed on it")]


@pytest.mark.slow
def test_dask_workers_run_the_model_without_a_backend(library, onnx_models, tmp_path):
    distributed = pytest.importorskip("distributed")
    save_scenes(tmp_path / "photos", range(6))
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster:
        library.index(tmp_path / "photos", model=str(onnx_models / "dinov2"), scheduler=cluster.scheduler_address)
    assert len(library.read_projections(range(8), "neural")[0]) == 6


@pytest.mark.slow
def test_verbose_prints_stage_timings(cli, onnx_models, tmp_path):
    save_scenes(tmp_path / "photos", range(4))
    result = cli("index", tmp_path / "photos", "--features", "words", "--model", onnx_models / "siglip", "--verbose")
    stages = {line[:14].strip() for line in result.stderr.splitlines() if line.startswith("  ")}
    assert stages >= {"load model", "decode", "preprocess", "describe", "infer", "write"}
    assert "Stages" not in cli("index").stderr


class BlockingNetwork:
    """Embeds a number as itself once `released` is set, and fails on a negative one."""

    def __init__(self):
        self.batch_sizes, self.released = [], threading.Event()

    def embed_pixels(self, numbers):
        self.batch_sizes.append(len(numbers))
        self.released.wait()
        if min(numbers) < 0:
            raise ModelError("negative input")
        return [np.array([number]) for number in numbers]


@pytest.mark.parametrize("seed", range(3))
def test_waiting_requests_are_merged_and_each_gets_its_own_embeddings(seed):
    sizes = np.random.default_rng(seed).integers(1, 33, 40)
    requests = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    batcher = DynamicBatcher(network := BlockingNetwork())
    with ThreadPoolExecutor(len(requests)) as threads:
        futures = [threads.submit(batcher.embed_images, requests[0])]
        wait_until(lambda: network.batch_sizes)
        futures += [threads.submit(batcher.embed_images, request) for request in requests[1:]]
        wait_until(lambda: batcher._requests.qsize() == len(requests) - 1)
        network.released.set()
    for request, future in zip(requests, futures, strict=True):
        assert_array_equal(future.result()[0].ravel(), request)
    assert MAX_BATCH_SIZE <= max(network.batch_sizes) < MAX_BATCH_SIZE + 32


def test_batcher_reports_an_error_and_keeps_serving():
    batcher = DynamicBatcher(network := BlockingNetwork())
    network.released.set()
    with pytest.raises(ModelError, match="negative"):
        batcher.embed_images([-1])
    assert batcher.embed_images([7])[0].tolist() == [[7]]
