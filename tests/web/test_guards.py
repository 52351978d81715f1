"""Addresses here are only values in a test client's request: nothing leaves the process."""

import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eigenlens.errors import InputError

TOKEN = "open-sesame"
REMOTE = {"REMOTE_ADDR": "192.0.2.7"}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def iterate_routes(app):
    for rule in app.url_map.iter_rules():
        if rule.endpoint not in ("static", "sign_in"):
            path = rule.build(dict.fromkeys(rule.arguments, 1))[1]
            yield from ((method, path) for method in rule.methods)


def test_with_a_token_every_route_needs_it(make_app, collection, model):
    app = make_app(collection.library, token=TOKEN, model=model)
    routes = list(iterate_routes(app))
    assert len(routes) > 50
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": f"eigenlens={TOKEN}"}):
            response = app.test_client(use_cookies=False).open(path, method=method, headers=headers)
            assert response.status_code == 401, (method, path)
            assert b"photos" not in response.data


def test_with_no_token_every_route_refuses_other_machines(make_app, collection):
    app = make_app(collection.library)
    for method, path in iterate_routes(app):
        assert app.test_client().open(path, method=method, environ_base=REMOTE).status_code == 403


@pytest.mark.parametrize("header", ["X-Forwarded-For", "X-Forwarded-Proto", "Forwarded", "X-Real-IP", "Via"])
def test_with_no_token_a_proxy_on_this_machine_is_refused(client, header):
    assert client.get("/api/health", headers={header: "127.0.0.1"}).status_code == 403


@pytest.mark.parametrize(
    ("address", "status"), [("127.0.0.1", 200), ("::1", 200), ("::ffff:127.0.0.1", 200), ("", 403)]
)
def test_only_loopback_peers_are_accepted_without_a_token(client, address, status):
    assert client.get("/api/health", environ_base={"REMOTE_ADDR": address}).status_code == status


@pytest.mark.parametrize(
    ("host", "without_token", "with_token"),
    [
        ("localhost:8000", 200, 200),
        ("[::1]:8000", 200, 200),
        ("127.0.0.1", 200, 200),
        ("192.0.2.1:8000", 403, 200),
        ("Photos.example", 403, 200),
        ("other.example", 403, 403),
        ("localhost.other.example", 403, 403),
        ("127.0.0.1.other.example", 403, 403),
        ("other.example@localhost", 403, 403),
        ("[broken", 403, 403),
    ],
)
def test_host_header_is_validated(make_app, collection, host, without_token, with_token):
    for token, status in ((None, without_token), (TOKEN, with_token)):
        client = make_app(collection.library, token=token, hosts=["photos.example"]).test_client(False)
        for path in ("/api/health", "/library"):
            response = client.get(path, headers=BEARER, environ_overrides={"HTTP_HOST": host})
            assert response.status_code == status


@pytest.mark.slow
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:9999"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_cannot_change_anything(make_app, small_library, headers):
    client = make_app(small_library.library).test_client()
    pair = {"id": small_library.id_of("1.jpg"), "other_id": small_library.id_of("small.jpg")}
    assert client.post("/duplicates/different", data=pair, headers=headers).status_code == 403
    assert client.post("/api/rescan", headers=headers).status_code == 403
    assert len(small_library.library.duplicates()) == 1


def test_another_site_may_link_but_not_embed(client):
    cross_site_headers = {"Sec-Fetch-Site": "cross-site"}
    assert client.get("/", headers=cross_site_headers | {"Sec-Fetch-Mode": "navigate"}).status_code == 200
    assert (
        client.get("/api/images/1/thumbnail", headers=cross_site_headers | {"Sec-Fetch-Mode": "no-cors"}).status_code
        == 403
    )


def test_token_url_signs_in_and_redirects_without_the_token(make_app, collection):
    client = make_app(collection.library, token=TOKEN).test_client()
    response = client.get(f"/like/3?k=5&token={TOKEN}", environ_base=REMOTE)
    assert (response.status_code, response.location) == (303, "/like/3?k=5")
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and TOKEN not in cookie
    assert client.get("/api/status", environ_base=REMOTE).status_code == 200


def test_the_token_can_come_from_the_environment(make_app, collection, monkeypatch):
    monkeypatch.setenv("EIGENLENS_TOKEN", TOKEN)
    client = make_app(collection.library).test_client()
    assert client.get("/api/health").status_code == 401
    assert client.get("/api/health", headers=BEARER).status_code == 200


def test_non_ascii_token_is_rejected(make_app, collection):
    with pytest.raises(InputError, match="ASCII"):
        make_app(collection.library, token="sésame")


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(guess=st.text())
def test_wrong_token_is_rejected(make_app, collection, guess):
    client = make_app(collection.library, token=TOKEN).test_client()
    assert client.post("/sign-in", data={"token": guess}).status_code == 401
    assert client.get("/", query_string={"token": guess}).status_code == 401


@pytest.mark.parametrize("path", ["/", "/missing", "/api/status", "/static/site.js"])
def test_every_response_has_security_headers(client, path):
    with client.get(path) as response:
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_no_request_names_a_path(client, collection):
    path = collection.root / "home/3.jpg"
    assert client.post("/api/search", data={"image": str(path)}).status_code == 400
    for field in ("folder", "under"):
        fields = {"image": (io.BytesIO(path.read_bytes()), "q.jpg"), field: str(collection.root)}
        assert client.post("/api/search", data=fields).status_code == 400
    assert client.get("/static/../app.py").status_code == 404
