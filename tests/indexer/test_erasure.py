"""`remove` and a replacing `add` leave no data on disk, and bulk removal does not refit for every image."""

import hashlib
import json
import random
import re
from pathlib import Path

import pytest
from libraries import execute_sql, save_noise_images, start_command
from synthetic_images import encode_image, make_scene, save_scenes

import eigenlens


def read_library_bytes(library):
    return b"".join(path.read_bytes() for path in library.path.rglob("*") if path.is_file())


def get_basis_ids(library):
    return {basis_id for (basis_id,) in execute_sql(library, "SELECT id FROM bases")}


@pytest.mark.slow
@pytest.mark.parametrize("shards", [None, 2])
@pytest.mark.parametrize("operation", ["remove", "replace"])
def test_erased_image_is_unreadable_while_the_library_is_open(library, photos, shards, operation):
    library.index(photos, shards=shards)
    library.add([data := encode_image(make_scene(40))], ["zq-secret-key"], "zq-secret-tag")
    library.refit()
    match, basis_ids = library.details(library.search(data)[0].id), get_basis_ids(library)
    secrets = [data[-200:], library.read_preview(match.id)[-200:], b"zq-secret-tag", bytes.fromhex(match.digest)]
    secrets += [mean[:200] for (mean,) in execute_sql(library, "SELECT mean FROM bases WHERE space = 'pixels'")]
    if operation == "remove":
        library.remove("zq-secret-key")
        secrets.append(b"zq-secret-key")
    else:
        library.add([make_scene(41)], ["zq-secret-key"])
    stored_bytes = read_library_bytes(library)
    assert [secret[:20] for secret in secrets if secret in stored_bytes] == []
    assert not get_basis_ids(library) & basis_ids
    assert library.search(make_scene(1))[0].path == str(photos / "1.jpg")


def test_removing_the_last_image_deletes_the_basis_of_a_model(library, photos, models):
    library.add([make_scene(1), make_scene(2)], ["a", "b"])
    library.index(features="words", model=str(models / "siglip"))
    basis_ids = get_basis_ids(library)
    library.remove(["a", "b"])
    assert not get_basis_ids(library) & basis_ids and library.search(make_scene(1)) == []
    library.add([make_scene(3)], ["c"])
    assert [match.key for match in library.search_text("a car")] == ["c"]


@pytest.mark.slow
def test_bulk_removal_leaves_no_key_or_tag_and_does_not_refit(library, tmp_path):
    names = [hashlib.sha256(bytes(number)).hexdigest()[: 20 + number % 40] for number in range(600)]
    library.add(
        save_noise_images(tmp_path / "many", range(600)),
        [f"k{name}" for name in names],
        [[f"t{name}"] for name in names],
    )
    library.refit()
    basis_ids, removed = get_basis_ids(library), random.Random(0).sample(names, 280)
    library.remove(f"k{name}" for name in removed[:260])
    for name in removed[260:]:
        library.remove(f"k{name}")
    stored_bytes = read_library_bytes(library)
    assert [name for name in removed if name.encode() in stored_bytes] == []
    assert get_basis_ids(library) == basis_ids


@pytest.mark.slow
def test_stale_copies_of_deleted_rows_are_erased(library):
    """Enough keys that B-tree rebalancing leaves copies of some in the unused parts of pages."""
    library.add([make_scene(1)], ["first"])
    generator = random.Random(0)
    keys = [f"KEY{generator.getrandbits(48):012x}" + "x" * generator.randrange(30) for _ in range(20_000)]
    execute_sql(
        library, "INSERT INTO items SELECT 0, value, 0, NULL, NULL, value, 1, NULL FROM json_each(?)", json.dumps(keys)
    )
    library.remove(keys[::2])
    assert set(re.findall(rb"KEY[0-9a-f]{12}", read_library_bytes(library))) == {
        key[:15].encode() for key in keys[1::2]
    }


@pytest.mark.slow
def test_loop_of_removals_stops_refitting_and_index_restores_the_basis(library, monkeypatch):
    monkeypatch.setattr("eigenlens.indexer.refit.ERASURE_BURST_SECONDS", float("inf"))
    library.add(map(make_scene, range(12)), range(12))
    generations = set()
    for key in range(8):
        library.remove(key)
        library.add([make_scene(key + 100)], [key + 100])
        generations.add(min(get_basis_ids(library)))
    assert len(generations) == 3
    match = library.search(make_scene(10).crop((40, 30, 310, 230)))[0]
    assert (match.key, match.verdict) == ("10", "copy")
    monkeypatch.setattr("eigenlens.indexer.refit.ERASURE_BURST_SECONDS", 0)
    library.index()
    assert execute_sql(library, "SELECT DISTINCT pictures FROM bases") == [(12,)]


@pytest.mark.slow
def test_removing_an_image_outside_the_sample_does_not_refit(indexed):
    basis_ids = get_basis_ids(indexed)
    indexed.add([make_scene(40)], ["frame"])
    indexed.remove("frame")
    assert get_basis_ids(indexed) == basis_ids


@pytest.mark.slow
def test_small_library_refits_geometrically_and_finds_new_files(library, photos):
    save_scenes(photos, range(6, 20))
    library.index(photos)
    generations = set()
    for seed in range(20, 32):
        library.index(*save_scenes(photos, [seed]))
        generations.add(min(get_basis_ids(library)))
        match = library.search(make_scene(seed).crop((40, 30, 310, 230)))[0]
        assert (match.path, match.verdict) == (str(photos / f"{seed}.jpg"), "copy")
    assert len(generations) == 2


@pytest.mark.slow
@pytest.mark.parametrize("shards", [None, 2])
def test_search_needs_no_free_space(library, photos, shards):
    library.index(photos, shards=shards)
    library.close()
    file_size_limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    process = start_command("search", photos / "1.jpg", "--library", library.path, "--json", prelude=file_size_limit)
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert json.loads(stdout)["matches"][0]["path"] == str(photos / "1.jpg")


def test_source_uses_no_syntax_newer_than_sqlite_3_34():
    newer_syntax = re.compile(
        r"\.returning\(|\.return_defaults\(|\bRETURNING\b|DROP COLUMN|MATERIALIZED|(RIGHT|FULL)( OUTER)? JOIN"
        r"|DISTINCT FROM|\) STRICT\b|->>|unixepoch|func\.(pow|sqrt|ln|floor|ceil|concat)\("
    )
    root = Path(eigenlens.__file__).parent
    paths = [
        path for package in ("storage", "indexer", "migrations", "search") for path in (root / package).rglob("*.py")
    ]
    assert paths and [path for path in paths if newer_syntax.search(path.read_text("utf-8"))] == []
