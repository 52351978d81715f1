import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from synthetic_images import make_scene

from eigenlens import Recognizer
from eigenlens.errors import InputError
from eigenlens.recognition.datasets.csv import load_csv_dataset

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def train_directory(save_views, tmp_path):
    return save_views(tmp_path / "train", range(3), range(4))


@pytest.fixture
def model_path(trained, tmp_path):
    trained.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.slow
def test_train_then_recognize(cli, train_directory, tmp_path, save_views):
    (train_directory / "s0" / "broken.jpg").write_bytes(b"not an image")
    (train_directory / "s0" / "notes.txt").write_text("ignored")
    shutil.copy(train_directory / "s0" / "0.png", train_directory / "unlabeled.png")
    (train_directory / "s1" / "nested").mkdir()
    (train_directory / "s1" / "3.png").rename(train_directory / "s1" / "nested" / "3.png")
    [report] = cli("train", train_directory, "-o", tmp_path / "m", "--json").objects
    assert (report["images"], report["classes"]) == (12, ["s0", "s1", "s2"])
    assert {Path(problem["path"]).name for problem in report["skipped"]} == {"broken.jpg", "unlabeled.png"}
    query_directory = save_views(tmp_path / "queries", [1, 9], [7])
    known_result, unknown_result = cli("recognize", tmp_path / "m", query_directory, "--json").objects
    assert (known_result["query"], known_result["label"]) == (str(query_directory / "s1" / "7.png"), "s1")
    assert (unknown_result["label"], unknown_result["unknown"]) == (None, True)
    assert "7.png: unknown" in cli("recognize", tmp_path / "m", query_directory / "s9").stdout
    assert str(tmp_path).encode() not in (tmp_path / "m").read_bytes()


@pytest.mark.slow
def test_train_protects_existing_files_and_adds_examples(cli, train_directory, model_path, save_views, tmp_path):
    assert "exists" in cli("train", train_directory, "-o", model_path, status=1).stderr
    input_path = train_directory / "s0" / "0.png"
    assert "is an input" in cli("train", train_directory, "-o", input_path, "--force", status=1).stderr
    assert "is an input" in cli("evaluate", train_directory, "--matrix", input_path, "--force", status=1).stderr
    added_directory = save_views(tmp_path / "added", [20], [0])
    result = cli("train", added_directory, "-o", model_path, "--add", "--features", "pixels", status=1)
    assert "uses visual" in result.stderr
    assert "9 classes from 33 images" in cli("train", added_directory, "-o", model_path, "--add").stdout


def test_recognize_uses_box_and_continues_after_unreadable_file(cli, model_path, view, tmp_path):
    frame = make_scene(70)
    frame.paste(Image.fromarray(view(4, 9)), (100, 50))
    frame.save(tmp_path / "frame.png")
    arguments = model_path, tmp_path / "missing.png", tmp_path / "frame.png", "--box", "100,50,180,130", "--json"
    result = cli("recognize", *arguments, status=1)
    assert [line["label"] for line in result.objects] == ["s4"]
    assert "missing.png" in result.stderr
    assert "not an eigenlens model" in cli("recognize", tmp_path / "frame.png", "x.png", status=1).stderr


def test_train_rejects_directory_without_class_subdirectories(cli, train_directory, tmp_path):
    result = cli("train", train_directory / "s0", "-o", tmp_path / "m", status=1)
    assert "no subdirectories with images" in result.stderr
    shutil.copytree(train_directory, tmp_path / "test")
    assert "split into test and train" in cli("train", tmp_path, "-o", tmp_path / "m", status=1).stderr


@pytest.mark.slow
def test_train_uses_strangers_directory_as_negatives(cli, train_directory, save_views, tmp_path):
    negatives_directory = save_views(tmp_path / "negatives", range(40, 43), [0])
    cli("train", train_directory, "-o", tmp_path / "m", "--strangers", negatives_directory, "--false-accept-rate", 0.1)
    recognizer = Recognizer.load(tmp_path / "m")
    assert recognizer.get_examples()[1] == ["s0"] * 4 + ["s1"] * 4 + ["s2"] * 4 + [None] * 3
    assert recognizer.false_accept_rate == 0.1
    result = cli("train", train_directory, "-o", tmp_path / "m2", "--strangers", tmp_path / "missing", status=1)
    assert "is not a directory with images" in result.stderr


def test_evaluate_reports_metrics_of_test_directory(cli, model_path, save_views, tmp_path):
    test_directory = save_views(tmp_path / "test", [0, 1, 30], range(10, 14))
    (test_directory / "s1" / "10.png").rename(test_directory / "s0" / "mislabeled.png")
    [report] = cli("evaluate", model_path, test_directory, "--matrix", tmp_path / "matrix.png", "--json").objects
    assert (report["images"], report["accuracy"]) == (8, 7 / 8)
    assert (report["strangers"], report["strangers_accepted"]) == (4, 0)
    assert report["confusions"] == [{"label": "s0", "predicted": "s1", "count": 1}]
    assert [(row["recall"], row["precision"]) for row in report["classes"]] == [(0.8, 1), (1, 0.75)]
    pixels = np.asarray(Image.open(tmp_path / "matrix.png"), int)
    rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 2] + 30)
    assert rows.max() < columns.min() + 2  # the only error lies above the diagonal
    assert "1  s0 classified as s1" in cli("evaluate", model_path, test_directory).stdout


