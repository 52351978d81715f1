"""Incremental indexing: files are added, modified, moved and deleted between runs."""

import os
import random
import shutil

import pytest
from libraries import execute_sql, get_nonzero_counts, get_searchable_paths, record_calls, save_noise_images
from PIL import Image
from synthetic_images import encode_image, make_scene, save_scenes

import eigenlens

pytestmark = pytest.mark.slow


@pytest.mark.slow
@pytest.mark.parametrize("features", ["visual", "pixels"])
@pytest.mark.parametrize("image_count", [0, 1, 2])
def test_library_of_zero_to_two_images_is_searchable(library, tmp_path, features, image_count):
    paths = save_scenes(tmp_path / "few", range(image_count))
    assert library.index(tmp_path / "few", features=features).added == image_count
    assert get_searchable_paths(library) == set(map(str, paths))
    for seed, path in enumerate(paths):
        assert library.search(path)[0].verdict == "same"
        downscaled_match = library.search(make_scene(seed).resize((200, 150)))[0]
        assert (downscaled_match.path, downscaled_match.verdict) == (
            str(path),
            "copy" if features == "visual" else "similar",
        )
        assert downscaled_match.score > library.search(make_scene(50))[0].score


@pytest.mark.slow
def test_incremental_library_has_the_recall_of_a_single_run(tmp_path):
    directory, saved_count = tmp_path / "all", 0
    with eigenlens.open(tmp_path / "grown") as incremental, eigenlens.open(tmp_path / "once") as single_run:
        for image_count in (3, 40, 300, 1100, 2400, 2900, 3000):
            save_noise_images(directory, range(saved_count, image_count))
            incremental.index(directory)
            saved_count = image_count
        single_run.index(directory)
        assert min(basis.pictures for basis in incremental.status().bases) >= 2000
        hit_counts = {incremental: 0, single_run: 0}
        for path in sorted(directory.iterdir())[::50]:
            crop = Image.open(path).crop((20, 15, 145, 110))
            for library in hit_counts:
                hit_counts[library] += library.search(crop, k=1)[0].path == str(path)
        assert hit_counts[incremental] >= max(hit_counts[single_run] - 1, 57)


@pytest.mark.slow
def test_second_run_reads_only_changed_files(indexed, photos):
    make_scene(10).save(photos / "1.jpg")
    make_scene(11).save(photos / "new.jpg")
    (photos / "2.jpg").unlink()
    with record_calls("read_image_bytes") as read_paths:
        report = indexed.index(photos)
    assert sorted(read_paths) == [str(photos / "1.jpg"), str(photos / "new.jpg")]
    assert get_nonzero_counts(report) == {"added": 1, "updated": 1, "removed": 1, "unchanged": 4}
    assert get_searchable_paths(indexed) == set(map(str, photos.iterdir()))
    assert {match.verdict for seed in (1, 2) for match in indexed.search(make_scene(seed))} == {"similar"}


@pytest.mark.slow
def test_run_without_changes_writes_nothing(indexed, photos):
    version = indexed.get_version()
    assert get_nonzero_counts(indexed.index(photos)) == {"unchanged": 6}
    assert indexed.get_version() == version


@pytest.mark.slow
def test_replacement_with_equal_size_and_mtime_is_detected(library, tmp_path):
    path = tmp_path / "scans" / "a.bmp"
    path.parent.mkdir()
    make_scene(0).save(path)
    library.index(path.parent)
    timestamps = path.stat().st_atime_ns, path.stat().st_mtime_ns
    make_scene(1).save(path)
    os.utime(path, ns=timestamps)
    assert get_nonzero_counts(library.index()) == {"updated": 1}
    assert library.search(path)[0].verdict == "same"


