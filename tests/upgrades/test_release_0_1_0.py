"""Files stored by release 0.1.0 open without loss.

`make_fixtures_0_1_0.py`, run by that release, wrote the files and recorded the answers.
"""

import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from filelock import FileLock
from libraries import execute_sql, start_command
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from synthetic_images import encode_image, make_scene, save_scenes

import eigenlens
from eigenlens.features import registry
from eigenlens.features.base import (
    FeatureExtractor,
    FeatureSpace,
    IndexConfig,
    ProjectionConfig,
    RankingConfig,
    run_extractors,
    select_preview_extractors,
)
from eigenlens.features.descriptors import split_global_descriptors
from eigenlens.search import compression
from eigenlens.storage import schema

RELEASE = Path(__file__).parent / "0.1.0"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())
FEATURE_SETS = ["visual", "pixels", "neural"]


@pytest.fixture
def unpack_library(tmp_path):
    def unpack_archive(features="visual"):
        shutil.unpack_archive(RELEASE / f"{features}.zip", tmp_path / features)
        return tmp_path / features

    return unpack_archive


@pytest.fixture
def make_read_only(monkeypatch):
    """Return a function that makes `os.access` deny writes. Permission bits would not apply to root."""
    return lambda: monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)


@pytest.fixture
def patch_spaces(monkeypatch):
    """Return a function that gives the spaces of `features` new recipes, to simulate a later release."""

    def change_recipes(features, names=None):
        for space in registry.get_spaces(features):
            if names is None or space.name in names:
                monkeypatch.setattr(space.extractor, "recipe", f"{space.recipe}0")
        registry.get_spaces_by_recipe.cache_clear()

    yield change_recipes
    monkeypatch.undo()
    registry.get_spaces_by_recipe.cache_clear()


def to_json_value(value):
    return json.loads(json.dumps(value))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_revision(directory):
    return execute_sql(directory, "SELECT version_num FROM alembic_version")[0][0]


def assert_complete(library, features, *, has_same_vectors=True):
    answers = ANSWERS[features]
    image_ids, status = [details["id"] for details in answers["details"]], to_json_value(library.status().to_dict())
    ignored_fields = {"library": None, "models": None} | ({} if has_same_vectors else {"bases": None})
    assert status | ignored_fields == answers["status"] | {"keys": 0, "shards": 1} | ignored_fields
    assert (status["exclude"], status["forgotten"]) == (["*.png"], ["/pictures/private"])
    for recorded_details in answers["details"]:
        assert to_json_value(library.details(recorded_details["id"]).to_dict()).items() >= recorded_details.items()
    assert len(execute_sql(library, "SELECT * FROM different")) == 1
    ranking = [match.id for match in library.search_id(library.id_of("/pictures/3.jpg"))]
    assert (ranking[0], sorted(ranking)) == (answers["ranking"][0], image_ids)
    if has_same_vectors:
        assert ranking == answers["ranking"]
        for feature_name, vectors in answers["vectors"].items():
            assert_allclose(library.read_projections(image_ids, feature_name)[1][:, :4], vectors, rtol=1e-5, atol=1e-6)
    if features != "neural":  # the fixture does not include its model
        best_match = library.search(make_scene(4).crop((10, 8, 300, 225)))[0]
        assert (best_match.path, best_match.verdict) == (
            "/pictures/4.jpg",
            "copy" if features == "visual" else "similar",
        )


@pytest.mark.parametrize("features", FEATURE_SETS)
def test_library_is_upgraded_once_without_originals_and_leaves_no_backup(unpack_library, features, caplog):
    directory = unpack_library(features)
    original_files = set(read_files(directory))
    for _ in range(2):
        with eigenlens.open(directory) as library:
            assert_complete(library, features)
    assert (get_revision(directory), caplog.text.count("Upgrading"), set(read_files(directory))) == (
        schema.REVISION,
        1,
        original_files,
    )
    assert library.check().to_dict() == {"repaired": (), "problems": ()}


