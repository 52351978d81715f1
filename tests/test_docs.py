"""The manual is accurate: its examples give the expected results, its links resolve, and it names every command."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import extract_python_examples
from numpy_models import write_models
from PIL import Image
from synthetic_images import make_scene, save_scenes

import eigenlens
from eigenlens.cli import main
from eigenlens.search.compression import Compressed

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The program of each page, by release. The examples of a released manual must keep working unchanged.
MANUALS = {
    "0.1.0": json.loads((ROOT / "tests/upgrades/0.1.0/manual.json").read_text()),
    "0.2.0": json.loads((ROOT / "tests/upgrades/0.2.0/manual.json").read_text())["pages"],
    "current": {page.name: program for page in PAGES if (program := extract_python_examples(page))},
}
# A program that several releases share runs once, under the latest.
PROGRAMS = {program: (release, page) for release, manual in MANUALS.items() for page, program in manual.items()}

SCORE = r"0\.\d+"
TOP_5_MATCHES = [r"photos/3\.jpg 0\.9\d* copy", *[rf"photos/\d+\.jpg {SCORE} similar"] * 4]
# heron.jpg is the box (20, 15, 290, 220) of a 320x240 image: (0.06, 0.06) to (0.91, 0.92) in relative coordinates.
COPY_MATCH = r"copy photos/3\.jpg -?0\.\d+ False \(\(0\.06\d*, 0\.06\d*\), .*, \(0\.9[01]\d*, 0\.9[12]\d*\), .*\)"
DUPLICATE_GROUP = r"photos/11\.jpg \('photos/11 copy\.jpg',\) .*\d{5}"
# A regular expression for each line that a page's program prints. A (release, page) key takes precedence.
EXPECTED_LINES = {
    "README.md": [*TOP_5_MATCHES, r"\['heron'\]"],
    "api.md": [r"photos/3\.jpg"],
    "bulk.md": [r"\(('rebuilt \S+\.faiss'(, )?){4}\)"],
    "copies.md": [COPY_MATCH],
    ("0.1.0", "copies.md"): [COPY_MATCH, DUPLICATE_GROUP],
    "detection.md": [r"gate (1\.0|0\.9\d*) \((39|40)\.\d+, (29|30)\.\d+, (119|120)\.\d+, (109|110)\.\d+\)"],
    "duplicates.md": [
        DUPLICATE_GROUP,
        r"\(\) \(\)",
        r"\(\{'from': 'photos/11 copy\.jpg', 'to': 'photos/\.eigenlens-holding/11 copy\.jpg'\},\)",
    ],
    "filters.md": [
        r"\('best', 'bird'\)",
        r"\[\w+\(id=\d+, path='photos/3\.jpg', [^\]]*\] \{'best': 1, 'bird': 1\} \{\}",
    ],
    "keys.md": [r"gate/3 copy \('gate',\)"],
    "library.md": [r"13 \(\)", *TOP_5_MATCHES, r"\(13, \d+\) photos/0\.jpg"],
    "neural.md": [r"photos/3\.jpg copy", *[r"photos/\d+\.jpg similar"] * 2],
    "pca.md": [r"0\.99\d* 3\d\.\d+ \d+"],
    "recognition.md": [
        r"\['heron'\]",
        r"heron 1\.0 photos/3\.jpg",
        "True",
        r"\['heron' 'heron'\]",
        SCORE,
        "True",
        r"\[3\]",
    ],
    "shards.md": [r"photos/3\.jpg 2"],
}


def check_backup():
    with eigenlens.open("backup.lens") as library:
        assert Path(library.search("heron.jpg")[0].path).name == "3.jpg"


def check_saved_detector():
    assert [detection.label for detection in eigenlens.Detector.load("yard.model").detect("photos/0.jpg")] == ["gate"]


def check_no_file_was_moved():
    assert Path("photos/11 copy.jpg").read_bytes() == Path("photos/11.jpg").read_bytes()


def check_remaining_keys():
    with eigenlens.open("frames.lens") as library:
        assert {match.key for match in library.search("heron.jpg", 20)} == {f"gate/{seed}" for seed in range(2, 12)}


def check_exported_vectors():
    with np.load("vectors.npz") as exported:
        vectors = dict(zip([Path(path).name for path in exported["paths"]], exported["vectors"], strict=True))
    assert vectors.keys() == set(os.listdir("photos"))
    assert np.array_equal(vectors["11.jpg"], vectors["11 copy.jpg"])
    assert not np.allclose(vectors["11.jpg"], vectors["10.jpg"])


def check_compressed_image():
    errors = Compressed.load("heron.npz").restore() - np.asarray(Image.open("heron.jpg"), float)
    assert 10 * np.log10(255**2 / np.mean(errors**2)) > 30


def check_saved_recognizer():
    labels = eigenlens.Recognizer.load("places.model").predict(["photos/9.jpg", "heron.jpg"])
    assert labels.tolist() == ["kiln", "heron"]


# Checks of the files that a page's program leaves in the working directory.
FILE_CHECKS = {
    "bulk.md": check_backup,
    "detection.md": check_saved_detector,
    "duplicates.md": check_no_file_was_moved,
    "keys.md": check_remaining_keys,
    "library.md": check_exported_vectors,
    "pca.md": check_compressed_image,
    "recognition.md": check_saved_recognizer,
}


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    """A hub cache with a tiny DINOv2 of random weights under the name of the default model."""
    write_models(model_directory := tmp_path_factory.mktemp("models"))
    repository, revision = tmp_path_factory.mktemp("hub_cache") / "models--facebook--dinov2-small", "d" * 40
    shutil.copytree(model_directory / "dinov2", repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    return repository.parent


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=map("-".join, PROGRAMS.values()))
def test_example_prints_and_writes_the_expected_results(program, hub_cache, tmp_path, monkeypatch):
    release, page = PROGRAMS[program]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(hub_cache))
    save_scenes(tmp_path / "photos", range(12))
    shutil.copy("photos/11.jpg", "photos/11 copy.jpg")
    make_scene(3).crop((20, 15, 290, 220)).save("heron.jpg")

    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    lines = process.stdout.replace(f"{tmp_path}{os.sep}", "").splitlines()
    patterns = EXPECTED_LINES.get((release, page), EXPECTED_LINES[page])
    assert len(lines) == len(patterns), lines
    for line, pattern in zip(lines, patterns, strict=True):
        assert re.fullmatch(pattern, line)
    if page in FILE_CHECKS:
        FILE_CHECKS[page]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_command_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in main.list_commands(None) if not re.search(f"(`|eigenlens ){name}\\b", manual)] == []
