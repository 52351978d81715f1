"""Sharded libraries, searched locally and on a real Dask cluster."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libraries import (
    execute_sql,
    get_nonzero_counts,
    get_searchable_paths,
    record_calls,
    save_noise_images,
    start_command,
    wait_until,
)
from PIL import Image
from synthetic_images import make_scene, save_dated_scenes

import eigenlens
from eigenlens.storage.vectors.shard import get_shard_directory, get_shard_index


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    return save_noise_images(tmp_path_factory.mktemp("many"), range(400))


def get_ids_by_shard(library):
    """Return the set of image ids stored in each shard."""
    directories = (get_shard_directory(library.path, number) for number in range(library.status().shards))
    return [{image_id for (image_id,) in execute_sql(directory, "SELECT id FROM images")} for directory in directories]


def assert_complete(library, paths):
    ids_by_shard = get_ids_by_shard(library)
    assert sorted(image_id for shard_ids in ids_by_shard for image_id in shard_ids) == sorted(
        library.sample_ids(10**4)
    ) and all(ids_by_shard)
    assert get_searchable_paths(library) == set(map(str, paths))
    for path in paths[::50]:
        assert library.search(load_crop(path))[0].path == str(path)


def load_crop(path):
    return Image.open(path).crop((12, 9, 150, 112))


@given(st.binary(min_size=16, max_size=16), st.integers(1, 200))
def test_adding_a_shard_moves_images_only_to_the_new_shard(digest, shard_count):
    assert 0 <= get_shard_index(digest, shard_count) < shard_count and get_shard_index(digest, shard_count + 1) in (
        get_shard_index(digest, shard_count),
        shard_count,
    )


@pytest.mark.slow
def test_resharding_keeps_results_and_reads_no_original(library, image_paths):
    library.index(image_paths[0].parent)
    queries = [make_scene(0), *map(load_crop, image_paths[::60])]
    expected = [library.search(query, 5) for query in queries]
    for shard_count in (2, 5):
        with record_calls("read_image_bytes") as read_paths:
            assert get_nonzero_counts(library.index(shards=shard_count)) == {"unchanged": 400}
        assert (read_paths, len(get_ids_by_shard(library)), execute_sql(library, "SELECT * FROM previews")) == (
            [],
            shard_count,
            [],
        )
        assert_complete(library, image_paths)
        for query, expected_matches in zip(queries, expected, strict=True):
            matches = library.search(query, 5)
            assert [match.id for match in matches[:3]] == [match.id for match in expected_matches[:3]]
            assert [match.score for match in matches] == pytest.approx(
                [match.score for match in expected_matches], abs=0.01
            )
    with pytest.raises(eigenlens.InputError, match="only be added to"):
        library.index(shards=2)
    with eigenlens.open(get_shard_directory(library.path, 0)) as shard:
        assert {match.id for match in shard.search(make_scene(0), 999)} == get_ids_by_shard(library)[0]


@pytest.mark.slow
def test_every_operation_works_on_a_sharded_library(library, tmp_path, cli):
    paths, library_option = save_dated_scenes(tmp_path / "photos", range(12)), ("--library", library.path)
    for seed in range(6):
        Image.open(paths[seed]).reduce(2).save(tmp_path / f"photos/small{seed}.jpg", quality=90)
    assert cli("index", tmp_path / "photos", "--shards", 3, *library_option, "--json").objects[0]["added"] == 18
    groups = library.duplicates()
    assert sorted((group.keep, len(group.copies)) for group in groups) == [(str(path), 1) for path in paths[:6]]
    assert any(
        not any({group.keep_id, *group.copy_ids} <= shard_ids for shard_ids in get_ids_by_shard(library))
        for group in groups
    )
    assert len(library.tidy(yes=True, derived=True).moves) == len(library.undo_tidy().moves) == 6
    assert [match.path for match in library.search(make_scene(9), tags="odd", after="2020-10")] == [
        str(paths[9]),
        str(paths[11]),
    ]
    library.add([make_scene(50)], ["key"])
    assert library.search(make_scene(50).crop((20, 20, 300, 220)))[0].key == "key"
    library.refit()
    assert library.export(tmp_path / "all.npz") == 19
    assert len(np.load(tmp_path / "all.npz")["vectors"]) == len(
        library.read_projections(library.sample_ids(99), exclude_prior=True)[0]
    )
    forgotten_preview = library.read_preview(library.id_of(paths[7]))
    assert (library.forget(paths[7]), library.remove("key")) == (1, 1)
    assert not any(forgotten_preview[-300:] in file.read_bytes() for file in library.path.rglob("*") if file.is_file())
    paths[8].unlink()
    assert get_nonzero_counts(library.index()) == {"removed": 1, "unchanged": 16}
    assert (len(get_searchable_paths(library)), sum(map(len, get_ids_by_shard(library)))) == (16, 16)
    assert library.check().to_dict() == {"repaired": (), "problems": ()}


def test_resharding_keeps_model_embeddings(library, photos, models):
    library.index(photos, shards=2)
    library.index(features="words", model=str(models / "siglip"))
    expected = library.search_text("a car")
    library.index(shards=3)
    assert (library.search_text("a car"), library.word_coverage().done, len(expected)) == (expected, 6, 6)


@pytest.mark.slow
def test_missing_shard_raises_and_can_be_rebuilt(library, image_paths):
    library.index(image_paths[0].parent, shards=2)
    library.close()
    shutil.rmtree(directory := get_shard_directory(library.path, 1))
    for operation in (lambda: library.search(make_scene(0)), library.index, library.check):
        with pytest.raises(eigenlens.LibraryError, match=r"shard .*0001 is missing"):
            operation()
    directory.mkdir()
    assert "damaged previews" in library.check().repaired[0]
    library.index()
    next(directory.glob("*.faiss")).unlink()
    assert_complete(library, image_paths)


@pytest.mark.slow
@pytest.mark.parametrize("step", [3, 9, 14, 19, 24, 29])
def test_killed_resharding_loses_no_image(library, image_paths, step):
    library.index(image_paths[:150], shards=2)
    kill_prelude = f"""