@pytest.mark.slow
def test_moved_files_are_not_decoded(indexed, photos):
    image_ids = [indexed.id_of(photos / name) for name in ("0.jpg", "1.jpg")]
    (photos / "sub").mkdir()
    (photos / "0.jpg").rename(photos / "sub" / "renamed.jpg")
    with record_calls("decode_image") as decoded_after_rename:
        assert get_nonzero_counts(indexed.index(photos)) == {"moved": 1, "unchanged": 5}
    shutil.copyfile(photos / "1.jpg", photos / "sub" / "copied.jpg")
    (photos / "1.jpg").unlink()
    (photos / "2.jpg").touch()
    with record_calls("decode_image") as decoded_after_copy:
        assert get_nonzero_counts(indexed.index(photos)) == {"moved": 1, "unchanged": 5}
    assert decoded_after_rename == decoded_after_copy == []
    assert [indexed.details(image_id).path for image_id in image_ids] == [
        str(photos / "sub" / name) for name in ("renamed.jpg", "copied.jpg")
    ]


@pytest.mark.slow
def test_renamed_root_is_detected_as_moved(indexed, photos):
    renamed = photos.rename(photos.with_name("pictures"))
    with record_calls("read_image_bytes") as read_paths:
        assert (get_nonzero_counts(indexed.index(renamed)), read_paths) == ({"moved": 6}, [])
    assert [root.path for root in indexed.status().roots] == [str(renamed)]


@pytest.mark.slow
def test_identical_files_yield_one_match(indexed, photos):
    shutil.copyfile(photos / "3.jpg", photos / "again.jpg")
    assert indexed.index(photos).added == 1
    matches = indexed.search(photos / "3.jpg")
    assert len(matches) == 6
    assert (matches[0].path, matches[0].other_paths) == (str(photos / "3.jpg"), (str(photos / "again.jpg"),))
    (photos / "3.jpg").unlink()
    indexed.index(photos)
    assert indexed.search(photos / "again.jpg")[0].other_paths == ()


@pytest.mark.slow
def test_nested_and_repeated_roots_are_indexed_once(library, photos, tmp_path):
    save_scenes(photos / "inner", [7, 8])
    (tmp_path / "shortcut").symlink_to(photos)
    assert get_nonzero_counts(library.index(photos / "inner")) == {"added": 2}
    assert get_nonzero_counts(library.index(photos, photos, photos / "inner", tmp_path / "shortcut")) == {
        "added": 6,
        "unchanged": 2,
    }
    assert get_nonzero_counts(library.index(photos / "inner")) == {"unchanged": 2}
    assert [(root.path, root.images) for root in library.status().roots] == [(str(photos), 8)]


@pytest.mark.slow
def test_directories_with_similar_names_are_distinct(library, tmp_path):
    for seed, name in enumerate(["a_b", "aXb", "A_B", "a_b 2", "a_b0"]):
        library.index(save_scenes(tmp_path / name, [seed])[0].parent)
    assert library.forget(tmp_path / "a_b") == 1
    assert library.status().images == 4


def test_features_and_exclusions_persist(library, photos):
    save_scenes(photos / "exports" / "deep", [9])
    library.index(photos, features="pixels", exclude=["exports/", "5.*"])
    make_scene(12).save(photos / "5.png")
    assert get_nonzero_counts(library.index()) == {"unchanged": 5}
    assert [basis.dimensions for basis in library.status().bases] == [128 * 128]
    assert get_nonzero_counts(library.index(unexclude="5.*", exclude="0.jpg")) == {
        "added": 2,
        "removed": 1,
        "unchanged": 4,
    }


@pytest.mark.slow
def test_changing_features_reads_no_original(indexed, photos):
    for features, verdict in (("pixels", "similar"), ("visual", "copy")):
        with record_calls("read_image_bytes") as read_paths:
            indexed.index(features=features)
        best_match = indexed.search(make_scene(4))[0]
        assert (read_paths, best_match.path, best_match.verdict) == ([], str(photos / "4.jpg"), verdict)


