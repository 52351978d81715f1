"""Moving copies into holding directories, and back."""

import errno
import os
import shutil

import pytest
from libraries import start_command
from synthetic_images import make_scene

pytestmark = pytest.mark.slow

HOLDING = ".eigenlens-holding"


@pytest.fixture
def cluttered(library, photos):
    """Three copies, and a version that must stay."""
    (photos / "2024" / "trip").mkdir(parents=True)
    shutil.copyfile(photos / "0.jpg", photos / "0 (1).jpg")
    shutil.copyfile(photos / "1.jpg", photos / "2024" / "trip" / os.fsdecode(b"caf\xe9\n copy.jpg"))
    make_scene(2).reduce(2).save(photos / "2024" / "small.jpg")
    make_scene(3).crop((20, 20, 300, 220)).save(photos / "crop.jpg")
    library.index(photos)
    return library


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_tidy_plans_then_moves_only_copies_and_undo_restores_them(cluttered, photos, cli):
    before, options = read_tree(photos), ["--library", cluttered.path]
    (planned,) = cli("tidy", "--derived", "--json", *options).objects
    assert len(planned["moves"]) == 3 and read_tree(photos) == before
    result = cli("tidy", "--yes", "--derived", "--json", *options)
    assert result.objects[0]["moves"] == planned["moves"] and f"{photos / HOLDING} holds 3 files" in result.stderr
    moved = {os.path.relpath(move["from"], photos) for move in planned["moves"]}
    assert {"0 (1).jpg", "2024/small.jpg"} < moved
    after = {name: facts for name, facts in read_tree(photos).items() if not name.endswith(".jsonl")}
    assert after == {f"{HOLDING}/{name}" if name in moved else name: facts for name, facts in before.items()}
    assert (photos / HOLDING).stat().st_mode & 0o077 == 0
    assert (cluttered.status().images, cluttered.tidy().moves) == (7, ())
    assert len(cli("tidy", "--undo", "--json", *options).objects[0]["moves"]) == 3
    assert (read_tree(photos), (photos / HOLDING).exists(), cluttered.status().images) == (before, False, 10)


@pytest.mark.parametrize("change", ["keep overwritten", "keep deleted", "keep linked", "copy edited", "sidecar"])
def test_both_files_are_checked_just_before_a_move(cluttered, photos, change):
    groups, keep, copy = cluttered.duplicates(), photos / "0.jpg", photos / "0 (1).jpg"
    if change in ("keep deleted", "keep linked"):
        keep.unlink()
    if change == "keep linked":
        keep.symlink_to(copy)
    if target := {"keep overwritten": keep, "copy edited": copy, "sidecar": photos / "0 (1).xmp"}.get(change):
        target.write_bytes(b"something new")
    report = cluttered.tidy(groups, yes=True, derived=True)
    assert (len(report.moves), [problem.path for problem in report.skipped], copy.exists()) == (2, [str(copy)], True)


@pytest.mark.parametrize("hard_links", [True, False])
def test_nothing_is_overwritten_either_way(cluttered, photos, monkeypatch, hard_links):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    cluttered.tidy(yes=True, derived=True)
    shutil.copyfile(photos / "4.jpg", photos / "0 (1).jpg")
    cluttered.index()
    assert len(cluttered.tidy(yes=True).moves) == 1
    (photos / "2024" / "small.jpg").write_bytes(b"a new file")
    report = cluttered.undo_tidy()
    assert (len(report.moves), len(report.skipped), report.holdings[0].files) == (2, 2, 2)
    assert (photos / "2024" / "small.jpg").read_bytes() == b"a new file"
    assert (photos / "0 (1).jpg").read_bytes() == (photos / "4.jpg").read_bytes()
    assert (photos / HOLDING / "0 (1).jpg").read_bytes() == (photos / "0.jpg").read_bytes()


@pytest.mark.parametrize("command", ["--yes", "--undo"])
@pytest.mark.parametrize("call", ["link", "unlink"])
def test_undo_restores_all_after_a_kill(cluttered, photos, command, call):
    before = read_tree(photos)
    if command == "--undo":
        cluttered.tidy(yes=True)
    die = (
        f"import os, itertools\nreal, calls = os.{call}, itertools.count()\n"
        f"os.{call} = lambda *a, **k: os.kill(os.getpid(), 9) if '.jpg' in str(a) and next(calls) else real(*a, **k)"
    )
    process = start_command("tidy", command, "--library", cluttered.path, prelude=die)
    process.communicate()
    assert process.returncode == -9
    with open(photos / HOLDING / ".journal.jsonl", "a") as journal:
        journal.write('\n{"from": "cut sho')
    assert cluttered.undo_tidy().skipped == ()
    assert read_tree(photos) == before


def test_undo_follows_a_moved_drive_and_needs_no_old_library(cluttered, photos, tmp_path, cli):
    before = read_tree(photos)
    cluttered.tidy(yes=True)
    moved = photos.rename(tmp_path / "elsewhere")
    assert [problem.path for problem in cluttered.undo_tidy().offline] == [str(photos)]
    cli("index", moved)
    cli("tidy", "--undo")
    assert read_tree(moved) == before


def test_a_directory_that_is_all_copies_is_not_offline_afterwards(indexed, photos, tmp_path):
    indexed.index(backup := shutil.copytree(photos, tmp_path / "backup"))
    report = indexed.tidy(indexed.duplicates(prefer=photos), yes=True)
    assert [(held.path, held.files) for held in report.holdings] == [(str(backup / HOLDING), 6)]
    assert (indexed.index().offline, indexed.status().images) == ((), 6)


def test_a_linked_directory_holds_its_own_copies(indexed, photos, tmp_path):
    (tmp_path / "drive").mkdir()
    (photos / "drive").symlink_to(tmp_path / "drive")
    shutil.copyfile(photos / "0.jpg", photos / "drive" / "0 copy.jpg")
    indexed.index()
    assert len(indexed.tidy(yes=True).moves) == 1 and (tmp_path / "drive" / HOLDING / "0 copy.jpg").exists()
    assert len(indexed.undo_tidy().moves) == 1
