"""`tidy` never leaves a holding directory with the only copy of an image, and says so if the user has."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from libraries import patch_stat, start_command
from synthetic_images import make_scene

import eigenlens
from eigenlens.indexer import tidy
from eigenlens.indexer.directory_lock import lock_directories
from eigenlens.indexer.quarantine import JournalEntry, QuarantineDirectory
from eigenlens.indexer.quarantine_audit import audit_quarantines
from eigenlens.storage.database import Database
from eigenlens.storage.lock import acquire_writer_lock
from eigenlens.storage.review import ReviewStore

pytestmark = pytest.mark.slow

HOLDING = ".eigenlens-holding"
DELETION_ADVICE = "Delete it yourself"


@pytest.fixture
def duplicated(library, photos):
    """A library in which `0.jpg` has an exact copy and `2.jpg` a downscaled one."""
    shutil.copyfile(photos / "0.jpg", photos / "0 (1).jpg")
    make_scene(2).reduce(2).save(photos / "small.jpg")
    library.index(photos)
    return library


def list_moved_names(report):
    return sorted(Path(move["from"]).name for move in report.moves)


def list_only_copies(library):
    return sorted(Path(problem.path).name for holding in library.tidy([]).holdings for problem in holding.only_copies)


def test_derived_copies_move_only_on_request(duplicated, photos, cli):
    options = ["--library", duplicated.path]
    labels = [line.split()[0] for line in cli("duplicates", *options).stdout.splitlines() if line]
    assert labels == ["keep", "exact", "keep", "copy"]
    result = cli("tidy", "--yes", "--json", *options)
    assert [move["from"] for move in result.objects[0]["moves"]] == [str(photos / "0 (1).jpg")]
    assert result.objects[0]["derived"] == [str(photos / "small.jpg")]
    assert "1 derived copies" in result.stderr and "--derived" in result.stderr and DELETION_ADVICE in result.stderr
    assert duplicated.tidy(yes=True).moves == ()
    assert list_moved_names(duplicated.tidy(yes=True, derived=True)) == ["small.jpg"]


def test_an_extended_attribute_added_after_the_search_prevents_the_move(duplicated, photos):
    groups = duplicated.duplicates()
    for name in ("0 (1).jpg", "small.jpg"):
        os.setxattr(photos / name, "user.xdg.tags", b"favourite")
    report = duplicated.tidy(groups, yes=True, derived=True)
    assert (report.moves, len(report.skipped)) == ((), 2)


def test_a_move_is_rolled_back_if_keep_disappears_with_the_copy(duplicated, photos, monkeypatch):
    """That is what happens when both paths are one file, seen through two mounts."""
    move_in = QuarantineDirectory.move_in

    def move_and_delete_keep(holding, entry):
        move_in(holding, entry)
        entry.keep_path.unlink()

    monkeypatch.setattr(QuarantineDirectory, "move_in", move_and_delete_keep)
    report = duplicated.tidy(yes=True)
    assert (report.moves, [problem.path for problem in report.skipped]) == ((), [str(photos / "0 (1).jpg")])
    assert (photos / "0 (1).jpg").exists() and not (photos / HOLDING).exists()


def test_a_move_that_was_killed_before_its_verification_is_rolled_back(duplicated, photos, cli):
    prelude = (
        "import os\nfrom eigenlens.indexer.quarantine import QuarantineDirectory as Holding\n"
        "move_in = Holding.move_in\n"
        "Holding.move_in = lambda own, entry: (move_in(own, entry), entry.keep_path.unlink(), os.kill(os.getpid(), 9))"
    )
    process = start_command("tidy", "--yes", "--library", duplicated.path, prelude=prelude)
    process.communicate()
    assert process.returncode == -9 and list_only_copies(duplicated) == ["0 (1).jpg"]
    cli("tidy", "--yes", "--library", duplicated.path)
    assert (photos / "0 (1).jpg").exists() and not (photos / HOLDING).exists()


def test_two_libraries_with_opposite_preferences_leave_one_file_of_each_image(tmp_path):
    root, image_count = tmp_path / "images", 20
    (root / "a").mkdir(parents=True)
    for seed in range(image_count):
        make_scene(seed, (160, 120)).save(root / "a" / f"{seed}.jpg")
    shutil.copytree(root / "a", root / "b")
    with eigenlens.open(tmp_path / "a.lens") as library:
        library.index(root)
        library.duplicates()
    shutil.copytree(tmp_path / "a.lens", tmp_path / "b.lens")
    # Both processes finish their search, then pause between the check of the files and the move.
    prelude = f"""
