"""Unmounted volumes, symbolic and hard links, and files that are not images."""

import os
import shutil

import pytest
from libraries import get_nonzero_counts, get_searchable_paths, record_calls, save_noise_images
from synthetic_images import make_scene, save_scenes

import eigenlens


@pytest.mark.slow
@pytest.mark.parametrize("state", ["missing", "empty"])
def test_missing_or_empty_root_is_offline(indexed, photos, tmp_path, state):
    photos.rename(tmp_path / "unmounted")
    if state == "empty":
        (photos / "skeleton").mkdir(parents=True)
        (photos / ".DS_Store").touch()
    report = indexed.index(photos)
    assert get_nonzero_counts(report) == {}
    assert [(problem.path, state in problem.reason) for problem in report.offline] == [(str(photos), True)]
    assert (indexed.status().images, indexed.status().roots[0].offline) == (6, True)
    best_match = indexed.search(make_scene(3).crop((20, 20, 300, 220)))[0]
    assert (best_match.path, best_match.verdict) == (str(photos / "3.jpg"), "copy")
    assert indexed.search_id(best_match.id)[0].verdict == "same"
    shutil.rmtree(photos, ignore_errors=True)
    (tmp_path / "unmounted").rename(photos)
    assert get_nonzero_counts(indexed.index()) == {"unchanged": 6}
    assert indexed.status().offline == ()


def test_nonexistent_root_raises(library, tmp_path):
    with pytest.raises(eigenlens.EigenlensError, match="no file or directory"):
        library.index(tmp_path / "typo")
    assert not library.path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("mount_point_state", ["missing", "empty", "unrelated file"])
def test_unmounted_volume_below_a_root_is_offline(library, photos, tmp_path, monkeypatch, mount_point_state):
    drive = photos / "drive"
    save_scenes(drive / "trip", [10, 11])
    original_stat = os.stat

    def stat_with_other_device(path, **options):  # mounting a real volume requires privileges
        status = original_stat(path, **options)
        is_mount_point = os.fsdecode(path) == str(drive)
        return os.stat_result((*status[:2], status.st_dev + 1, *status[3:])) if is_mount_point else status

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stat_with_other_device)
        library.index(photos)
    drive.rename(tmp_path / "unmounted")
    if mount_point_state != "missing":
        drive.mkdir()
    if mount_point_state == "unrelated file":
        (drive / "log.txt").touch()
    (photos / "0.jpg").unlink()
    for expected_removed_count in (1, 0):
        report = library.index(photos)
        assert (report.removed, [problem.path for problem in report.offline]) == (expected_removed_count, [str(drive)])
    assert str(drive / "trip" / "10.jpg") in get_searchable_paths(library)


@pytest.mark.slow
def test_symlinked_volume_is_offline_until_the_link_is_deleted(library, photos, tmp_path):
    save_scenes(tmp_path / "nas", [10])
    (photos / "nas").symlink_to(tmp_path / "nas")
    assert library.index(photos).added == 7
    (tmp_path / "nas").rename(tmp_path / "unmounted")
    assert [problem.path for problem in library.index(photos).offline] == [str(photos / "nas")]
    (photos / "nas").unlink()
    report = library.index(photos)
    assert (report.removed, report.offline) == (1, ())


@pytest.mark.slow
def test_deleted_or_emptied_subdirectory_is_removed(library, photos):
    for seed, name in enumerate(["deleted", "emptied"], 10):
        save_scenes(photos / name, [seed])
    library.index(photos)
    shutil.rmtree(photos / "deleted")
    (photos / "emptied" / "11.jpg").unlink()
    assert get_nonzero_counts(library.index(photos)) == {"removed": 2, "unchanged": 6}
    assert [(directory.path, directory.images) for directory in library.list_directories()] == [(str(photos), 6)]


