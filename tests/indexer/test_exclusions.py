"""`forget` erases an image's data and excludes its path from later runs."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from libraries import execute_sql, get_nonzero_counts
from synthetic_images import make_scene, save_scenes

import eigenlens

pytestmark = pytest.mark.slow


@pytest.fixture
def forgotten_directory(library, photos):
    """Return a forgotten directory. Its sibling 12.jpg is a forgotten file."""
    save_scenes(directory := photos / "2024" / "private", [10, 11])
    save_scenes(photos / "2024", [12, 13])
    library.index(photos)
    assert (library.forget(directory), library.forget(photos / "2024" / "12.jpg")) == (2, 1)
    return directory


@pytest.mark.slow
def test_exclusion_survives_renaming_of_the_path_or_a_parent(library, photos, forgotten_directory):
    year_directory = forgotten_directory.parent.rename(photos / "last year")
    assert get_nonzero_counts(library.index()) == {"moved": 1, "unchanged": 6}
    (year_directory / "private").rename(year_directory / "secret")
    (year_directory / "12.jpg").rename(photos / "twelve.jpg")
    assert get_nonzero_counts(library.index()) == {"unchanged": 7}
    assert library.index(year_directory / "secret").added == 2  # indexing it explicitly lifts the exclusion
    assert get_nonzero_counts(library.index()) == {"unchanged": 9}


@pytest.mark.slow
def test_exclusion_applies_through_links(library, photos, forgotten_directory, tmp_path):
    (link_directory := tmp_path / "other").mkdir()
    (link_directory / "folder").symlink_to(forgotten_directory)
    (link_directory / "year").symlink_to(forgotten_directory.parent)
    (link_directory / "file.jpg").symlink_to(forgotten_directory / "10.jpg")
    (link_directory / "hard.jpg").hardlink_to(forgotten_directory.parent / "12.jpg")
    library.index(link_directory)
    assert library.count_images() == 7


@pytest.mark.slow
@pytest.mark.parametrize("copy_function", [shutil.copy2, shutil.copyfile])
def test_exclusion_survives_moving_the_library_and_images(
    library, photos, forgotten_directory, tmp_path, copy_function
):
    library.close()
    for directory in (photos, library.path):
        shutil.copytree(directory, tmp_path / "disk" / directory.name, copy_function=copy_function)
        shutil.rmtree(directory)
    with eigenlens.open(tmp_path / "disk" / library.path.name) as moved_library:
        moved_library.index(tmp_path / "disk" / "photos")
        assert moved_library.count_images() == 7


@pytest.mark.slow
def test_exclusion_survives_copying_the_library_and_images(library, photos, forgotten_directory, tmp_path):
    library.close()
    for directory in (photos, library.path):
        shutil.copytree(directory, tmp_path / "disk" / directory.name)
    with eigenlens.open(tmp_path / "disk" / library.path.name) as copied_library:
        for _ in range(2):
            copied_library.index(tmp_path / "disk" / "photos")
            assert copied_library.count_images() == 7


@pytest.mark.slow
def test_other_files_with_the_same_name_or_inode_are_indexed(library, photos, forgotten_directory):
    save_scenes(photos / "2023" / "private", [20])
    make_scene(21).save(reused_inode_path := (forgotten_directory.parent / "12.jpg").rename(photos / "12.jpg"))
    assert library.index().added == 2 and library.id_of(reused_inode_path)


def test_forget_deletes_the_images_excluded_pairs(indexed, photos):
    image_ids = [indexed.id_of(photos / f"{number}.jpg") for number in range(3)]
    digest = bytes.fromhex(indexed.details(image_ids[0]).digest)
    indexed.mark_different(image_ids[0], image_ids[1])
    indexed.mark_different(image_ids[1], image_ids[2])
    indexed.forget(photos / "0.jpg")
    assert len(execute_sql(indexed, "SELECT * FROM different")) == 1
    assert not any(digest in path.read_bytes() for path in indexed.path.iterdir())


@pytest.mark.slow
def test_forget_raises_when_a_reader_blocks_erasure(indexed, photos, monkeypatch):
    preview = indexed.read_preview(indexed.id_of(photos / "0.jpg"))[-400:]
    monkeypatch.setattr("eigenlens.indexer.erasure.READER_TIMEOUT_SECONDS", 0)
    with closing(sqlite3.connect(indexed.path / "library.sqlite")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM previews").fetchall()
        with pytest.raises(eigenlens.LibraryError, match="stay on disk"):
            indexed.forget(photos / "0.jpg")
    assert indexed.check().problems == ()
    assert not any(preview in path.read_bytes() for path in indexed.path.iterdir())
