"""Tar and zip files as sources."""

import io
import os
import random
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libraries import get_nonzero_counts, record_calls
from synthetic_images import encode_image, make_scene, save_scenes

import eigenlens
from eigenlens.errors import ImageError, InputError
from eigenlens.sources.registry import open_source


def write_archive(path, members, compression=zipfile.ZIP_DEFLATED):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", compression) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(path, "w") as archive:
            for name, data in members.items():
                (header := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(header, io.BytesIO(data))
    return path


def encode_scenes(seeds):
    return {f"train/{seed}.jpg": encode_image(make_scene(seed)) for seed in seeds}


def find_crop(library, seed, **filters):
    match = library.search(make_scene(seed).crop((20, 15, 290, 220)), k=1, **filters)[0]
    return match.uri, match.verdict


@pytest.fixture(params=["tar", "zip"])
def archive_path(request, tmp_path):
    (tmp_path / "data").mkdir()
    members = encode_scenes(range(4)) | {"train/0.json": b"{}", "train/._0.jpg": b"fork", "train/bad.jpg": b"text"}
    return write_archive(tmp_path / "data" / f"shard.{request.param}", members)


def get_uri(path, seed):
    return f"{path.suffix[1:]}://train/{seed}.jpg::{path}"


@pytest.mark.slow
def test_members_are_found_and_read_in_place(library, archive_path, tmp_path):
    report = library.index(archive_path)
    assert (report.added, report.passed_over) == (4, {"json": 1})
    assert [problem.path for problem in report.skipped] == [get_uri(archive_path, "bad")]
    assert find_crop(library, 2) == find_crop(library, 2, under=archive_path) == (get_uri(archive_path, 2), "copy")
    match = library.search(data := encode_image(make_scene(2)))[0]
    assert (match.verdict, match.path, match.key, library.original(match.id)) == ("same", None, None, data)
    assert data[-200:] not in b"".join(path.read_bytes() for path in library.path.iterdir())
    status = library.status()
    assert ([(root.path, root.images) for root in status.roots], status.skips) == (
        [(str(archive_path), 4)],
        report.skipped,
    )
    assert library.export(tmp_path / "vectors.npz") == 4
    assert sorted(np.load(tmp_path / "vectors.npz")["uris"]) == [get_uri(archive_path, seed) for seed in range(4)]
    assert library.check().to_dict() == {"repaired": (), "problems": ()}


@pytest.mark.slow
def test_archive_inside_a_directory_is_only_counted(library, archive_path):
    save_scenes(archive_path.parent, [9])
    report = library.index(archive_path.parent)
    assert (report.added, report.passed_over) == (1, {archive_path.suffix[1:]: 1})


@pytest.mark.slow
def test_unchanged_archive_is_not_listed_again(library, archive_path, monkeypatch):
    first_report = library.index(archive_path)
    version = library.get_version()
    monkeypatch.setattr("eigenlens.sources.archive.ArchiveSource.list_assets", None)
    report = library.index()
    assert (report.unchanged, report.skipped, library.get_version()) == (4, first_report.skipped, version)


@pytest.mark.slow
def test_changed_archive_decodes_only_new_content(library, archive_path):
    library.index(archive_path)
    new_members = {"train/1.jpg": encode_image(make_scene(7))} | encode_scenes([8])
    write_archive(archive_path, new_members | encode_scenes([3, 2]))
    with record_calls("decode_image") as decoded:
        assert get_nonzero_counts(library.index()) == {"added": 1, "updated": 1, "removed": 1, "unchanged": 2}
    assert (sorted(decoded), library.count_images()) == (sorted(new_members.values()), 4)
    assert library.original(library.search(make_scene(2))[0].id) == encode_image(make_scene(2))


@pytest.mark.slow
def test_missing_archive_is_offline_and_keeps_its_items(library, archive_path, tmp_path):
    library.index(archive_path)
    archive_path.rename(tmp_path / "unmounted")
    report = library.index()
    assert ([problem.path for problem in report.offline], report.removed) == ([str(archive_path)], 0)
    assert (find_crop(library, 1)[0], library.status().offline) == (get_uri(archive_path, 1), report.offline)
    (tmp_path / "unmounted").rename(archive_path)
    assert (library.index().unchanged, library.status().offline) == (4, ())


@pytest.mark.slow
def test_truncated_archive_is_named_and_removes_nothing(library, archive_path):
    library.index(archive_path)
    os.truncate(archive_path, archive_path.stat().st_size // 3)
    report = library.index()
    assert (report.removed, library.count_images()) == (0, 4)
    assert any(problem.path == str(archive_path) and "truncated" in problem.reason for problem in report.skipped)


@pytest.mark.slow
def test_truncated_tar_keeps_its_readable_members(library, tmp_path):
    path = write_archive(tmp_path / "shard.tar", encode_scenes(range(4)))
    with tarfile.open(path) as archive:
        os.truncate(path, archive.getmembers()[2].offset)
    report = library.index(path)
    assert (report.added, [problem.path for problem in report.skipped]) == (2, [str(path)])


@pytest.mark.slow
def test_archive_is_relocated_and_forgotten(library, archive_path, tmp_path):
    library.index(archive_path)
    new_path = archive_path.parent.rename(tmp_path / "moved") / archive_path.name
    assert library.relocate(archive_path.parent, new_path.parent) == 4
    assert find_crop(library, 3) == (get_uri(new_path, 3), "copy")
    assert (library.forget(new_path), library.count_images(), library.status().roots) == (4, 0, ())


@pytest.mark.slow
def test_member_file_and_key_share_one_image(library, archive_path, tmp_path):
    (file_path := tmp_path / "2.jpg").write_bytes(data := encode_image(make_scene(2)))
    library.add([data], ["two"])
    library.index(archive_path, file_path)
    match = library.search(data)[0]
    assert (library.count_images(), match.path, match.key, match.uri) == (4, str(file_path), "two", file_path.as_uri())
    library.remove("two")
    library.forget(file_path)
    assert library.details(match.id).uri == get_uri(archive_path, 2)


def test_duplicates_says_that_members_and_keys_are_left_out(library, archive_path, cli):
    library.index(archive_path)
    library.add([make_scene(0)], ["zero"])
    assert "5 keyed images and archive members are left out" in cli("duplicates", "--library", library.path).stderr


@pytest.mark.slow
def test_member_names_are_never_paths(library, tmp_path):
    (tmp_path / "data").mkdir()
    members = {"../escaped.jpg": encode_image(make_scene(0)), "/absolute\x1b[2J.jpg": encode_image(make_scene(1))}
    assert library.index(write_archive(tmp_path / "data/names.tar", members)).added == 2
    assert (list(tmp_path.rglob("*.jpg")), "\x1b" in library.search(make_scene(1))[0].uri) == ([], False)


def test_limits_are_reported(tmp_path, monkeypatch):
    source = open_source(str(write_archive(tmp_path / "big.zip", {"a.jpg": bytes(5000), "b.jpg": b"", "c.jpg": b""})))
    monkeypatch.setattr("eigenlens.sources.archive.MAX_BYTES", 4999)
    monkeypatch.setattr("eigenlens.sources.archive.MAX_MEMBER_COUNT", 2)
    with pytest.raises(ImageError, match="limit is 4,999"):
        next(source.list_assets()).asset.read_content()
    with pytest.raises(InputError, match="more than 2 members"):
        list(source.list_assets())


def test_model_is_backfilled_from_members_and_proxy_images(tmp_path, archive_path, models):
    with eigenlens.open(tmp_path / "words.lens", device="cpu") as library:
        library.index(archive_path)
        library.add([make_scene(5)], ["five"])
        library.index(features="words", model=str(models / "siglip"))
        assert library.word_coverage().to_dict() == {"done": 5, "pictures": 5}


@given(
    sizes=st.lists(st.integers(0, 3000), max_size=6),
    suffix=st.sampled_from(["tar", "zip"]),
    compression=st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
)
def test_members_read_back_exactly(tmp_path_factory, sizes, suffix, compression):
    members = {f"é/{'x' * 40 * i}{i}.png": random.Random(size).randbytes(size) * 2 for i, size in enumerate(sizes)}
    path = write_archive(tmp_path_factory.mktemp("archive") / f"a.{suffix}", members, compression)
    assert {
        listed.record.name: listed.asset.read_content() for listed in open_source(str(path)).list_assets()
    } == members