@pytest.mark.parametrize("command", ["status", "index", "check", "refit", "duplicates", "export out.npz"])
def test_every_command_upgrades_the_library(unpack_library, cli, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    cli(*command.split(), "--library", directory := unpack_library())
    assert (get_revision(directory), eigenlens.open(directory).status().pictures) == (schema.REVISION, 7)


@pytest.mark.slow
def test_upgraded_library_indexes_new_images_and_erases_forgotten_ones(unpack_library, tmp_path):
    with eigenlens.open(unpack_library()) as library:
        [new_path] = save_scenes(tmp_path / "new", [20])
        assert library.index(new_path.parent).added == 1
        assert library.search(make_scene(20))[0].path == str(new_path)
        preview = library.read_preview(library.id_of("/pictures/4.jpg"))[-400:]
        assert any(preview in data for data in read_files(library.path).values())
        library.forget("/pictures/4.jpg")
        assert not any(preview in data for data in read_files(library.path).values())


@pytest.mark.parametrize("features", FEATURE_SETS)
def test_read_only_library_is_searched_without_upgrade(unpack_library, make_read_only, features):
    original_files = read_files(directory := unpack_library(features))
    make_read_only()
    with eigenlens.open(directory) as library:
        assert_complete(library, features)
    assert read_files(directory) == original_files


def test_reader_does_not_wait_for_a_writer_and_detects_the_upgrade(unpack_library):
    with FileLock((directory := unpack_library()) / "writer.lock"):
        library = eigenlens.open(directory)
        assert_complete(library, "visual")
        assert get_revision(directory) == "0001"
    with eigenlens.open(directory) as writer:
        writer.forget("/pictures/5.jpg")
    assert len(library.search(make_scene(5))) == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement", ["ADD COLUMN rank", "DROP TABLE old_state", "DELETE FROM old_emb", "UPDATE alembic"]
)
def test_killed_upgrade_leaves_the_old_schema_intact(unpack_library, statement):
    kill_prelude = (
        "from os import kill, getpid; import sqlalchemy as s\n"
        f"s.event.listen(s.Engine, 'after_cursor_execute', lambda *a: {statement!r} in a[2] and kill(getpid(), 9))"
    )
    process = start_command("status", "--library", directory := unpack_library("neural"), prelude=kill_prelude)
    process.communicate()
    assert (process.returncode, get_revision(directory)) == (-9, "0001")
    assert_complete(eigenlens.open(directory), "neural")


@pytest.mark.slow
def test_full_disk_allows_search_and_prevents_upgrade(unpack_library, tmp_path):
    file_size_limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))"
    directory, [query] = unpack_library(), save_scenes(tmp_path, [4])
    search_process = start_command("search", query, "--library", directory, prelude=file_size_limit)
    assert ("/pictures/4.jpg" in search_process.communicate()[0], search_process.returncode) == (True, 0)
    index_process = start_command("index", "--library", directory, prelude=file_size_limit)
    assert ("is full" in index_process.communicate()[1], index_process.returncode, get_revision(directory)) == (
        True,
        1,
        "0001",
    )
    assert_complete(eigenlens.open(directory), "visual")


@pytest.mark.parametrize("is_writable", [True, False])
@pytest.mark.parametrize("features", FEATURE_SETS)
def test_indexes_with_stale_recipes_are_rebuilt(unpack_library, patch_spaces, make_read_only, features, is_writable):
    original_files = read_files(directory := unpack_library(features))
    patch_spaces(features)
    if not is_writable:
        make_read_only()
    with eigenlens.open(directory) as library:
        assert_complete(library, features, has_same_vectors=False)
    if is_writable:
        assert sorted(execute_sql(directory, "SELECT recipe FROM bases")) == sorted(
            (space.recipe,) for space in registry.get_spaces(features)
        )
        assert {path.name for path in directory.glob("*.faiss")}.isdisjoint(original_files)
    else:
        assert read_files(directory) == original_files


def test_interrupted_rebuild_resumes(unpack_library, patch_spaces):
    def interrupt_projection(progress):
        if progress.stage == "Projecting images":
            raise KeyboardInterrupt

    patch_spaces("visual", ["patches"])
    with pytest.raises(KeyboardInterrupt):
        eigenlens.open(directory := unpack_library(), progress=interrupt_projection)
    assert_complete(eigenlens.open(directory), "visual", has_same_vectors=False)
    assert execute_sql(directory, "SELECT count(*), sum(active) FROM bases") == [(4, 4)]


def test_stored_rank_and_whitening_apply_until_refit(unpack_library, patch_spaces, monkeypatch):
    spaces = [
        replace(space, index=replace(space.index, projection=replace(space.index.projection, rank=16, whiten=0.3)))
        for space in registry.get_spaces("visual")
    ]
    monkeypatch.setattr(registry, "_SPACES_BY_FEATURES", {"visual": spaces})
    patch_spaces("visual", [])
    with eigenlens.open(unpack_library()) as library:
        assert_complete(library, "visual")
        library.refit()
        assert {basis.components for basis in library.status().bases} == {16}
        assert_complete(library, "visual", has_same_vectors=False)


class RowMeansExtractor(FeatureExtractor):
    recipe = "rowsums/1"

    def extract_descriptors(self, batch):
        return split_global_descriptors(batch.gray_squares.mean(axis=2))


def test_new_feature_extractor_is_one_module(unpack_library, patch_spaces, monkeypatch):
    space = FeatureSpace("rowsums", RowMeansExtractor(), IndexConfig(ProjectionConfig(8, 0.0)), RankingConfig(1.0))
    monkeypatch.setitem(registry._SPACES_BY_FEATURES, "rows", (space,))
    monkeypatch.setattr("eigenlens.features.choices.FEATURES", ("rows",))
    patch_spaces("rows", [])
    with eigenlens.open(unpack_library()) as library:
        library.index(features="rows")
        assert [basis.space for basis in library.status().bases] == ["rowsums"]
        assert library.search(make_scene(4).transpose(0))[0].path == "/pictures/4.jpg"


