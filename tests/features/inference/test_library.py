import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from synthetic_images import load_sample, make_scene, save_scenes

import eigenlens
from eigenlens import ModelError
from eigenlens.indexer import backfill

pytestmark = pytest.mark.slow


@pytest.fixture
def photos(tmp_path):
    save_scenes(tmp_path / "photos", range(10))
    return tmp_path / "photos"


@pytest.fixture
def model(models, tmp_path):
    return str(shutil.copytree(models / "vit", tmp_path / "model"))


@pytest.fixture
def pop_decoded_sizes(monkeypatch, tmp_path):
    """Return a function that lists the size of each image that a worker has decoded since its previous call."""
    log = tmp_path / "decoded.txt"
    (tmp_path / "sitecustomize.py").write_text(
        "from eigenlens.media import original\noriginal_decode = original.decode_image\n"
        "def decode(*arguments, **options):\n    decoded = original_decode(*arguments, **options)\n"
        f"    print(*decoded.image.size, file=open({str(log)!r}, 'a'))\n    return decoded\n"
        "original.decode_image = decode\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))

    def pop_sizes():
        lines = log.read_text().splitlines()
        log.write_text("")
        return lines

    return pop_sizes


def read_embedding_sizes(library):
    with closing(sqlite3.connect(next(library.path.glob("*.sqlite")))) as database:
        return [len(row[-1]) for row in database.execute("SELECT * FROM embeddings")]


@pytest.mark.usefixtures("pretrained_models")
@pytest.mark.usefixtures("pretrained_models")
def test_default_model_finds_a_semantic_match(cli, photos):
    cat = load_sample("chelsea")
    cat.crop((230, 20, 451, 300)).save(photos / "cat.png")
    cat.crop((0, 0, 230, 300)).convert("L").save(photos.parent / "other half.png")
    cli("index", photos, "--features", "neural", "--device", "cpu")
    [result] = cli("search", photos.parent / "other half.png", "--json").objects
    assert (result["matches"][0]["path"], result["matches"][0]["verdict"]) == (str(photos / "cat.png"), "similar")


def test_neural_features_are_backfilled_from_originals_and_stay_enabled(library, photos, model, pop_decoded_sizes):
    library.index(photos)
    pop_decoded_sizes()
    query = make_scene(3).crop((40, 30, 280, 220)).rotate(90, expand=True)
    copy = library.search(query)[0]
    library.index(features="neural", model=model)
    assert pop_decoded_sizes() == ["320 240"] * 10
    assert copy.verdict == "copy" and library.search(query)[0] == copy
    save_scenes(photos, [10])
    library.index()
    assert pop_decoded_sizes() == ["320 240"]  # once, for the preview and the model
    assert library.status().features == "neural" and len(read_embedding_sizes(library)) == 11
    assert not library.check().problems


def test_interrupted_backfill_resumes(library, photos, model, monkeypatch):
    monkeypatch.setattr(backfill, "EMBEDDING_COMMIT_SIZE", 4)
    library.index(photos)
    stop, progress_events = threading.Event(), []
    library.index(model=model, stop=stop, progress=lambda _: read_embedding_sizes(library) and stop.set())
    assert 0 < (embedded_count := len(read_embedding_sizes(library))) < 10
    assert library.search(photos / "9.jpg")[0].verdict == "same"
    library.index(progress=progress_events.append)
    assert {event.total for event in progress_events if event.stage == "Running the model"} == {10 - embedded_count}
    assert len(read_embedding_sizes(library)) == 10 and len(library.read_projections(range(11), "neural")[0]) == 10


def test_offline_image_is_embedded_when_back_online(library, photos, model, tmp_path):
    save_scenes(tmp_path / "later", [20])
    library.index(photos)
    library.index(tmp_path / "later")
    photos.rename(tmp_path / "offline")
    assert library.index(model=model).skipped == () and len(read_embedding_sizes(library)) == 1
    (tmp_path / "offline").rename(photos)
    library.index()
    assert len(library.read_projections(range(12), "neural")[0]) == 11 and library.check().repaired == ()


def test_crash_in_preprocessing_skips_one_file(library, photos, model, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom eigenlens.features.inference.preprocessing import Preprocessor\n"
        "resize = Preprocessor.resize_image\n"
        "Preprocessor.resize_image = lambda self, image: (\n"
        "    os.kill(os.getpid(), 9) if image.width == 77 else resize(self, image))\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    make_scene(9, (77, 60)).save(photos / "poison.png")
    report = library.index(photos / "0.jpg", photos / "poison.png", model=model)
    assert (report.added, [problem.path for problem in report.skipped]) == (1, [str(photos / "poison.png")])


def test_refit_and_search_for_indexed_image_need_no_model(library, photos, model):
    library.index(photos, model=model)
    expected_ids = [match.id for match in library.search(photos / "2.jpg")]
    shutil.rmtree(model)
    with eigenlens.open(library.path) as reopened:
        reopened.refit()
        assert reopened.index().unchanged == 10
        assert [match.id for match in reopened.search(photos / "2.jpg")] == expected_ids


def test_two_revisions_are_never_mixed(library, photos, model, models):
    library.index(photos, model=model)
    shutil.copytree(models / "other", model, dirs_exist_ok=True)
    save_scenes(photos, [10])
    with eigenlens.open(library.path) as reopened:
        for call in (reopened.index, lambda: reopened.search(make_scene(20))):
            with pytest.raises(ModelError, match="has changed"):
                call()
        assert read_embedding_sizes(library) == [2 * 32] * 10
        reopened.index(model=model)
        assert read_embedding_sizes(library) == [2 * 48] * 11
    assert len(library.search(make_scene(20), k=11)) == 11


def test_model_load_failure_leaves_features_unchanged(library, photos, tmp_path):
    library.index(photos)
    with pytest.raises(ModelError, match="not a directory"):
        library.index(model=str(tmp_path / "absent"))
    assert library.status().features == "visual"


def test_single_image_library_is_searchable(library, tmp_path, model):
    [path] = save_scenes(tmp_path / "one", [0])
    library.index(path.parent, model=model)
    assert [match.path for match in library.search(make_scene(1))] == [str(path)]


def test_script_without_main_guard_recognizes_without_importing_torch(run_script, photos, model):
    code = (
        "import sys, pathlib, eigenlens\npaths = sorted(pathlib.Path(sys.argv[1]).iterdir())\n"
        "options = dict(features='neural', model=sys.argv[2])\n"
        "print(len(eigenlens.Embedder(**options).fit(paths).transform(paths)))\n"
        "print(*eigenlens.Recognizer(**options).fit(paths, list('abcdefghij')).predict(paths[:3]))\n"
        "print('torch' in sys.modules)"
    )
    assert run_script(code, photos, model).split() == ["10", "a", "b", "c", "False"]
