"""A real Dask scheduler and workers, on loopback."""

import time

import pytest
from libraries import save_noise_images, wait_until
from synthetic_images import make_scene

import eigenlens

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


def test_index_after_worker_death_equals_local_index(cluster, library, tmp_path):
    address, start_worker = cluster
    paths = save_noise_images(tmp_path / "many", range(600))
    killed_worker, _ = start_worker(), start_worker()
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=120)

    def kill_worker(progress):
        if progress.stage == "Reading images" and progress.done > 60:
            killed_worker.kill()

    report = library.index(tmp_path / "many", scheduler=address, progress=kill_worker)
    assert (report.added, report.skipped, killed_worker.wait(10)) == (600, (), -9)
    with eigenlens.open(tmp_path / "local") as local_library:
        local_library.index(tmp_path / "many")
        for query in (make_scene(0), *paths[::150]):
            assert library.search(query) == local_library.search(query)


def test_worker_without_access_to_the_directory_raises(cluster, library, photos):
    address, start_worker = cluster
    start_worker("import eigenlens.media.image as d, pathlib; d.Path = lambda p: pathlib.Path(p + '.absent')")
    with pytest.raises(eigenlens.LibraryError, match="worker cannot see"):
        library.index(photos, scheduler=address)
    assert library.status().skips == ()


def test_file_that_hangs_a_worker_is_read_locally(cluster, library, photos, monkeypatch):
    address, start_worker = cluster
    monkeypatch.setattr("eigenlens.utils.workers.BATCH_TIMEOUT_SECONDS", 6)
    hang_prelude = "import time, eigenlens.sources.local.files as e; real = e.read_image_bytes; "
    hang_prelude += "e.read_image_bytes = lambda path: time.sleep(600) if path.endswith('3.jpg') else real(path)"
    workers = [start_worker(hang_prelude), start_worker(hang_prelude)]
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=120)
    assert library.index(photos, scheduler=address).added == 6
    wait_until(lambda: any(worker.poll() == 1 for worker in workers))


def test_queue_time_does_not_count_toward_the_timeout(cluster, library, photos, monkeypatch):
    address, start_worker = cluster
    start_worker()
    monkeypatch.setattr("eigenlens.indexer.cluster.ClusterWorkers.retry_in_isolation", None)
    monkeypatch.setattr("eigenlens.utils.workers.BATCH_TIMEOUT_SECONDS", 8)
    with distributed.Client(address) as client:
        client.submit(exec, "import eigenlens.indexer.decoding, eigenlens.utils.worker_process").result()
        blocking_task = client.submit(time.sleep, 11)
        wait_until(client.call_stack)
        assert library.index(photos, scheduler=address).added == 6 and blocking_task.done()


def test_worker_with_another_version_is_rejected(cluster, library, photos):
    address, start_worker = cluster
    start_worker(
        "import importlib.metadata as m; v = m.version; m.version = lambda n: '0.1' if n == 'eigenlens' else v(n)"
    )
    with pytest.raises(eigenlens.LibraryError, match=r"has eigenlens 0\.1;"):
        library.index(photos, scheduler=address)


def test_inference_runs_on_the_workers(cluster, library, photos, models, tmp_path):
    address, start_worker = cluster
    log_path = tmp_path / "embedded.txt"
    spy_prelude = "from eigenlens.features.inference.preprocessing import Preprocessor as F; real = F.resize_image; "
    start_worker(
        spy_prelude + f"F.resize_image = lambda *a: print(a[1].width, file=open({str(log_path)!r}, 'a')) or real(*a)"
    )
    library.index(photos, features="words", model=str(models / "siglip"), device="cpu", scheduler=address)
    assert (log_path.read_text().split().count("320"), len(library.search_text("a car"))) == (6, 6)
