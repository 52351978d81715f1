"""Fault tolerance: killed processes, full disks, corrupt files and concurrent writers."""

import json
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from libraries import (
    execute_sql,
    get_nonzero_counts,
    get_searchable_paths,
    save_noise_images,
    start_command,
    wait_until,
)
from PIL import Image
from sqlalchemy import create_engine
from synthetic_images import make_scene

import eigenlens
from eigenlens.storage import schema
from eigenlens.utils import workers

# Small batch sizes, so that a few hundred images exercise the same code paths as a million.
SMALL_BATCHES_PRELUDE = """
from eigenlens.indexer import pipeline, refit
from eigenlens.storage.vectors import local, segments
pipeline.MAX_UNCOMMITTED_RESULTS = local.BATCH_SIZE = 20
segments.MAX_PENDING_DURING_RUN = 40
refit.TRAINING_SAMPLE_SIZE = pipeline.TRAINING_SAMPLE_SIZE = 100
"""
# Sends itself SIGKILL at the nth step. A step is a commit or a finished write of a FAISS file.
KILL_AT_STEP_PRELUDE = """
import os, itertools
from eigenlens.storage import catalog
from eigenlens.storage.vectors import segments
steps = itertools.count(1)
def wrap_with_kill(function):
    return lambda *args, **kwargs: os.kill(os.getpid(), 9) if next(steps) == {} else function(*args, **kwargs)
segments.compute_file_checksum = wrap_with_kill(segments.compute_file_checksum)
catalog.update = wrap_with_kill(catalog.update)
"""


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    return save_noise_images(tmp_path_factory.mktemp("many"), range(300))


def assert_crops_match(library, paths):
    for path in paths:
        best_match = library.search(Image.open(path).crop((10, 8, 150, 112)), k=1)[0]
        assert (best_match.path, best_match.verdict) == (str(path), "copy")


def assert_workers_exited(process):
    def has_live_worker():
        for stat_path in Path("/proc").glob("[0-9]*/stat"):
            try:
                state, _, _, session = stat_path.read_text().rpartition(")")[2].split()[:4]
            except OSError:
                continue
            if int(session) == process.pid and state != "Z":
                return True
        return False

    wait_until(lambda: not has_live_worker(), 30)


@pytest.mark.slow
def test_repeatedly_killed_index_stays_consistent_and_resumes(library, image_paths):
    committed_counts = []
    for step in (1, 4, 9, 7, 13, 12, 17, 23):
        process = start_command(
            "index",
            image_paths[0].parent,
            "--library",
            library.path,
            prelude=SMALL_BATCHES_PRELUDE + KILL_AT_STEP_PRELUDE.format(step),
        )
        process.communicate()
        assert_workers_exited(process)
        if process.returncode == 0:
            break
        assert process.returncode == -9
        committed_counts.append(library.status().images)
        assert_crops_match(library, [library.details(image_id).path for image_id in library.sample_ids(2)])
    assert committed_counts == sorted(committed_counts)
    assert len({count for count in committed_counts if 0 < count < 300}) > 0
    library.index(image_paths[0].parent)
    assert get_searchable_paths(library) == set(map(str, image_paths))
    assert library.check().to_dict() == {"repaired": (), "problems": ()}
    assert {path.name for path in library.path.glob("*.faiss")} == {
        row[0] for row in execute_sql(library, "SELECT name FROM segments")
    }


@pytest.mark.slow
@pytest.mark.parametrize("step", [2, 11, 26])
def test_killed_refit_keeps_results_and_resumes(library, image_paths, step):
    library.index(image_paths[0].parent)
    expected_matches, old_bases = library.search(make_scene(0)), execute_sql(library, "SELECT id FROM bases")
    process = start_command(
        "refit", "--library", library.path, prelude=SMALL_BATCHES_PRELUDE + KILL_AT_STEP_PRELUDE.format(step)
    )
    process.communicate()
    assert process.returncode == -9
    assert library.search(make_scene(0)) == expected_matches
    inactive_bases = execute_sql(library, "SELECT id FROM bases WHERE NOT active")
    library.refit()
    assert set(inactive_bases) <= set(execute_sql(library, "SELECT id FROM bases WHERE active")) - set(old_bases)
    assert_crops_match(library, image_paths[::60])


