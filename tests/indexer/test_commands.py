import csv
import subprocess
import sys

import pytest
from PIL import ImageOps
from synthetic_images import make_scene

from eigenlens.cli import main
from eigenlens.cli.output import MatchPrinter
from eigenlens.results import Match


@pytest.mark.slow
def test_library_commands_run_in_sequence(cli, photos, tmp_path):
    (photos / "bad\x1b[2J.jpg").write_bytes(b"text")
    result = cli("index", photos, "--json")
    (report,) = result.objects
    assert (report["added"], report["skipped"][0]["path"]) == (6, str(photos / "bad\x1b[2J.jpg"))
    assert "bad\\x1b[2J.jpg: not an image" in result.stderr

    results = cli("search", photos, "-k", 2, "--json").objects
    assert [(result["query"], result["matches"][0]["path"]) for result in results] == [
        (str(path),) * 2 for path in sorted(photos.glob("?.jpg"))
    ]
    make_scene(3).rotate(90, expand=True).save(tmp_path / "rotated.png")
    assert f"copy     {photos / '3.jpg'}  (rotated 90°)" in cli("search", tmp_path / "rotated.png").stdout
    assert cli("compare", tmp_path / "rotated.png", photos / "3.jpg", "--json").objects[0]["verdict"] == "copy"

    assert cli("forget", photos / "0.jpg", "--json").objects == [{"removed": 1}]
    moved_directory = photos.rename(tmp_path / "moved")
    assert "Offline" in cli("index").stderr
    assert cli("relocate", photos, moved_directory, "--json").objects == [{"moved": 5}]
    assert cli("refit", "--json").objects[0]["images"] == 5
    assert f"{moved_directory}: 5 files" in cli("status").stdout
    assert cli("check").stdout == "No problems found.\n"
    assert cli("export", tmp_path / "out.npz", "--json").objects[0]["pictures"] == 5


@pytest.mark.slow
def test_pair_marked_different_stays_excluded_after_reindexing(cli, photos):
    (photos / "exact_copy.jpg").write_bytes((photos / "0.jpg").read_bytes())
    make_scene(1).resize((160, 120)).save(photos / "small.jpg")
    cli("index", photos)

    def find_copies(*options):
        return {group["keep"]: group["copies"] for group in cli("duplicates", *options, "--json").objects}

    exact_copies = {str(photos / "0.jpg"): [str(photos / "exact_copy.jpg")]}
    assert find_copies() == {**exact_copies, str(photos / "1.jpg"): [str(photos / "small.jpg")]}
    assert find_copies("--different", photos / "1.jpg", photos / "small.jpg") == exact_copies
    outside_path = (photos / "small.jpg").rename(photos.parent / "small.jpg")
    assert cli("index", "--json").objects[0]["removed"] == 1
    outside_path.rename(photos / "small.jpg")
    cli("index")
    assert find_copies() == exact_copies


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["index"], 2, "name a directory"),
        (["index", "missing"], 1, "no file or directory"),
        (["search", "missing.jpg"], 1, "No such file"),
        (["search", "a.jpg", "-k", "0"], 2, "range"),
        (["search", "a.jpg", "--box", "5,5,1,1"], 2, "left,top,right,bottom"),
        (["refit"], 1, "no library"),
    ],
)
def test_invalid_arguments_give_message_and_exit_code(cli, arguments, status, message):
    assert message in cli(*arguments, status=status).stderr


def test_every_command_has_json_option():
    def list_leaf_commands(command):
        names = command.list_commands(None) if hasattr(command, "list_commands") else []
        return [leaf for name in names for leaf in list_leaf_commands(command.get_command(None, name))] or [command]

    assert [
        leaf.name for leaf in list_leaf_commands(main) if not any("--json" in option.opts for option in leaf.params)
    ] == []


def test_help_imports_nothing_heavy():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "eigenlens", "--help"], capture_output=True, text=True
    )
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert ("click" in imported_modules, process.returncode) == (True, 0)
    assert not imported_modules & {"numpy", "faiss", "PIL", "sqlalchemy", "flask"}


@pytest.mark.slow
def test_color_variants_are_not_duplicates(library, tmp_path):
    grayscale = make_scene(0).convert("L")
    (tmp_path / "shop").mkdir()
    for name, color in {"red": (230, 60, 60), "blue": (60, 100, 255)}.items():
        ImageOps.colorize(grayscale, "black", "white", color).save(tmp_path / "shop" / f"{name}.jpg", quality=90)
    ImageOps.colorize(grayscale, "black", "white", (230, 60, 60)).reduce(2).save(tmp_path / "shop" / "small red.jpg")
    library.index(tmp_path / "shop")
    assert library.search(tmp_path / "shop" / "red.jpg")[2].verdict == "copy"
    (group,) = library.duplicates()
    assert (group.keep, group.copies) == (
        str(tmp_path / "shop" / "red.jpg"),
        (str(tmp_path / "shop" / "small red.jpg"),),
    )


def test_archive_members_are_printed_by_uri(capsys, tmp_path):
    member_uri, path, other_path = "shard.tar::0.jpg", tmp_path / "a b.jpg", tmp_path / "c.jpg"
    matches = [
        Match(1, None, (), 8, 8, 0.5, "similar", uri=member_uri),
        Match(2, str(path), (str(other_path),), 8, 8, 0.4, "similar", key="sku", uri=path.as_uri()),
    ]
    MatchPrinter(as_json=False, as_csv=False).print_matches("query.jpg", matches)
    lines = capsys.readouterr().out.splitlines()
    assert [line[18:] for line in lines] == [member_uri, str(path), str(other_path), "key sku"]

    MatchPrinter(as_json=False, as_csv=True).print_matches("query.jpg", matches)
    reader = csv.DictReader(capsys.readouterr().out.splitlines())
    assert reader.fieldnames[-2:] == ["tags", "uri"]
    assert [(row["rank"], row["path"], row["key"], row["uri"]) for row in reader] == [
        ("1", "", "", member_uri),
        ("2", str(path), "", path.as_uri()),
        ("2", str(other_path), "", other_path.as_uri()),
        ("2", "", "sku", ""),
    ]