import itertools, os
from eigenlens.storage import catalog
steps, original_update = itertools.count(1), catalog.update
catalog.update = lambda *args: os.kill(os.getpid(), 9) if next(steps) == {step} else original_update(*args)
"""
    process = start_command(
        "index", image_paths[0].parent, "--shards", 3, "--library", library.path, prelude=kill_prelude
    )
    process.communicate()
    assert process.returncode == -9 and get_searchable_paths(library) >= set(map(str, image_paths[:150]))
    library.index(image_paths[0].parent, shards=3)
    assert_complete(library, image_paths)


@pytest.mark.slow
def test_search_succeeds_during_resharding_and_refit(library, image_paths):
    library.index(image_paths[0].parent, shards=2)
    with ThreadPoolExecutor(1) as executor, eigenlens.open(library.path) as writer:
        future = executor.submit(lambda: (writer.index(shards=4), writer.refit()))
        while not future.done():
            assert len(get_searchable_paths(library)) == 400
        future.result()


def count_actors_by_pid(address):
    """Return the number of shard actors on each worker, keyed by its process id."""
    import os

    from distributed import Client

    with Client(address) as client:
        return dict(client.run(lambda dask_worker: (os.getpid(), len(dask_worker.state.actors))).values())


@pytest.fixture
def workers(cluster):
    address, start_worker = cluster
    worker_processes = [start_worker(), start_worker()]
    wait_until(lambda: len(count_actors_by_pid(address)) == 2)
    return address, worker_processes


def test_indexing_survives_worker_death(workers, library, image_paths, monkeypatch):
    address, (killed_worker, _) = workers
    monkeypatch.setattr("eigenlens.indexer.pipeline.MAX_UNCOMMITTED_RESULTS", 60)

    def kill_worker(progress):
        if progress.stage == "Reading images" and progress.done > 130 and killed_worker.poll() is None:
            assert list(count_actors_by_pid(address).values()) == [2, 2]
            killed_worker.kill()
            killed_worker.wait()

    report = library.index(image_paths[0].parent, shards=4, scheduler=address, progress=kill_worker)
    assert (report.added, report.skipped, killed_worker.poll()) == (400, (), -9)
    assert_complete(library, image_paths)


def test_search_survives_worker_death(workers, library, image_paths, monkeypatch, cli):
    address, (killed_worker, remaining_worker) = workers
    library.index(image_paths[0].parent, shards=4)
    queries = [load_crop(path) for path in image_paths[::40]]
    expected, completed_queries = [library.search(query) for query in queries], threading.Semaphore(0)
    with eigenlens.open(library.path, scheduler=address) as remote_library, ThreadPoolExecutor(3) as executor:
        results = executor.map(
            lambda query: (remote_library.search(query), completed_queries.release())[0], queries * 8
        )
        assert all(completed_queries.acquire(timeout=60) for _ in range(10))
        assert list(count_actors_by_pid(address).values()) == [2, 2]
        killed_worker.kill()
        assert list(results) == expected * 8
        cli_results = cli("search", image_paths[7], "--scheduler", address, "--library", library.path, "--json").objects
        assert (cli_results[0]["matches"][0]["path"], count_actors_by_pid(address)) == (
            str(image_paths[7]),
            {remaining_worker.pid: 4},
        )
        monkeypatch.setattr("eigenlens.utils.cluster.WORKER_WAIT_TIMEOUT_SECONDS", 1)
        remaining_worker.kill()
        with pytest.raises(eigenlens.LibraryError, match="no workers"):
            remote_library.search(queries[0])