@pytest.mark.slow
def test_forget_erases_the_preview_and_excludes_the_path(indexed, photos):
    preview = indexed.read_preview(indexed.id_of(photos / "2.jpg"))

    def read_library_bytes():
        return b"".join(path.read_bytes() for path in indexed.path.iterdir() if path.suffix != ".sqlite-shm")

    assert preview[900:1000] in read_library_bytes()
    assert indexed.forget(photos / "2.jpg") == 1
    assert preview[900:1000] not in read_library_bytes()
    assert get_nonzero_counts(indexed.index(photos)) == {"unchanged": 5}
    assert str(photos / "2.jpg") not in get_searchable_paths(indexed)
    assert get_nonzero_counts(indexed.index(photos / "2.jpg")) == {"added": 1}


@pytest.mark.slow
def test_forgetting_a_root_empties_the_library_and_keeps_the_files(indexed, photos):
    assert indexed.forget(photos) == 6
    assert (indexed.status().roots, get_searchable_paths(indexed), len(list(photos.iterdir()))) == ((), set(), 6)
    with pytest.raises(eigenlens.LibraryError, match="holds nothing"):
        indexed.forget(photos)


@pytest.mark.slow
def test_ids_are_never_reused(indexed, photos):
    max_id = indexed.id_of(photos / "5.jpg")
    (photos / "5.jpg").unlink()
    indexed.index()
    make_scene(20).save(photos / "5.jpg")
    indexed.index()
    assert indexed.id_of(photos / "5.jpg") > max_id


@pytest.mark.slow
def test_invalid_files_are_reported_and_skipped(library, photos):
    valid_jpeg = (photos / "0.jpg").read_bytes()
    invalid_files = {
        "1a.jpg": b"",
        "2a.jpg": valid_jpeg[: len(valid_jpeg) // 2],
        "3a.png": b"words",
        "4a.CR2": b"II*\0",
    }
    for name, data in {
        **invalid_files,
        "notes.txt": b"words",
        "README": b"words",
        "download": encode_image(make_scene(30)),
    }.items():
        (photos / name).write_bytes(data)
    for report in (library.index(photos), library.index(photos)):
        assert [os.path.basename(problem.path) for problem in report.skipped] == list(invalid_files)
        for problem, expected_reason in zip(
            report.skipped, ["empty", "truncated", "not an image", "damaged"], strict=True
        ):
            assert expected_reason in problem.reason
    assert library.status().skips == report.skipped
    for path in [*photos.glob("?.jpg"), photos / "download"]:
        assert library.search(path)[0].path == str(path)
    (photos / "2a.jpg").write_bytes(encode_image(make_scene(31)))
    assert library.index().added == 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_library_matches_the_disk_after_random_file_operations(library, tmp_path, seed):
    rng, root = random.Random(seed), tmp_path / "root"
    contents = [encode_image(make_scene(scene_seed, (64, 48)), "BMP") for scene_seed in range(6)]  # all of one size
    paths = [root / directory / f"{name}.bmp" for directory in ("", "a", "a/b") for name in "xyz"]
    (root / "a" / "b").mkdir(parents=True)
    (root / "notes.txt").touch()
    for _ in range(8):
        for _ in range(4):
            source, destination = rng.sample(paths, 2)
            action = rng.choice(["write", "write", "delete", "move", "swap"])
            if action == "write":
                source.write_bytes(rng.choice(contents))
            elif action == "delete":
                source.unlink(missing_ok=True)
            elif source.exists():
                if action == "swap" and destination.exists():
                    source = source.rename(root / "spare")
                    destination.rename(next(path for path in paths if not path.exists()))
                source.replace(destination)
        library.index(root)
        expected_contents = {str(path): path.read_bytes() for path in paths if path.exists()}
        matches = library.search(contents[0], k=20)
        assert {
            path_name: library.original(match.id) for match in matches for path_name in (match.path, *match.other_paths)
        } == expected_contents
        assert execute_sql(library, "SELECT count(*) FROM previews") == [(len(set(expected_contents.values())),)]