@pytest.mark.slow
@pytest.mark.parametrize("step", [2, 5])
def test_killed_compaction_restores_no_forgotten_image(library, image_paths, tmp_path, step):
    library.index(shutil.copytree(image_paths[0].parent, tmp_path / "copy"))
    process = start_command(
        "forget",
        tmp_path / "copy" / image_paths[7].name,
        "--library",
        library.path,
        prelude=KILL_AT_STEP_PRELUDE.format(step),
    )
    process.communicate()
    assert process.returncode == -9
    assert len(get_searchable_paths(library)) == 299
    assert library.search(image_paths[7])[0].verdict == "similar"


@pytest.mark.slow
def test_sigint_keeps_committed_images(library, image_paths):
    delay_prelude = (
        "import time; from eigenlens.utils import progress; "
        "progress.ProgressReporter.__call__ = lambda *_: time.sleep(0.02)"
    )
    process = start_command(
        "index", image_paths[0].parent, "--library", library.path, prelude=SMALL_BATCHES_PRELUDE + delay_prelude
    )
    committed_count = wait_until(lambda: library.status().images)
    os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate()
    assert_workers_exited(process)
    assert (process.returncode, "Traceback" in stderr) == (1, False)
    assert library.index().unchanged >= committed_count


@pytest.mark.slow
def test_full_disk_is_reported_and_the_library_stays_consistent(indexed, photos, image_paths):
    file_size_limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))"
    process = start_command("index", image_paths[0].parent, "--library", indexed.path, prelude=file_size_limit)
    _, stderr = process.communicate()
    assert (process.returncode, "is full" in stderr, "Traceback" in stderr) == (1, True, False)
    assert indexed.search(make_scene(1))[0].path == str(photos / "1.jpg")
    indexed.index()
    assert (indexed.status().images, indexed.check().problems) == (306, ())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected_reason"), [("os.kill(os.getpid(), 11)", "crashed"), ("time.sleep(600)", "hung")]
)
def test_decoder_crash_or_hang_skips_only_its_file(library, photos, tmp_path, monkeypatch, fault, expected_reason):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\nfrom PIL import ImageFile\nreal = ImageFile.ImageFile.load\n"
        f"ImageFile.ImageFile.load = lambda image: {fault} if image.width == 77 else real(image)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(workers, "BATCH_TIMEOUT_SECONDS", 5)
    make_scene(9, (77, 60)).save(photos / "2 poison.png")
    report = library.index(photos)
    assert report.added == 6
    assert [(problem.path, expected_reason in problem.reason) for problem in report.skipped] == [
        (str(photos / "2 poison.png"), True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("corrupt", [None, lambda data: data[:-100], lambda data: data[:-300] + bytes(300)])
def test_corrupt_faiss_file_is_rebuilt(indexed, corrupt):
    query = make_scene(2).crop((30, 30, 250, 200))
    expected_matches = indexed.search(query)
    for trigger_repair in (lambda: indexed.search(query), indexed.check):
        index_paths = list(indexed.path.glob("*.faiss"))
        for path in index_paths:
            path.write_bytes(corrupt(path.read_bytes())) if corrupt else path.unlink()
        result = trigger_repair()
        assert indexed.search(query) == expected_matches
    assert len(result.repaired) == len(index_paths) == 4
    assert indexed.check().repaired == ()


@pytest.mark.slow
def test_check_repairs_previews_and_projections(indexed, photos):
    execute_sql(indexed, "UPDATE previews SET jpeg = x'00' WHERE image_id = 1")
    execute_sql(indexed, "DELETE FROM projections WHERE image_id = 2")
    repaired = indexed.check().repaired
    assert "1 missing or damaged previews" in repaired[0] and sum("projected" in line for line in repaired) == 3
    assert get_nonzero_counts(indexed.index()) == {"unchanged": 6}
    assert indexed.check().repaired == ()


@pytest.mark.slow
def test_second_writer_waits_and_reports_the_lock_holder(library, photos):
    second_writers = []

    def start_second_writer(progress):
        if not second_writers:
            second_writers.append(start_command("index", photos, "--library", library.path, "--json"))
            assert f"Waiting for process {os.getpid()}" in second_writers[0].stderr.readline()

    assert library.index(photos, progress=start_second_writer).added == 6
    assert json.loads(second_writers[0].communicate()[0])["unchanged"] == 6


@pytest.mark.slow
def test_search_succeeds_during_writes_and_sees_new_images(indexed, photos, image_paths):
    for command in (["index", image_paths[0].parent], ["refit"]):
        process = start_command(*command, "--library", indexed.path, prelude=SMALL_BATCHES_PRELUDE)
        while process.poll() is None:
            best_match = indexed.search(make_scene(3))[0]
            assert (best_match.path, best_match.verdict) == (str(photos / "3.jpg"), "copy")
        assert (process.communicate()[0] != "", process.returncode) == (True, 0)
    assert_crops_match(indexed, image_paths[::100])


@pytest.mark.slow
def test_read_only_library_is_searchable(indexed, photos, monkeypatch):
    indexed.close()
    next(indexed.path.glob("patches*.faiss")).unlink()
    expected_files = {path: path.read_bytes() for path in indexed.path.iterdir()}
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)  # root ignores permission bits
    assert indexed.search(make_scene(1).crop((40, 30, 260, 200)))[0].path == str(photos / "1.jpg")
    with pytest.raises(eigenlens.LibraryError, match="read-only"):
        indexed.index()
    assert {path: path.read_bytes() for path in indexed.path.iterdir()} == expected_files


@pytest.mark.slow
def test_newer_schema_is_rejected_without_changes(indexed, photos, cli):
    indexed.close()
    execute_sql(indexed, "UPDATE alembic_version SET version_num = '9999'")
    expected_files = {path: path.read_bytes() for path in indexed.path.iterdir()}
    for command in (["index", photos], ["status"], ["check"]):
        assert "newer eigenlens" in cli(*command, "--library", indexed.path, status=1).stderr
    assert {path: path.read_bytes() for path in indexed.path.iterdir()} == expected_files


def test_nonempty_directory_is_not_made_a_library(photos, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "mine.faiss").touch()
    with pytest.raises(eigenlens.LibraryError, match="holds other files"):
        eigenlens.open(tmp_path / "work").index(photos)


@pytest.mark.slow
def test_library_with_deleted_database_is_recreated(indexed, photos):
    indexed.close()
    (indexed.path / "library.sqlite").unlink()
    assert indexed.index(photos).added == 6
    assert len(list(indexed.path.glob("*.faiss"))) == 4


@pytest.mark.slow
def test_migrations_match_the_schema(indexed):
    engine = create_engine(f"sqlite:///{indexed.path}/library.sqlite")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (compare_metadata(context, schema.metadata), context.get_current_revision()) == ([], schema.REVISION)
    engine.dispose()


@pytest.mark.slow
@pytest.mark.parametrize("has_events", [True, False])
def test_watch_indexes_changes_and_holds_no_lock_while_idle(library, photos, monkeypatch, has_events):
    if not has_events:
        monkeypatch.setattr("watchfiles.watch", lambda *directories, **options: iter(()))
    stop = threading.Event()
    reports = library.watch(photos, stop=stop, rescan_seconds=3600 if has_events else 0.2)
    assert next(reports).added == 6
    library.refit()
    (photos.parent / "incoming").mkdir()
    make_scene(20).save(photos.parent / "incoming" / "new.jpg")
    (photos.parent / "incoming").rename(photos / "trip")
    assert next(reports).added == 1
    assert library.search(make_scene(20))[0].path == str(photos / "trip" / "new.jpg")
    make_scene(21).save(photos / os.fsdecode(b"caf\xe9.jpg"))
    assert next(reports).added == 1
    (photos / "0.jpg").unlink()
    assert next(reports).removed == 1
    stop.set()
    assert list(reports) == []
