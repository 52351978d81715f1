"""The training images live in `MODEL.examples`, and the model file reveals none of them."""

import errno
import io
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from synthetic_images import encode_image, make_scene

import eigenlens
from eigenlens import InputError, ModelError, Recognizer
from eigenlens.recognition import examples_file

FIXTURES = Path(__file__).parent.parent / "upgrades"
EXAMPLE_ARRAYS = {"pixels", "sizes", "aspects", "classes", "embeddings", "vectors", "mean", "axes", "variances"}


@pytest.fixture
def model_path(trained, tmp_path):
    trained.save(tmp_path / "faces.model")
    return tmp_path / "faces.model"


@pytest.fixture
def examples_path(model_path):
    return model_path.with_name("faces.model.examples")


@pytest.fixture(scope="module")
def other_recognizer(views):
    """Has the labels and the number of examples of `trained`, so that only the digest tells their files apart."""
    return Recognizer().fit(*views(range(8), range(4, 8)))


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def list_arrays(path):
    with zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy") for name in archive.namelist()}


@pytest.mark.slow
@pytest.mark.parametrize("features", ["visual", "pixels", "neural"])
def test_the_model_file_holds_no_image_name_or_per_image_array(save_views, tmp_path, features, request):
    paths = sorted(save_views(tmp_path / "private", range(2), range(700, 704)).glob("*/*.png"))
    model = str(request.getfixturevalue("models") / "dinov2") if features == "neural" else None
    recognizer = Recognizer(features, model=model).fit(paths[:7], list("aaaabbb"), strangers=paths[7:])
    recognizer.save(tmp_path / "model")
    model_bytes, examples_bytes = (tmp_path / "model").read_bytes(), (tmp_path / "model.examples").read_bytes()
    pixel_rows = [crop[len(crop) // 2].tobytes() for crop in recognizer.get_examples()[0].crops]
    for secret in (*pixel_rows, *(f"{path.parent.name}/{path.name}".encode() for path in paths)):
        assert (secret in model_bytes, secret in examples_bytes) == (False, True)
    assert b"private" not in model_bytes + examples_bytes
    assert not EXAMPLE_ARRAYS & list_arrays(tmp_path / "model")
    assert Recognizer.load(tmp_path / "model").recognize(paths[0]) == recognizer.recognize(paths[0])


@pytest.mark.parametrize("name", ["0.1.0/visual.model", "0.2.0/visual.model", "0.2.0/pixels.model"])
def test_saving_a_released_model_again_moves_its_examples_out(name, tmp_path):
    path = Path(shutil.copy(FIXTURES / name, tmp_path))
    path.chmod(0o600)
    assert "pixels" in list_arrays(path)
    Recognizer.load(path).save(path)
    assert not EXAMPLE_ARRAYS & list_arrays(path)
    assert Recognizer.load(path).recognize(make_scene(1)) == Recognizer.load(FIXTURES / name).recognize(make_scene(1))
    assert Path(f"{path}.examples").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["is missing", "belongs to another model", "is damaged"])
def test_an_unusable_examples_file_costs_only_evidence_and_add(
    trained, other_recognizer, model_path, examples_path, view, tmp_path, fault
):
    other_recognizer.save(tmp_path / "other")
    examples_path.unlink()
    if fault != "is missing":
        shutil.copy(tmp_path / ("other" if fault == "is damaged" else "other.examples"), examples_path)
    loaded = Recognizer.load(model_path)
    assert loaded.recognize(view(2, 9)) == replace(trained.recognize(view(2, 9)), evidence=())
    assert loaded.verify(view(60, 0), view(60, 1)) == trained.verify(view(60, 0), view(60, 1))
    assert f"{examples_path} {fault}" in loaded.examples_error_
    with pytest.raises(ModelError, match=f"faces.model.examples {fault}"):
        loaded.add([view(9, 0)], ["s9"])


def test_a_pixels_model_needs_its_examples_file(views, tmp_path):
    Recognizer("pixels").fit(*views(range(2), [0])).save(tmp_path / "model")
    (tmp_path / "model.examples").unlink()
    with pytest.raises(ModelError, match=r"`pixels` features.*model\.examples is missing"):
        Recognizer.load(tmp_path / "model")


def test_a_model_saved_apart_from_its_examples_finds_them_again(model_path, examples_path, tmp_path):
    examples_path.rename(tmp_path / "elsewhere")
    loaded = Recognizer.load(model_path).set_params(false_accept_rate=0.2)
    (tmp_path / "elsewhere").rename(examples_path)
    loaded.save(model_path)
    assert (Recognizer.load(model_path).n_examples_, Recognizer.load(model_path).false_accept_rate) == (32, 0.2)


@pytest.mark.parametrize("owner", ["user", "deleted model", "stale"])
def test_only_the_replaced_models_examples_file_is_overwritten(
    other_recognizer, model_path, examples_path, views, owner
):
    if owner == "user":
        examples_path.write_text("notes")
    elif owner == "deleted model":
        model_path.unlink()
    else:
        Recognizer().fit(*views([0], [0])).save(newer_path := model_path.with_name("newer"))
        newer_path.replace(model_path)
    before = read_directory(model_path.parent)
    with pytest.raises(InputError, match="is not the examples file of"):
        other_recognizer.save(model_path)
    assert read_directory(model_path.parent) == before
    other_recognizer.save(model_path, examples=False)
    assert examples_path.read_bytes() == before[examples_path.name]
    other_recognizer.save(model_path, overwrite=True)
    assert Recognizer.load(model_path).n_examples_ == 32


def test_an_examples_file_is_not_taken_for_a_model(trained, examples_path):
    with pytest.raises(ModelError, match="not an eigenlens model"):
        Recognizer.load(examples_path)
    with pytest.raises(InputError, match="exists"):
        trained.save(examples_path)


def test_saving_without_examples_leaves_no_images_of_the_replaced_model(trained, model_path):
    trained.save(model_path, examples=False)
    assert list(model_path.parent.iterdir()) == [model_path]
    assert Recognizer.load(model_path).examples_error_ is None


def test_a_full_disk_leaves_both_earlier_files(other_recognizer, model_path, monkeypatch):
    def fail(file, members):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = read_directory(model_path.parent)
    monkeypatch.setattr(examples_file, "write_archive", fail)
    with pytest.raises(OSError, match="No space"):
        other_recognizer.save(model_path)
    assert read_directory(model_path.parent) == before


@pytest.mark.slow
def test_a_symbolic_link_shares_its_targets_examples(model_path, view):
    (link := model_path.with_name("latest")).symlink_to(model_path)
    Recognizer.load(link).add([view(9, 0)], ["s9"]).save(link)
    assert Recognizer.load(model_path).n_examples_ == 33


@pytest.mark.slow
def test_commands(cli, save_views, tmp_path):
    first, second = save_views(tmp_path / "first", range(2), range(2)), save_views(tmp_path / "second", [2], range(2))
    model, query = tmp_path / "m", first / "s0/0.png"
    [report] = cli("train", first, "-o", model, "--features", "visual", "--json").objects
    assert report["examples"] == f"{model}.examples"
    assert f"their names are in {model}.examples" in cli("train", second, "-o", model, "--add").stdout
    assert "nearest: s0/0.png" in cli("recognize", model, query).stdout
    shipped = model.rename(tmp_path / "shipped")
    result = cli("recognize", shipped, query)
    assert ("0.png: s0" in result.stdout, "nearest" in result.stdout) == (True, False)
    assert "shipped.examples is missing" in result.stderr
    for arguments in (("train", second, "-o", shipped, "--add"), ("evaluate", shipped)):
        assert "shipped.examples is missing" in cli(*arguments, status=1).stderr
    assert "m.examples exists" in cli("train", first, "-o", model, status=1).stderr


def test_the_page_says_why_it_shows_no_examples(model_path, examples_path, library):
    examples_path.unlink()
    client = eigenlens.create_app(library, model=model_path).test_client()
    page = client.post("/recognize", data={"image": (io.BytesIO(encode_image(make_scene(0))), "query.jpg")}).text
    assert ("nearest examples are not shown" in page, str(model_path.parent) in page) == (True, False)