import os, pathlib, time
from eigenlens.indexer.tidy import QuarantineDirectory, Tidier
move_copies, move_in, barrier = Tidier.move_copies, QuarantineDirectory.move_in, pathlib.Path({str(tmp_path)!r})
def wait_and_move(*arguments, **options):
    (barrier / f"{{os.getpid()}}.ready").touch()
    while len(list(barrier.glob("*.ready"))) < 2:
        time.sleep(0.001)
    return move_copies(*arguments, **options)
Tidier.move_copies = wait_and_move
QuarantineDirectory.move_in = lambda *arguments: (time.sleep(0.03), move_in(*arguments))
"""
    processes = [
        start_command(
            "tidy", "--yes", "--json", "--prefer", root / name, "--library", tmp_path / f"{name}.lens", prelude=prelude
        )
        for name in "ab"
    ]
    reports = [json.loads(process.communicate(timeout=120)[0]) for process in processes]
    assert sum(len(report["moves"]) for report in reports) == image_count
    remaining_names = sorted(path.name for name in "ab" for path in (root / name).iterdir())
    assert remaining_names == sorted(f"{seed}.jpg" for seed in range(image_count))
    with eigenlens.open(tmp_path / "a.lens") as library:
        assert len(library.undo_tidy().moves) == image_count
    assert sorted(os.listdir(root)) == ["a", "b"]


def test_nothing_moves_in_a_locked_directory(duplicated, photos, monkeypatch):
    monkeypatch.setattr(tidy, "LOCK_TIMEOUT_SECONDS", 0)
    with lock_directories([photos, photos / "."], 0):
        (problem,) = duplicated.tidy(yes=True).skipped
    assert "locked" in problem.reason and list_moved_names(duplicated.tidy(yes=True)) == ["0 (1).jpg"]


def test_keep_on_another_device_must_be_selected(indexed, photos, tmp_path, monkeypatch):
    backup = shutil.copytree(photos, tmp_path / "backup")
    for path in backup.iterdir():
        os.utime(path, (0, 0))  # the oldest of equal files is `keep`
    indexed.index(backup)
    patch_stat(monkeypatch, lambda path, status: {"st_dev": 99} if path.startswith(str(backup)) else {})
    for yes in (False, True):
        report = indexed.tidy(yes=yes)
        assert report.moves == () and ["another device" in problem.reason for problem in report.skipped] == [True] * 6
    assert list_moved_names(indexed.tidy(indexed.duplicates(keep=backup / "1.jpg"))) == ["1.jpg"]
    assert len(indexed.tidy(indexed.duplicates(prefer=backup), yes=True).moves) == 6


def test_stored_choices_bind_the_command_line_and_earlier_groups(duplicated, photos, cli):
    earlier_groups, options = duplicated.duplicates(), ["--library", duplicated.path]
    ReviewStore(duplicated.path).update_keepers(add=[str(photos / "0 (1).jpg")])
    assert duplicated.tidy(earlier_groups, yes=True).moves == ()
    assert cli("tidy", "--json", *options).objects[0]["moves"][0]["from"] == str(photos / "0.jpg")
    assert cli("duplicates", "--clear-choices", "--json", *options).objects[0]["keep"] == str(photos / "0.jpg")


def test_relocate_updates_and_forget_erases_stored_paths(duplicated, photos, tmp_path):
    duplicated.tag(duplicated.id_of(photos / "small.jpg"), "secret")
    ReviewStore(duplicated.path).update_keepers(add=[str(photos / "0 (1).jpg")])
    ReviewStore(duplicated.path).set_preferred_directory(str(photos))
    duplicated.tidy(yes=True, derived=True)
    duplicated.relocate(photos, renamed := photos.rename(tmp_path / "renamed"))
    assert list_only_copies(duplicated) == []
    assert list_moved_names(duplicated.undo_tidy(last=True)) == ["0.jpg", "small.jpg"]
    assert list_moved_names(duplicated.tidy(yes=True, derived=True)) == ["0.jpg", "small.jpg"]
    assert b"secret" in (duplicated.path / "review.sqlite").read_bytes()
    duplicated.forget(renamed)
    assert not any(text in (duplicated.path / "review.sqlite").read_bytes() for text in (b"renamed", b"secret"))


@pytest.mark.parametrize("change", ["deleted", "overwritten", "linked to the held file"])
def test_deletion_is_not_advised_after_keep_is_lost(duplicated, photos, cli, change):
    duplicated.tidy(yes=True, derived=True)
    if change == "overwritten":
        shutil.copyfile(photos / "4.jpg", photos / "0.jpg")
    else:
        (photos / "0.jpg").unlink()
    if change == "linked to the held file":
        (photos / "0.jpg").symlink_to(photos / HOLDING / "0 (1).jpg")
    messages = cli("tidy", "--library", duplicated.path).stderr
    assert DELETION_ADVICE not in messages and f"Only copy: {photos / HOLDING / '0 (1).jpg'}" in messages
    assert list_only_copies(duplicated) == ["0 (1).jpg"]


def test_a_renamed_keep_is_found_and_an_unjournaled_file_is_named(duplicated, photos):
    duplicated.tidy(yes=True, derived=True)
    (photos / "2.jpg").rename(photos / "renamed.jpg")
    duplicated.index()
    (photos / HOLDING / "notes.txt").write_text("not moved by tidy")
    assert list_only_copies(duplicated) == ["notes.txt"]


@pytest.mark.parametrize("has_digests", [True, False], ids=["current journal", "journal of 0.2.0"])
def test_a_chain_of_moves_is_followed_to_its_end(duplicated, photos, has_digests):
    duplicated.tidy(yes=True, derived=True)
    shutil.copyfile(photos / "2.jpg", photos / "final.jpg")
    duplicated.index()
    assert list_moved_names(duplicated.tidy(duplicated.duplicates(keep=photos / "final.jpg"), yes=True)) == ["2.jpg"]
    if not has_digests:
        pairs = [("0 (1).jpg", "0.jpg"), ("small.jpg", "2.jpg"), ("2.jpg", "final.jpg")]
        lines = ("\n" + json.dumps({"from": name, "to": name, "kept": str(photos / keep)}) for name, keep in pairs)
        (photos / HOLDING / ".journal.jsonl").write_text("".join(lines))
    assert list_only_copies(duplicated) == []
    shutil.copyfile(photos / "4.jpg", photos / "final.jpg")
    assert list_only_copies(duplicated) == ["2.jpg", "small.jpg"]
    assert len(duplicated.undo_tidy().moves) == 3


@given(st.lists(st.integers(0, 6), min_size=5, max_size=5))
def test_a_held_file_is_redundant_only_if_its_chain_ends_outside(tmp_path_factory, keep_numbers):
    """Files 0 to 4 are held, file 5 is outside and file 6 is missing. All have equal bytes."""
    holding = QuarantineDirectory(root := tmp_path_factory.mktemp("chain"))
    for number in range(6):
        (root / str(number)).write_bytes(b"content")
    for number, keep_number in enumerate(keep_numbers):
        holding.move_in(JournalEntry(root / str(number), holding.path / str(number), root / str(keep_number)))
    chain_ends = list(range(5))
    for _ in keep_numbers:
        chain_ends = [keep_numbers[number] if number < 5 else number for number in chain_ends]
    (summary,) = audit_quarantines(Database(root / "library"), [holding])
    expected_names = [str(number) for number, end in enumerate(chain_ends) if end != 5]
    assert [Path(problem.path).name for problem in summary.only_copies] == expected_names


def test_user_tags_pass_to_keep_and_return_with_undo(duplicated, photos):
    def read_tags(name):
        return set(duplicated.details(duplicated.id_of(photos / name)).own_tags)

    make_scene(2).reduce(2).save(photos / "second.jpg", quality=85)
    duplicated.index()
    for name, tags in {"2.jpg": ["shared"], "small.jpg": ["shared", "both", "small"], "second.jpg": ["both"]}.items():
        duplicated.tag(duplicated.id_of(photos / name), tags)
    duplicated.tidy(yes=True, derived=True)
    assert read_tags("2.jpg") == {"shared", "both", "small"}
    duplicated.undo_tidy([photos / "small.jpg"])
    assert (read_tags("2.jpg"), read_tags("small.jpg")) == ({"shared", "both"}, {"shared", "both", "small"})
    duplicated.undo_tidy()
    assert (read_tags("2.jpg"), read_tags("second.jpg")) == ({"shared"}, {"both"})


def test_tidy_does_not_wait_for_a_busy_writer_and_the_next_one_passes_the_tags(duplicated, photos):
    duplicated.tag(duplicated.id_of(photos / "small.jpg"), "holiday")
    groups = duplicated.duplicates()
    with acquire_writer_lock(duplicated.path, print, wait=False):
        assert len(duplicated.tidy(groups, yes=True, derived=True).moves) == 2
    duplicated.index()
    assert [image.path for image in duplicated.browse(tags="holiday")] == [str(photos / "2.jpg")]
