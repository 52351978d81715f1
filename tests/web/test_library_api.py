"""Filters, tags and keyed images over HTTP, and who may change the roots."""

import csv
import io
import os
import shutil
import zipfile

import numpy as np
import pytest
from libraries import wait_until
from synthetic_images import decode_to_rgb, encode_image, make_scene, save_dated_scenes

from eigenlens.storage.lock import acquire_writer_lock

pytestmark = pytest.mark.slow

AUTH_HEADERS = {"Authorization": "Bearer secret"}


def build_upload(seed):
    return io.BytesIO(encode_image(make_scene(seed))), "picture.jpg"


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_filters_tags_and_keys(make_app, library, tmp_path, shards):
    library.index(save_dated_scenes(tmp_path / "photos", range(6))[0].parent, shards=shards)
    client = make_app(library).test_client()
    added = client.post(
        "/api/add", data={"images": [build_upload(10), build_upload(11)], "keys": ["<b>", "/"], "tags": ["odd", "x"]}
    )
    assert added.json["added"] == 2

    def list_matching_names(**fields):
        matches = client.post("/api/search", data={"image": build_upload(10), **fields}).json["matches"]
        images = client.get("/api/browse", query_string=fields).json["pictures"]
        assert {image["id"] for image in matches} == {image["id"] for image in images}
        return [image["key"] or image["taken"][:7] for image in images]

    assert (list_matching_names(tags=["odd", "x"]), list_matching_names(tags="odd", before="2020-05")) == (
        ["/", "<b>"],
        ["2020-04", "2020-02"],
    )
    image_id = library.search(make_scene(10))[0].id
    assert client.post(f"/api/images/{image_id}/tags", json={"add": ["y"], "remove": ["x"]}).json["tags"] == [
        "odd",
        "y",
    ]
    assert (client.get("/api/tags").json, len(client.get("/api/months").json)) == (
        {"odd": 5, "even": 3, "x": 1, "y": 1},
        6,
    )
    for page in ("/", "/browse", f"/like/{image_id}", f"/explore?id={image_id}", "/library", "/duplicates"):
        assert (response := client.get(page)).status_code == 200 and "<b>" not in response.text
    assert client.get(f"/original/{image_id}").data == encode_image(make_scene(10))
    assert client.post("/api/remove", json={"keys": ["<b>", "none"]}).json == {"removed": 1}
    assert client.get("/api/browse?after=soon").status_code == 400
    assert client.post("/api/add", data={"images": build_upload(1), "keys": ["a", "b"]}).status_code == 400


@pytest.mark.slow
def test_write_returns_409_after_the_lock_timeout(make_app, small_library, monkeypatch):
    monkeypatch.setattr("eigenlens.web.jobs.WRITE_LOCK_TIMEOUT_SECONDS", 0.3)
    client = make_app(small_library.library).test_client()
    with acquire_writer_lock(small_library.library.path, print, wait=False):
        assert client.post("/api/add", data={"images": build_upload(10), "keys": "a"}).status_code == 409
    (small_library.library.path / "writer.txt").write_text("a process that crashed")
    assert (client.get("/api/indexing").json["running"], small_library.library.status().keys) == (False, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("token", "request_options"),
    [
        (None, {}),
        ("secret", {"headers": AUTH_HEADERS, "environ_base": {"REMOTE_ADDR": "192.0.2.7"}}),
        ("secret", {"headers": AUTH_HEADERS | {"X-Forwarded-For": "192.0.2.7"}}),
        ("secret", {"headers": AUTH_HEADERS | {"Host": "192.0.2.1"}}),
        ("secret", {"headers": AUTH_HEADERS | {"Sec-Fetch-Site": "cross-site"}}),
    ],
)
def test_only_the_owner_can_change_roots(make_app, small_library, tmp_path, token, request_options):
    client = make_app(small_library.library, token=token).test_client()
    for path in ("/library/add", "/library/remove/any"):
        assert client.post(path, data={"path": str(tmp_path)}, **request_options).status_code == 403
    assert "Add the folder" not in client.get("/library", **request_options).text


@pytest.mark.slow
@pytest.mark.parametrize("target", ["//example.org/", "/\\example.org", "https://example.org/", "/\t/example.org", ""])
def test_sign_in_never_redirects_to_another_site(make_app, small_library, target):
    client = make_app(small_library.library, token="secret").test_client()
    assert client.post("/sign-in", query_string={"next": target}, data={"token": "secret"}).location == "/"


@pytest.mark.slow
def test_a_name_that_is_not_utf8_leaves_the_csv_valid(make_app, small_library):
    shutil.copy(small_library.root / "2.jpg", small_library.root / os.fsdecode(b"caf\xe9.jpg"))
    small_library.library.index()
    client = make_app(small_library.library).test_client()
    wait_until(lambda: client.get("/api/duplicates").status_code == 200)
    rows = csv.DictReader(io.StringIO(client.get("/duplicates/export.csv").data.decode("utf-8-sig")))
    assert f"{small_library.root}/caf\\xe9.jpg" in [row["path"] for row in rows]


def test_a_small_library_shows_its_own_components(make_app, library):
    client = make_app(library).test_client()
    library.add([make_scene(0)], [0])
    assert "at least two" in client.get("/explore").text and client.get("/api/map").json["points"] == [[0, 0]]
    library.add([make_scene(1), make_scene(2)], [1, 2])
    assert "100% at 2 components" in client.get("/explore").text
    image_id = library.sample_ids(1)[0]
    assert abs(sum(x for x, _ in client.get("/api/map").json["points"])) < 0.01
    original, reconstruction = (
        np.asarray(decode_to_rgb(client.get(f"/explore/rebuilt/{image_id}{k}").data), int) for k in ("", "?k=2")
    )
    assert abs(original - reconstruction).max() <= 1


def test_archive_members_are_shown_and_served(make_app, library, tmp_path):
    data = encode_image(make_scene(3))
    with zipfile.ZipFile(tmp_path / "shard.zip", "w") as archive:
        archive.writestr("train/<b>heron.jpg", data)
    library.index(tmp_path / "shard.zip")
    client = make_app(library).test_client()
    [match] = client.post("/api/search", data={"image": build_upload(3)}).json["matches"]
    assert (match["path"], match["uri"]) == (None, f"zip://train/<b>heron.jpg::{tmp_path / 'shard.zip'}")
    for url in (f"/like/{match['id']}", "/browse"):
        page = client.get(url).text
        assert "&lt;b&gt;heron.jpg" in page and "<b>heron" not in page
    assert "No copy found" in client.get(f"/like/{match['id']}").text
    assert "1 copy found" in client.post("/search", data={"image": build_upload(3)}).text
    original = client.get(f"/original/{match['id']}")
    assert (original.data, "heron.jpg" in original.headers["Content-Disposition"]) == (data, True)
