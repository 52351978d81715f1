import io
import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenlens import ModelError, Recognizer
from eigenlens.errors import InputError


@pytest.fixture(scope="module")
def saved(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    trained.save(path)
    return path


def rewrite_member(source, target, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return target


@pytest.mark.slow
@pytest.mark.parametrize("features", ["visual", "pixels"])
@pytest.mark.parametrize("labels", [["é", "007", "caf\udce9"], np.array([5, -1, 2**40]), [0.5, 1.5, 2.0]])
def test_round_trip(views, tmp_path, features, labels):
    images, _ = views(range(3), [0])
    images[1] = images[1][:30, :50]
    recognizer = Recognizer(features, false_accept_rate=0.3).fit(images, labels)
    recognizer.save(tmp_path / "model")
    loaded = Recognizer.load(tmp_path / "model")
    assert loaded.get_params() == recognizer.get_params()
    assert loaded.predict(images).tolist() == list(labels)
    assert loaded.recognize(images[1]) == recognizer.recognize(images[1])
    assert loaded.verify(*images[:2]) == recognizer.verify(*images[:2])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.examples"]


@pytest.mark.slow
@pytest.mark.parametrize("damaged_suffix", ["", ".examples"])
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_is_reported_or_harmless(saved, trained, view, damaged_suffix, fraction, truncate):
    for suffix in ("", ".examples"):
        data = bytearray(saved.with_suffix(suffix).read_bytes())
        if suffix == damaged_suffix:
            data[offset := int(fraction * len(data))] ^= 0x55
            data = data[:offset] if truncate else data
        saved.with_name(f"copy{suffix}").write_bytes(data)
    expected = trained.recognize(view(0, 9))
    try:
        loaded = Recognizer.load(saved.with_name("copy"))
    except ModelError as error:
        assert not damaged_suffix
        assert "damaged;" in str(error) or "not an eigenlens model" in str(error)
    else:
        if loaded.examples_error_:
            assert damaged_suffix and "is damaged" in loaded.examples_error_
            expected = replace(expected, evidence=())
        assert loaded.recognize(view(0, 9)) == expected


def test_foreign_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", weights=np.eye(3))
    (tmp_path / "pickled").write_bytes(pickle.dumps({"weights": 1}))
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ModelError, match="not an eigenlens model"):
            Recognizer.load(path)
    with pytest.raises(ModelError, match="no model file"):
        Recognizer.load(tmp_path)


def test_another_version(saved, tmp_path):
    newer = rewrite_member(
        saved, tmp_path / "m", "eigenlens.json", lambda raw: json.dumps(json.loads(raw) | {"version": 9})
    )
    with pytest.raises(ModelError, match="version 9"):
        Recognizer.load(newer)


@pytest.mark.parametrize("corrupt", [lambda a: a[:, 1:], lambda a: a * np.nan, lambda a: a.astype(object)])
def test_inconsistent_arrays_are_reported(saved, tmp_path, corrupt):
    def change(raw):
        np.save(data := io.BytesIO(), corrupt(np.load(io.BytesIO(raw))))
        return data.getvalue()

    with pytest.raises(ModelError, match="damaged"):
        Recognizer.load(rewrite_member(saved, tmp_path / "m", "weights.npy", change))


def test_save_replaces_a_model_but_not_an_image(trained, tmp_path):
    (photo := tmp_path / "photo.jpg").write_bytes(b"precious")
    with pytest.raises(InputError, match="is an image"):
        trained.save(photo, overwrite=True)
    (notes := tmp_path / "notes.txt").write_bytes(b"precious")
    with pytest.raises(InputError, match="exists"):
        trained.save(notes)
    assert photo.read_bytes() == notes.read_bytes() == b"precious"
    trained.save(notes, overwrite=True)
    trained.save(notes)
    assert Recognizer.load(notes).n_examples_ == 32