def test_descriptors_do_not_change_under_an_unchanged_recipe():
    saved = np.load(RELEASE / "rows.npz")
    extractors = select_preview_extractors(list(registry.get_spaces_by_recipe().values()))
    for preview_index, description in enumerate(
        run_extractors(extractors, [saved[f"preview {n}"].tobytes() for n in range(2)])
    ):
        for recipe, descriptors in description.items():  # a new recipe needs its descriptors in the fixtures
            assert_allclose(descriptors.values, saved[f"{recipe} rows {preview_index}"], atol=1e-4, err_msg=recipe)
            assert_array_equal(descriptors.geometry, saved[f"{recipe} geometry {preview_index}"], err_msg=recipe)


@pytest.mark.slow
def test_recognizer_gives_the_recorded_answer_and_accepts_examples(tmp_path):
    recognizer, expected = eigenlens.Recognizer.load(RELEASE / "visual.model"), ANSWERS["model"]
    assert (recognizer.classes_.tolist(), recognizer.n_examples_) == (["heron", "mill"], 4)
    assert recognizer.false_accept_rate == 0.1
    result = recognizer.recognize(make_scene(1))
    assert result.candidates[0].label == expected["candidates"][0]["label"] == "mill"
    assert (result.similarity, result.threshold) == pytest.approx(
        (expected["similarity"], expected["threshold"]), abs=1e-3
    )
    recognizer.save(tmp_path / "again.model")
    assert eigenlens.Recognizer.load(tmp_path / "again.model").recognize(make_scene(1)) == result
    assert recognizer.add([make_scene(7)], ["kiln"]).recognize(make_scene(7)).label == "kiln"


def test_compressed_image_opens_in_later_versions_and_newer_format_is_rejected(monkeypatch, tmp_path):
    monkeypatch.setattr(compression, "FORMAT_VERSION", compression.FORMAT_VERSION + 1)
    compressed = compression.Compressed.load(RELEASE / "compressed.npz")
    assert_array_equal(compressed.restore(), np.load(RELEASE / "restored.npy"))
    compressed.save(tmp_path / "later.npz")
    monkeypatch.undo()
    with pytest.raises(eigenlens.EigenlensError, match="newer eigenlens"):
        compression.Compressed.load(tmp_path / "later.npz")


@pytest.mark.slow
def test_migration_marks_what_the_release_read_incompletely(unpack_library, tmp_path):
    """The fixture gets the rows that the release stored for white art, a JPEG XL file and a dated JPEG."""
    directory, root = unpack_library(), tmp_path / "photos"
    root.mkdir()
    pixels = np.full((240, 320, 4), 255, np.uint8)
    pixels[..., 3] = np.where(np.asarray(make_scene(20).convert("L")) > 128, 255, 0)
    Image.fromarray(pixels).save(root / "art.png")
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2020:05:31 14:30:00"
    make_scene(21).save(root / "dated.jpg", exif=exif)
    (root / "new.jxl").write_bytes(imagecodecs.jpegxl_encode(np.asarray(make_scene(22))))
    art_id, dated_id = (details["id"] for details in ANSWERS["visual"]["details"][:2])
    execute_sql(directory, "INSERT INTO roots VALUES (?)", bytes(root))
    execute_sql(directory, "INSERT INTO folders VALUES (999, ?, NULL)", bytes(root))
    execute_sql(directory, "UPDATE state SET exclude = '[]'")
    skip_reason = "JPEG XL files are not supported; export it as JPEG or PNG"
    for name, image_id, reason in (
        ("art.png", art_id, None),
        ("dated.jpg", dated_id, None),
        ("new.jxl", None, skip_reason),
    ):
        status, digest = (root / name).stat(), hashlib.sha256((root / name).read_bytes()).digest()[:16]
        row = name.encode(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, image_id, reason
        execute_sql(directory, "INSERT INTO files VALUES (999, ?, ?, ?, ?, ?, ?, ?)", *row)
        execute_sql(directory, "UPDATE images SET digest = ? WHERE id = ?", digest, image_id)
    execute_sql(
        directory,
        "UPDATE previews SET jpeg = ? WHERE image_id = ?",
        encode_image(Image.new("RGB", (148, 111), "white")),
        art_id,
    )

    with eigenlens.open(directory) as library:
        report = library.index(root)
        assert (report.added, report.unchanged, report.skipped) == (1, 2, ())
        assert library.details(dated_id).taken == "2020-05-31T14:30:00"
        match = library.search(Image.fromarray(pixels).reduce(2))[0]
        assert (match.id, match.verdict) == (art_id, "copy")
        assert execute_sql(library, "SELECT * FROM stale_images WHERE image_id IN (?, ?)", art_id, dated_id) == []
        assert library.check().problems == ()
