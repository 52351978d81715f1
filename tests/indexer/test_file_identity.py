"""File and directory identity: reused inodes, wide file ids and replaced roots."""

import os
import shutil

import numpy as np
import pytest
from libraries import execute_sql, get_nonzero_counts, get_searchable_paths, patch_stat, wait_until
from synthetic_images import make_scene, save_scenes

import eigenlens


def save_with_equal_size_and_mtime(directory, seeds):
    """Write `<seed>.bmp` for each seed, all with the same size and mtime."""
    directory.mkdir(exist_ok=True)
    for seed in seeds:
        make_scene(seed, (160, 120)).save(path := directory / f"{seed}.bmp")
        os.utime(path, ns=(10**18, 10**18))


@pytest.mark.slow
def test_new_files_on_reused_inodes_are_read(library, tmp_path):
    save_with_equal_size_and_mtime(directory := tmp_path / "scans", range(5))
    library.index(directory)
    for seed in range(5):  # renaming and overwriting in place guarantees that every inode is reused
        (directory / f"{seed}.bmp").rename(directory / f"{seed + 10}.bmp")
    save_with_equal_size_and_mtime(directory, range(10, 15))
    assert get_nonzero_counts(library.index()) == {"added": 5, "removed": 5}
    assert {library.search(path)[0].verdict for path in directory.iterdir()} == {"same"}


@pytest.mark.slow
@pytest.mark.parametrize("widen_inode", [lambda inode: inode << 64, lambda inode: 5 + inode * ((1 << 63) - 1)])
def test_128_bit_file_ids_are_distinguished(library, tmp_path, monkeypatch, widen_inode):
    save_with_equal_size_and_mtime(tmp_path / "refs", range(5))
    patch_stat(monkeypatch, lambda path, status: {"st_ino": widen_inode(status.st_ino)})
    assert get_nonzero_counts(library.index(tmp_path / "refs")) == {"added": 5}


@pytest.mark.slow
@pytest.mark.parametrize("root_contents", ["unrelated file", "new names", "same names"])
def test_root_replaced_by_another_directory_is_offline(indexed, photos, tmp_path, root_contents):
    photos.rename(tmp_path / "unmounted")
    photos.mkdir()
    (photos / "README").write_text("not mounted")
    for number in range(3 * (root_contents != "unrelated file")):
        make_scene(20 + number).save(photos / f"{number + 20 * (root_contents == 'new names')}.jpg")
    for _ in range(2):
        report = indexed.index()
        assert (get_nonzero_counts(report), [problem.path for problem in report.offline]) == ({}, [str(photos)])
    shutil.rmtree(photos)
    (tmp_path / "unmounted").rename(photos)
    assert get_nonzero_counts(indexed.index()) == {"unchanged": 6}


def test_restored_and_rearranged_root_is_detected_as_moved(indexed, photos, tmp_path):
    shutil.copytree(photos.rename(tmp_path / "backup"), photos / "all", copy_function=shutil.copyfile)
    assert get_nonzero_counts(indexed.index()) == {"moved": 6}


@pytest.mark.slow
def test_emptied_root_can_be_cleared_in_the_web_app(indexed, photos):
    shutil.rmtree(photos)
    save_scenes(photos / ".hidden", [7])
    indexed.index()
    app = eigenlens.create_app(indexed)
    root_id = app.test_client().get("/library").text.partition('action="/library/clear/')[2].partition('"')[0]
    assert app.test_client().post(f"/library/clear/{root_id}").status_code == 303
    wait_until(lambda: not app.test_client().get("/api/indexing").json["running"])
    status = indexed.status()
    assert (status.images, status.offline, [root.path for root in status.roots]) == (0, (), [str(photos)])
    assert app.test_client().post(f"/library/clear/{root_id}").status_code == 404


@pytest.mark.slow
def test_empty_path_does_not_mean_the_working_directory(indexed, photos, cli, monkeypatch):
    monkeypatch.chdir(photos)
    for command in ("forget", "index", "serve"):
        assert "empty" in cli(command, "", "--library", indexed.path, status=2).output
    for method in (indexed.forget, indexed.index, indexed.id_of):
        with pytest.raises(eigenlens.EigenlensError, match="empty"):
            method("")
    assert indexed.count_images() == 6


def test_single_path_is_one_query_and_index_rejects_image_objects(indexed, photos):
    assert [path for path, _ in indexed.search_many(str(photos / "1.jpg"))] == [str(photos / "1.jpg")]
    for image in (np.zeros((8, 8)), make_scene(0), b"\xff\xd8"):
        with pytest.raises(eigenlens.EigenlensError, match="named by its path"):
            indexed.index(image)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["axes", "mean", "variances", "codebook"])
def test_corrupt_basis_raises_and_check_repairs_it(indexed, photos, column):
    indexed.close()
    execute_sql(indexed, f"UPDATE bases SET {column} = zeroblob(length({column}) + {column == 'codebook':d})")
    with pytest.raises(eigenlens.LibraryError, match="eigenlens check"):
        indexed.search(make_scene(1))
    assert "damaged components" in indexed.check().repaired[0]
    assert indexed.search(make_scene(1).crop((30, 20, 300, 220)))[0].path == str(photos / "1.jpg")
    assert len(get_searchable_paths(indexed)) == 6
