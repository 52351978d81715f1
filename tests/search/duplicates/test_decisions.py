"""A keeper choice or a mark changes one member's role, and leaves the rest of its group as it was."""

import os
import shutil

import pytest
from PIL import Image
from synthetic_images import make_scene

pytestmark = pytest.mark.slow

SIZE = (640, 480)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "images").mkdir()
    make_scene(1, SIZE).save(tmp_path / "images/original.jpg", quality=92)
    return tmp_path / "images"


def test_a_chosen_downscaled_copy_becomes_keep_of_the_same_group(library, directory):
    shutil.copy(directory / "original.jpg", directory / "original copy.jpg")
    make_scene(1, SIZE).resize((320, 240)).save(directory / "small.jpg", quality=70)
    library.index(directory)
    (before,) = library.duplicates()
    (after,) = library.duplicates(keep=directory / "small.jpg")
    assert (after.keep, after.copies) == (str(directory / "small.jpg"), ())
    assert after.reasons.keys() == before.reasons.keys()


@pytest.mark.slow
@pytest.mark.parametrize("third_file", ["crop", "thumbnail"])
def test_only_the_marked_file_leaves_its_group(library, directory, third_file):
    make_scene(1, SIZE).resize((480, 360)).save(directory / "marked.jpg", quality=85)
    with Image.open(directory / "marked.jpg") as marked:
        third = marked.crop((30, 30, 450, 300)) if third_file == "crop" else marked.resize((320, 240))
    third.save(directory / "third.jpg", quality=70)
    os.utime(directory / "marked.jpg", (0, 0))  # the oldest file leads among images that have no copies
    library.index(directory)
    (before,) = library.duplicates()
    library.mark_different(before.keep_id, library.id_of(directory / "marked.jpg"))
    (after,) = library.duplicates()
    assert after.keep == before.keep == str(directory / "original.jpg")
    assert after.reasons.keys() == before.reasons.keys() - {str(directory / "marked.jpg")}
