import csv
import io
import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from synthetic_images import decode_to_rgb, encode_image, make_scene

import eigenlens
from eigenlens.web.images import ImageResponder
from eigenlens.web.state import get_app_state

SIZE = (480, 360)
CROP = encode_image(make_scene(3, SIZE).crop((90, 60, 420, 320)))


def as_upload(data):
    return io.BytesIO(data), "query.jpg"


def as_json(matches):
    return json.loads(json.dumps([match.to_dict() for match in matches]))


def open_response_image(response):
    assert response.status_code == 200
    return Image.open(io.BytesIO(response.data))


def build_png_with_size(width, height):
    data = encode_image(Image.new("L", (8, 8)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.slow
def test_search_response_equals_the_library_result(client, collection):
    matches = client.post("/api/search", data={"image": as_upload(CROP)}).json["matches"]
    assert matches == as_json(collection.library.search(CROP))
    assert (matches[0]["path"], matches[0]["verdict"]) == (str(collection.root / "home/3.jpg"), "copy")


def test_search_accepts_k_box_and_directory(client, collection):
    trips = next(
        directory for directory in client.get("/api/folders").json["folders"] if directory["path"].endswith("trips")
    )
    fields = {"image": as_upload(CROP), "folder": trips["id"], "box": "10,10,200,150"}
    expected = collection.library.search(CROP, 4, under=trips["path"], box=(10, 10, 200, 150))
    assert client.post("/api/search?k=4", data=fields).json["matches"] == as_json(expected)


def test_search_by_id_ranks_the_query_image_first(client, collection):
    first, second = client.get(f"/api/search?id={collection.ids['2.jpg']}&k=2").json["matches"]
    assert (first["id"], first["verdict"]) == (collection.ids["2.jpg"], "same")
    assert (second["id"], second["verdict"]) == (collection.ids["small.jpg"], "copy")


def test_compare_response_equals_the_library_result(client):
    original = encode_image(make_scene(3, SIZE))
    result = client.post("/api/compare", data={"a": as_upload(CROP), "b": as_upload(original)}).json
    assert [result] == as_json([eigenlens.compare(CROP, original)])
    assert result["verdict"] == "copy"


@pytest.mark.parametrize("route", ["/api/search", "/search"])
@pytest.mark.parametrize(
    ("data", "fields", "status", "reason"),
    [
        (b"", {}, 400, "file is empty"),
        (b"hello", {}, 400, "an image in a supported format"),
        (build_png_with_size(20_000, 16_000), {}, 413, "300 megapixels"),
        (CROP, {"k": 0}, 400, "greater than or equal to 1"),
        (CROP, {"box": "1,2,nan,4"}, 400, "left,top,right,bottom"),
        (CROP, {"box": "900,900,950,950"}, 400, "holds none"),
        (CROP, {"folder": 987654}, 404, "not the id of a directory"),
    ],
    ids=["empty", "text", "huge", "k", "nan", "outside", "folder"],
)
def test_invalid_upload_returns_status_and_reason(client, route, data, fields, status, reason):
    response = client.post(route, data={"image": as_upload(data), **fields})
    assert response.status_code == status
    assert reason in (response.json["error"] if route.startswith("/api") else response.text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(box=st.tuples(*[st.floats(-50, 400) | st.floats()] * 4), byte_count=st.integers(0, 2 * len(CROP)))
def test_arbitrary_box_and_truncation_cause_no_server_error(client, box, byte_count):
    response = client.post("/search", data={"image": as_upload(CROP[:byte_count]), "box": ",".join(map(str, box))})
    assert response.status_code in (200, 400)


@pytest.mark.parametrize("path", ["/api/images/987654", f"/api/images/{10**30}/original", "/api/nothing"])
def test_api_404_is_json(client, path):
    response = client.get(path)
    assert (response.status_code, list(response.json)) == (404, ["error"])


def test_details_preserve_non_utf8_paths(client, collection):
    details = client.get(f"/api/images/{collection.ids[collection.non_utf8_name]}").json
    assert details["path"] == str(collection.root / "trips" / collection.non_utf8_name)
    assert set(details) >= {"id", "path", "other_paths", "width", "height", "size", "digest"}


@pytest.mark.parametrize("name", ["0.jpg", "scan.tiff", "phone.heic"])
def test_thumbnails_are_full_size_jpegs_with_etags(client, collection, name):
    url = f"/api/images/{collection.ids[name]}/thumbnail"
    response = client.get(url)
    assert (open_response_image(response).format, open_response_image(response).size) == ("JPEG", SIZE)
    assert client.get(url, headers={"If-None-Match": response.headers["ETag"]}).status_code == 304


def test_thumbnail_cache_stays_within_its_capacity(make_app, collection):
    thumbnails = ImageResponder(collection.library, capacity=150_000)
    with make_app(collection.library).test_request_context():
        sent_bytes = sum(len(thumbnails.send_thumbnail(image_id, "small").data) for image_id in collection.ids.values())
    assert 0 < thumbnails.cached_bytes <= 150_000 < sent_bytes / 2


def test_original_has_its_bytes_media_type_and_disposition(client, collection):
    for name, media_type, disposition in [
        (collection.non_utf8_name, "image/jpeg", "inline"),
        ("phone.heic", "application/octet-stream", "attachment"),
    ]:
        response = client.get(f"/api/images/{collection.ids[name]}/original")
        assert response.data == (collection.root / "trips" / name).read_bytes()
        assert response.mimetype == media_type and response.headers["Content-Disposition"].startswith(disposition)


@pytest.mark.slow
def test_a_file_replaced_by_a_link_is_not_served(make_app, small_library, tmp_path):
    client, image_id = make_app(small_library.library).test_client(), small_library.id_of("0.jpg")
    make_scene(99).save(tmp_path / "secret.jpg")
    (small_library.root / "0.jpg").unlink()
    (small_library.root / "0.jpg").symlink_to(tmp_path / "secret.jpg")
    assert client.get(f"/api/images/{image_id}/original").status_code == 404
    assert client.get(f"/api/images/{image_id}/thumbnail").data == small_library.library.read_preview(image_id)


@pytest.mark.slow
def test_forgotten_image_returns_404_on_every_route(make_app, small_library):
    client, image_id = make_app(small_library.library).test_client(), small_library.id_of("small.jpg")
    url = f"/api/images/{image_id}/thumbnail"
    etag = client.get(url).headers["ETag"]
    assert len(client.get("/api/duplicates").json["groups"]) == 1
    small_library.library.forget(small_library.root / "small.jpg")
    for path in (
        url,
        f"/api/images/{image_id}/original",
        f"/like/{image_id}",
        f"/explore/rebuilt/{image_id}",
    ):
        assert client.get(path, headers={"If-None-Match": etag}).status_code == 404
    assert get_app_state(client.application).review.get_groups(timeout_seconds=0)[0] == []


def test_duplicates_as_json_and_csv(client, collection):
    get_app_state(client.application).review.get_groups(timeout_seconds=60)
    result = client.get("/api/duplicates").json
    assert result["complete"]
    assert sorted(result["groups"], key=str) == sorted(as_json(collection.library.duplicates()), key=str)
    rows = list(csv.DictReader(io.StringIO(client.get("/duplicates/export.csv").data.decode("utf-8-sig"))))
    assert [row["role"] for row in rows] == ["keep", "copy"] * 2
    downscaled_row = next(row for row in rows if row["path"].endswith("small.jpg"))
    assert (downscaled_row["role"], downscaled_row["width"]) == ("copy", "320")
    assert [row["exact"] for row in rows] == ["false", "true", "false", "false"]


@pytest.mark.slow
def test_marked_pair_is_removed_from_cached_and_stored_groups(make_app, small_library):
    client = make_app(small_library.library).test_client()
    [group] = client.get("/api/duplicates").json["groups"]
    pair = {"id": group["keep_id"], "other_id": group["copy_ids"][0]}
    assert client.post("/api/duplicates/different", json=pair).status_code == 200
    assert (
        get_app_state(client.application).review.get_groups(timeout_seconds=0)[0]
        == small_library.library.duplicates()
        == []
    )


@pytest.mark.slow
def test_marks_are_listed_and_undone_without_a_new_search(make_app, small_library, monkeypatch):
    client = make_app(small_library.library).test_client()
    groups = client.get("/api/duplicates").json["groups"]
    monkeypatch.setattr(get_app_state(client.application).jobs, "enqueue_job", None)
    pair = {"id": small_library.id_of("1.jpg"), "other_id": small_library.id_of("small.jpg")}
    small_library.library.mark_different(*pair.values())  # as the command line does
    assert client.get("/api/duplicates").json["groups"] == []
    [marked_pair] = client.get("/api/duplicates/different").json["pairs"]
    assert {image["id"] for image in marked_pair} == set(pair.values())
    client.post("/api/duplicates/different", json=pair | {"undo": True})
    assert client.get("/api/duplicates").json["groups"] == groups


@pytest.mark.slow
def test_tidy_moves_only_the_groups_that_match_its_key(make_app, small_library):
    client, small_path = make_app(small_library.library).test_client(), small_library.root / "small.jpg"
    get_app_state(client.application).review.get_groups(timeout_seconds=60)
    duplicates = client.get("/api/duplicates").json
    assert len(client.post("/api/tidy", json={"derived": True}).json["moves"]) == 1 and small_path.exists()
    (copy_path := small_library.root / "twin.jpg").write_bytes((small_library.root / "2.jpg").read_bytes())
    small_library.library.index()
    assert client.post("/api/tidy", json={"yes": True, "key": duplicates["key"] + 1}).status_code == 409
    moves = client.post("/api/tidy", json={"yes": True, "derived": True, "key": duplicates["group_keys"][0]}).json[
        "moves"
    ]
    assert ([move["from"] for move in moves], small_path.exists(), copy_path.exists()) == (
        [str(small_path)],
        False,
        True,
    )
    assert client.post("/api/tidy", json={"yes": True}, headers={"Origin": "http://other.example"}).status_code == 403
    assert len(client.post("/api/tidy", json={"undo": "last"}).json["moves"]) == 1 and small_path.exists()


@pytest.mark.slow
def test_difference_image_marks_only_the_changed_region(make_app, small_library):
    changed = make_scene(2, (480, 360))
    changed.paste("white", (300, 100, 340, 140))
    changed.crop((20, 20, 480, 360)).save(small_library.root / "changed.jpg", quality=90)
    small_library.library.index()
    pair = {"id": small_library.id_of("2.jpg"), "other_id": small_library.id_of("changed.jpg")}
    pixels = np.asarray(
        decode_to_rgb(
            make_app(small_library.library).test_client().get("/api/duplicates/difference", query_string=pair).data
        )
    )
    is_red = pixels[..., 0] > pixels[..., 1] + 80.0
    assert is_red[85:115, 285:315].mean() > 0.9 and is_red.sum() < 2 * 40 * 40


@pytest.mark.slow
def test_offline_directory_is_reported_instead_of_no_duplicates(make_app, small_library):
    client = make_app(small_library.library).test_client()
    assert get_app_state(client.application).review.get_groups(timeout_seconds=60)[0]
    small_library.root.rename(small_library.root.with_name("away"))
    result = client.get("/api/duplicates").json
    assert (result["groups"], [directory["path"] for directory in result["offline"]]) == ([], [str(small_library.root)])
    page = client.get("/duplicates").text
    assert "is offline" in page and "No duplicates found" not in page


@pytest.mark.slow
def test_recognize_uses_the_loaded_model(make_app, collection, model, client, tmp_path):
    model.save(tmp_path / "model")
    query = encode_image(make_scene(1).crop((2, 2, 300, 220)))
    model_client = make_app(collection.library, model=tmp_path / "model").test_client()
    result = model_client.post("/api/recognize", data={"image": as_upload(query), "k": 2}).json
    assert result["candidates"][0]["label"] == "otter"
    assert len(result["candidates"]) == 2
    assert "--model" in client.post("/api/recognize", data={"image": as_upload(query)}).json["error"]


def test_map_returns_a_sample_of_stored_projections(client, collection):
    result = client.get("/api/map?count=12").json
    ids, scores = collection.library.read_projections(result["ids"], exclude_prior=True)
    assert result["ids"] == ids.tolist() and len(ids) == 12
    np.testing.assert_allclose(result["points"], scores[:, :2], atol=1e-4)


def test_reconstruction_error_decreases_with_component_count(client, collection):
    def fetch_pixels(query):
        return np.asarray(open_response_image(client.get(f"/explore/rebuilt/{collection.ids['5.jpg']}{query}")), float)

    errors = [np.square(fetch_pixels(f"?k={k}") - fetch_pixels("")).mean() for k in (0, 8, 100_000)]
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.slow
@pytest.mark.parametrize("features", ["visual", "pixels"])
@pytest.mark.parametrize("image_count", [0, 1, 2])
def test_every_page_works_on_the_smallest_libraries(make_app, tmp_path, features, image_count):
    (tmp_path / "photos").mkdir()
    for seed in range(image_count):
        make_scene(seed).save(tmp_path / f"photos/{seed}.jpg")
    with eigenlens.open(tmp_path / "library") as library:
        if image_count:
            library.index(tmp_path / "photos", features=features)
        client = make_app(library).test_client()
        get_app_state(client.application).review.get_groups(timeout_seconds=60)
        pages = [client.get(path) for path in ("/", "/duplicates", "/explore", "/library")]
        pages.append(client.post("/search", data={"image": as_upload(CROP)}))
        assert [page.status_code for page in pages] == [200] * 5
        assert ["index ~/Pictures --library" in page.text for page in pages] == [not image_count] * 5
        assert len(client.get("/api/map").json["ids"]) == image_count
        assert client.get("/api/map?space=colour").status_code == 200
        for image_id in library.sample_ids(2) if image_count > 1 else ():
            for path in (f"/like/{image_id}", f"/explore/rebuilt/{image_id}?k=1", "/explore/components/0"):
                assert client.get(path).status_code == 200


def test_the_openapi_document_lists_every_route(client):
    document = client.get("/api/openapi.json", base_url="http://localhost/photos").json
    rules = [rule for rule in client.application.url_map.iter_rules() if rule.endpoint.startswith("api.")]
    operation_ids = {operation["operationId"] for path in document["paths"].values() for operation in path.values()}
    assert operation_ids == {rule.endpoint.removeprefix("api.") for rule in rules} - {"get_openapi_document"}
    assert document["servers"] == [{"url": "/photos"}]
    upload = document["paths"]["/api/search"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert upload["schema"]["required"] == ["image"]


@pytest.mark.slow
def test_corrupt_library_returns_503(make_app, small_library):
    client = make_app(small_library.library).test_client()
    small_library.library.close()
    for path in small_library.library.path.iterdir():
        path.write_bytes(b"damaged" * 1000)
    assert client.get("/api/health").status_code == 503
    page = client.get("/")
    assert page.status_code == 503 and "Something went wrong" in page.text
