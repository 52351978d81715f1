"""Image metadata, user tags, and search filters on dates, tags and directories."""

import csv
import datetime
import io
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libraries import execute_sql, record_calls, save_noise_images
from PIL import Image
from synthetic_images import make_scene, save_dated_scenes

import eigenlens

pytestmark = pytest.mark.slow


@pytest.fixture
def dated_library(library, tmp_path):
    save_dated_scenes(tmp_path / "photos/a", range(6))
    save_dated_scenes(tmp_path / "photos/b", range(6, 14))
    make_scene(20).save(tmp_path / "photos/b/20.jpg")
    library.index(tmp_path / "photos")
    return library


def get_seeds(results):
    return [int(os.path.basename(result.path).partition(".")[0]) for result in results]


def test_results_include_metadata(dated_library):
    best_match = dated_library.search(make_scene(3))[0]
    assert (best_match.taken, best_match.camera, best_match.place, best_match.tags) == (
        "2020-04-15T12:00:00",
        "Acme One",
        (48.5, 2.25),
        ("odd",),
    )
    assert (dated_library.tags(), dated_library.months()["2021-02"], len(dated_library.months())) == (
        {"even": 7, "odd": 7},
        1,
        14,
    )
    assert get_seeds(dated_library.browse()) == [*range(13, -1, -1), 20]
    assert get_seeds(dated_library.browse(2, skip=3)) == [10, 9]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"after": "2021"}, {12, 13}),
        ({"before": "2020-03"}, {0, 1}),
        ({"after": "2020-03-15", "before": datetime.date(2020, 5, 15)}, {2, 3}),
        ({"after": datetime.datetime(2021, 1, 15, 12, 0, 1)}, {13}),
        ({"tags": "ODD", "before": "2020-07"}, {1, 3, 5}),
        ({"tags": ["odd", "even"]}, set()),
        ({"tags": ["even"], "under": "photos/a"}, {0, 2, 4}),
    ],
)
def test_filters_apply_to_every_query_method(dated_library, tmp_path, monkeypatch, filters, expected):
    monkeypatch.chdir(tmp_path)
    image_id = dated_library.id_of("photos/a/3.jpg")
    result_lists = [
        dated_library.search(make_scene(3), 99, **filters),
        dated_library.search_id(image_id, 99, **filters),
        dated_library.browse(**filters),
    ]
    result_lists += [matches for _, matches in dated_library.search_many(["photos/a/3.jpg"], 99, **filters)]
    assert [set(get_seeds(results)) for results in result_lists] == [expected] * 4


@pytest.mark.parametrize(
    "filters", [{"after": "May"}, {"after": "2021", "before": "2020"}, {"tags": [""]}, {"tags": 3}]
)
def test_invalid_filter_is_rejected(dated_library, filters):
    with pytest.raises(eigenlens.InputError):
        dated_library.search(make_scene(3), **filters)


def test_user_tags_follow_the_content_and_modify_no_file(dated_library, tmp_path):
    path = tmp_path / "photos/a/3.jpg"
    data = path.read_bytes()
    [details] = dated_library.tag(dated_library.id_of(path), add=["Heron", "'; --", "odd"])
    assert (details.tags, details.own_tags, path.read_bytes()) == (("'; --", "Heron", "odd"), ("'; --", "Heron"), data)
    with pytest.raises(eigenlens.InputError, match="keyword inside"):
        dated_library.tag(details.id, remove=["heron", "odd"])
    path.unlink()
    dated_library.index()
    assert dated_library.browse(tags="heron") == [] and "Heron" not in dated_library.tags()
    (restored_path := tmp_path / "photos/b/33.jpg").write_bytes(data)
    dated_library.index()
    dated_library.refit()
    assert get_seeds(dated_library.search(make_scene(0), tags="heron")) == [33]
    assert dated_library.tag(dated_library.id_of(restored_path), remove="HERON")[0].own_tags == ("'; --",)
    dated_library.forget(restored_path)
    assert execute_sql(dated_library, "SELECT * FROM tags WHERE own") == []


def test_stale_metadata_is_read_again_without_decoding(dated_library):
    expected = dated_library.browse()
    for table in ("notes", "tags"):
        execute_sql(dated_library, f"DELETE FROM {table}")
    execute_sql(dated_library, "INSERT INTO stale_images SELECT id, 0 FROM images")
    with record_calls("decode_image") as decoded:
        assert dated_library.index().unchanged == 15
    assert (dated_library.browse(), execute_sql(dated_library, "SELECT * FROM stale_images"), decoded) == (
        expected,
        [],
        [],
    )


def test_tag_search_and_export_commands(dated_library, cli, tmp_path):
    library_option, image_path = ("--library", dated_library.path), tmp_path / "photos/a/3.jpg"
    shutil.copy(image_path, non_utf8_path := tmp_path / "photos/b" / os.fsdecode(b"=caf\xe9,\n.jpg"))
    dated_library.index()
    assert len(cli("tag", tmp_path / "photos/a", "--add", "=trip", *library_option, "--json").objects) == 6
    assert cli("tag", *library_option, "--json").objects == [{"even": 7, "odd": 7, "=trip": 6}]
    assert "2020-04-15, tags: =trip, odd" in cli("search", image_path, "-k", 1, *library_option).stdout
    results = cli("search", "--tag", "=trip", "--tag", "odd", "--after", "2020-03", *library_option, "--json").objects
    assert [match["taken"][:7] for match in results[0]["matches"]] == ["2020-06", "2020-04"]
    csv_text = cli(
        "search", image_path, tmp_path / "photos/b/7.jpg", "-k", 1, "--csv", *library_option
    ).stdout_bytes.decode()
    rows = list(csv.DictReader(io.StringIO(csv_text)))
    assert [row["path"] for row in rows] == [
        str(image_path),
        f"{non_utf8_path.parent}/=caf\\xe9,\n.jpg",
        rows[2]["query"],
    ]
    assert (rows[0]["verdict"], rows[0]["tags"], rows[0]["latitude"]) == ("same", "'=trip; odd", "48.5")
    assert dated_library.export(tmp_path / "all.npz") == 16
    with np.load(tmp_path / "all.npz") as exported:
        rows = dict(zip(exported["paths"].tolist(), exported["vectors"].tolist(), strict=True))
    assert rows[str(image_path)] == rows[str(non_utf8_path)]


@pytest.fixture(scope="module")
def large_library(tmp_path_factory):
    paths = save_noise_images(tmp_path_factory.mktemp("many"), range(1500))
    with eigenlens.open(paths[0].parent / ".lens") as library:
        library.index(paths[0].parent)
        yield library, paths


@given(st.sampled_from([1, 10, 300, 750, 1400]), st.integers(0, 2**32))
def test_filtered_search_keeps_the_best_admitted_match(large_library, tagged_count, seed):
    (library, paths), tag = large_library, f"{tagged_count} {seed}"
    tagged_paths = np.random.default_rng(seed).choice(paths, tagged_count, replace=False)
    tagged_ids = {details.id for details in library.tag(map(library.id_of, tagged_paths), add=tag)}
    query = Image.open(tagged_paths[0]).crop((12, 9, 150, 112))
    unfiltered_matches, matches = library.search(query, 20), library.search(query, 20, tags=tag)
    assert (matches[0].path, matches[0].verdict, len(matches)) == (
        str(tagged_paths[0]),
        unfiltered_matches[0].verdict,
        min(tagged_count, 20),
    )
    assert {match.id for match in matches} <= tagged_ids
    library.tag(tagged_ids, remove=tag)