@pytest.mark.slow
def test_evaluate_cross_validates_directory_or_model(cli, train_directory, model_path, save_views):
    save_views(train_directory, [5], [0])
    [report] = cli("evaluate", train_directory, "--folds", "2", "--json").objects
    assert (report["images"], report["accuracy"], report["untested"], report["folds"]) == (12, 1, 1, 2)
    assert "100.0% of 32 images" in cli("evaluate", model_path, "--folds", "2").stdout


@pytest.mark.slow
def test_cross_validation_requires_two_examples_of_a_class(cli, save_views, tmp_path):
    assert "pass a test set" in cli("evaluate", save_views(tmp_path, range(3), [0]), status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ns0/0.png,007\ns1/0.png,café\n",
        "s0/0.png,007\ns1/0.png,cafe\u0301",
        "\ufeffClass;File name\r\n007;s0\\0.png\r\n;\r\ncafé ; s1\\0.png\r\n",
        "My images\n\nNr\tBild\tLabel\n1\ts0/0.png\t007\n2\ts1/0.png\tcafé\n",
        'Datei,Art\n"s0/0.png","007"\ns1/0.png,café\ns2/0.png,\n',
    ],
)
def test_csv_dataset_loads_from_spreadsheet_dialects(train_directory, text):
    (train_directory / "labels.csv").write_bytes(text.encode())
    dataset = load_csv_dataset(train_directory / "labels.csv")
    assert dataset.items == [(train_directory / "s0" / "0.png", None), (train_directory / "s1" / "0.png", None)]
    assert dataset.labels == ["007", "café"]


def test_csv_label_whitespace_is_normalized(train_directory):
    (train_directory / "labels.csv").write_bytes("s0/0.png,no\u00a0entry\ns0/1.png,no  entry\n".encode())
    assert load_csv_dataset(train_directory / "labels.csv").labels == ["no entry", "no entry"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s0/0.png,a,b\ns1/0.png,c,d\n", "which column"),
        ("a,b\n1,2\n", "contains image paths"),
        ("path,label\n", "no row"),
        ("path,label,left,top,right,bottom\ns0/0.png,a,1,2,wide,4\n", "line 2"),
    ],
)
def test_ambiguous_csv_raises_input_error(train_directory, text, message):
    (train_directory / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_csv_dataset(train_directory / "labels.csv")


def test_train_reads_csv_with_boxes(cli, view, tmp_path):
    Image.fromarray(np.hstack([view(0, 0), view(1, 0)])).save(tmp_path / "both.png")
    csv_text = "path,label,left,top,right,bottom\nboth.png,Tür,0,0,80,80\nboth.png,tür,80,0,160,80\nmissing.png,x,,,,\n"
    (tmp_path / "labels.csv").write_bytes(csv_text.encode("cp1252"))
    result = cli("train", tmp_path / "labels.csv", "-o", tmp_path / "m", "--encoding", "cp1252")
    assert "missing.png" in result.stderr
    assert "count as different classes" in result.stderr
    assert Recognizer.load(tmp_path / "m").predict([view(1, 5), view(0, 5)]).tolist() == ["tür", "Tür"]


def run_example(name, *arguments, cwd):
    return subprocess.check_output(
        [sys.executable, EXAMPLES_DIRECTORY / name, *arguments], cwd=cwd, text=True
    ).splitlines()


@pytest.mark.slow
def test_signs_example(train_directory, save_views, tmp_path):
    test_directory = save_views(tmp_path / "test", range(3), [9])
    assert run_example("signs.py", train_directory, test_directory, cwd=tmp_path) == ["accuracy 100.0%"]
    assert Recognizer.load(tmp_path / "signs.model").n_examples_ == 12


@pytest.mark.slow
def test_faces_example(train_directory, save_views, tmp_path):
    save_views(tmp_path, [2, 8], [9])
    known_result, unknown_result = run_example("faces.py", train_directory, "s2/9.png", "s8/9.png", cwd=tmp_path)
    assert known_result.startswith("s2/9.png: s2, nearest example s2/")
    assert unknown_result == "s8/9.png: unknown"


@pytest.mark.slow
def test_frames_example(tmp_path):
    pytest.importorskip("cv2")
    red = make_scene(0, (80, 80)).convert("L")
    black = Image.new("L", red.size)
    subjects = [Image.merge("RGB", bands) for bands in ((red, black, black), (black, black, red))]
    Recognizer().fit(subjects, ["red", "blue"]).save(tmp_path / "model")
    for frame_index, subject in enumerate([*subjects, make_scene(5, (80, 80))]):
        frame = make_scene(9, (160, 160))
        frame.paste(subject, (40, 40))
        frame.save(tmp_path / f"{frame_index}.png")
    lines = run_example("frames.py", "model", "%01d.png", cwd=tmp_path)
    assert [line.split()[0] for line in lines] == ["red", "blue", "unknown"]
