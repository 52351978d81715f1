"""Behavior specific to Windows and macOS, tested with mocked file systems."""

import logging
import mimetypes
import os
import shutil
import stat
import threading
from pathlib import PureWindowsPath

import pytest
from libraries import get_nonzero_counts, get_searchable_paths, patch_stat, record_calls, start_command
from synthetic_images import make_scene, save_scenes

import eigenlens
from eigenlens.storage.connections import build_file_uri
from eigenlens.utils.paths import resolve_path


@pytest.mark.slow
@pytest.mark.parametrize("stat_fields", [{"st_file_attributes": 0x400000}, {"st_flags": 0x40000000}])
def test_cloud_only_files_are_never_read(indexed, photos, monkeypatch, cli, stat_fields):
    save_scenes(photos, [10, 11])
    patch_stat(monkeypatch, lambda path, status: stat_fields if path.endswith(("0.jpg", "1.jpg")) else {})
    with record_calls("read_image_bytes") as read_paths:
        report = indexed.index()
    assert (read_paths, get_nonzero_counts(report), report.cloud_only) == ([], {"unchanged": 6}, 2)
    assert "2 cloud-only" in cli("index", "--library", indexed.path).stderr
    with pytest.raises(eigenlens.LibraryError, match="offline"):
        indexed.original(indexed.id_of(photos / "0.jpg"))


@pytest.mark.slow
def test_system_and_hidden_directories_are_skipped(library, photos, monkeypatch):
    package = photos / "Photos Library.photoslibrary"
    for directory in ("$Recycle.Bin", "AppData", "Library", package / "resources" / "derivatives"):
        save_scenes(photos / directory, [10])
    [original] = save_scenes(package / "originals" / "A", [11])
    stat_fields_by_name = {
        "AppData": {"st_file_attributes": stat.FILE_ATTRIBUTE_HIDDEN},
        "Library": {"st_flags": stat.UF_HIDDEN},
    }
    patch_stat(monkeypatch, lambda path, status: stat_fields_by_name.get(os.path.basename(path), {}))
    assert library.index(photos).added == 7 and str(original) in get_searchable_paths(library)


@pytest.mark.slow
def test_redirected_output_is_utf8_in_any_locale(library, tmp_path):
    (tmp_path / "photos").mkdir()
    make_scene(0).save(path := tmp_path / "photos" / "写真.jpg")
    library.index(path.parent)
    process_options = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "utf-8"}
    assert "写真.jpg" in start_command("search", path, "--library", library.path, **process_options).communicate()[0]


@pytest.mark.slow
def test_wildcards_in_paths_are_expanded_on_windows(photos, cli, monkeypatch):
    cli("index", photos)
    monkeypatch.setattr("eigenlens.cli.options.sys", type("Windows", (), {"platform": "win32"}))
    assert len(cli("search", photos / "*.jpg", "--json").objects) == 6


def test_javascript_mime_type_ignores_the_windows_registry(library):
    mimetypes.add_type("text/plain", ".js")
    app = eigenlens.create_app(library)
    script = next(name for name in os.listdir(app.static_folder) if name.endswith(".js"))
    assert app.test_client().get(f"/static/{script}").mimetype == "text/javascript"


def test_build_file_uri_keeps_the_unc_host_in_the_path():
    assert build_file_uri(PureWindowsPath(r"\\nas\my photos\a.sqlite")) == "file:////nas/my%20photos/a.sqlite"
    assert build_file_uri(PureWindowsPath(r"C:\a.sqlite")) == "file:///C:/a.sqlite"


def test_real_path_uses_the_letter_case_on_disk(tmp_path, monkeypatch):
    (tmp_path / "Trips" / "Cafe\u0301").mkdir(parents=True)
    input_path = tmp_path / "trips" / "CAF\u00c9"
    assert resolve_path(input_path) == os.fsencode(input_path)
    monkeypatch.setattr(os.path, "samefile", lambda first, second: True)
    assert resolve_path(input_path) == os.fsencode(tmp_path / "Trips" / "Cafe\u0301")


@pytest.mark.slow
def test_file_watch_limit_is_logged(library, photos, monkeypatch, caplog):
    def watch_with_limit(*directories, ignore_permission_denied, **options):
        if not ignore_permission_denied:
            raise OSError("OS file watch limit reached")
        yield set()

    monkeypatch.setattr("watchfiles.watch", watch_with_limit)
    with caplog.at_level(logging.WARNING):
        assert next(library.watch(photos, stop=threading.Event())).added == 6
    assert "watch limit" in caplog.text


@pytest.mark.slow
def test_read_only_copy_with_wal_and_no_shm_file_is_complete(indexed, photos, tmp_path, monkeypatch):
    with indexed._database.open_catalog() as catalog:  # an open reader keeps the next commit in the WAL
        catalog.settings.read_state()
        save_scenes(photos, [10])
        indexed.index()
        copy_directory = shutil.copytree(indexed.path, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    expected_files = {path: path.read_bytes() for path in copy_directory.iterdir()}
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    with eigenlens.open(copy_directory) as library:
        assert len(get_searchable_paths(library)) == 7
    assert {path: path.read_bytes() for path in copy_directory.iterdir()} == expected_files