@pytest.mark.slow
def test_unreadable_subdirectory_is_offline(library, photos, monkeypatch):
    save_scenes(photos / "locked" / "deep", [10])
    library.index(photos)
    original_scandir = os.scandir

    def scandir_with_permission_error(path):  # root ignores permission bits
        if os.fsdecode(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_permission_error)
    report = library.index(photos)
    assert (report.removed, "Permission denied" in report.offline[0].reason) == (0, True)
    assert library.status().images == 7


@pytest.mark.slow
def test_volume_unmounted_during_a_run_removes_nothing(indexed, photos, tmp_path):
    save_noise_images(photos / "new", range(40))
    (photos / "0.jpg").unlink()

    def unmount_volume(progress):
        if progress.stage == "Looking for images" and progress.done > 6:
            photos.rename(tmp_path / "unmounted")

    report = indexed.index(photos, progress=unmount_volume)
    assert (get_nonzero_counts(report), report.skipped, len(report.offline)) == ({"unchanged": 5}, (), 1)
    assert indexed.status().images == 6


@pytest.mark.slow
def test_file_modified_during_a_run_is_indexed_by_the_next(library, photos):
    def modify_file(progress):
        if progress.stage == "Looking for images":
            make_scene(40).save(photos / "2.jpg")

    report = library.index(photos, progress=modify_file)
    assert (report.added, "changed" in report.skipped[0].reason) == (5, True)
    assert get_nonzero_counts(library.index(photos)) == {"added": 1, "unchanged": 5}


@pytest.mark.slow
def test_links_are_not_duplicates_and_symlink_cycles_terminate(library, photos):
    save_scenes(photos.parent / "neighbour", [20])
    (photos / "a link.jpg").symlink_to(photos / "0.jpg")
    (photos / "hard.jpg").hardlink_to(photos / "1.jpg")
    (photos / "self").symlink_to(photos)
    (photos / "up").symlink_to("..")
    (photos / "knot").symlink_to("knot")
    assert get_nonzero_counts(library.index(photos)) == {"added": 6}
    assert get_nonzero_counts(library.index(photos)) == {"unchanged": 6}
    matches = library.search(photos / "0.jpg")
    assert (matches[0].path, {match.other_paths for match in matches}) == (str(photos / "0.jpg"), {()})


@pytest.mark.slow
def test_hard_link_in_another_root_is_not_a_duplicate(indexed, photos, tmp_path):
    (tmp_path / "backup").mkdir()
    (tmp_path / "backup" / "0.jpg").hardlink_to(photos / "0.jpg")
    indexed.index(tmp_path / "backup")
    indexed.index()
    assert indexed.status().images == 6


@pytest.mark.slow
def test_system_files_fifos_and_the_library_directory_are_skipped(photos):
    for directory in (".thumbnails", "@eaDir", "#recycle"):
        save_scenes(photos / directory, [10])
    (photos / "._0.jpg").write_bytes(b"\0\5\26\7")
    os.mkfifo(photos / "pipe.jpg")  # opening a FIFO would block
    os.mkfifo(photos / "pipe")
    (photos / "zero.jpg").symlink_to("/dev/zero")
    with eigenlens.open(photos / "photos.lens") as library:
        library.index(photos)
        save_scenes(library.path, [11])
        report = library.index(photos)
    assert get_nonzero_counts(report) == {"unchanged": 6}
    assert [problem.reason for problem in report.skipped] == ["not a regular file"] * 2


@pytest.mark.slow
def test_relocate_decodes_nothing(indexed, photos, tmp_path):
    indexed.forget(photos / "5.jpg")
    destination = shutil.copytree(photos, tmp_path / "new disk" / "photos")
    shutil.rmtree(photos)
    with pytest.raises(eigenlens.EigenlensError, match="none of the images"):
        indexed.relocate(photos, destination.parent)
    with record_calls("decode_image") as decoded:
        assert indexed.relocate(photos, destination) == 5
        assert get_nonzero_counts(indexed.index()) == {"unchanged": 5}
    assert decoded == []
    assert get_searchable_paths(indexed) == {str(destination / f"{number}.jpg") for number in range(5)}
