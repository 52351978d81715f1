"""Session cookies. Two apps on one library stand for two workers of a server, or for a restart."""

import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import eigenlens

TOKEN = "open-sesame"
DAY_SECONDS = 24 * 3600


@pytest.fixture
def make_client(make_app, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return lambda library=tmp_path / "library", token=TOKEN: make_app(library, token=token).test_client(False)


@pytest.fixture
def advance_clock(monkeypatch):
    get_time = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: get_time() + days * DAY_SECONDS)


def sign_in(client, **headers):
    return client.post("/sign-in", data={"token": TOKEN}, headers=headers).headers["Set-Cookie"].partition(";")[0]


def sign_out(client, cookie):
    return client.post("/sign-out", headers={"Cookie": cookie})


def is_accepted(client, cookie):
    return {200: True, 401: False}[client.get("/api/health", headers={"Cookie": cookie}).status_code]


def test_sign_out_revokes_that_session_in_every_worker_and_after_a_restart(make_client):
    first_worker, second_worker = make_client(), make_client()
    phone, laptop = sign_in(first_worker), sign_in(first_worker)
    assert is_accepted(second_worker, phone)
    assert "Max-Age=0" in sign_out(first_worker, phone).headers["Set-Cookie"]
    for client in (first_worker, second_worker, make_client()):
        assert (is_accepted(client, phone), is_accepted(client, laptop)) == (False, True)
    assert is_accepted(first_worker, sign_in(first_worker, Cookie=phone))
    assert not is_accepted(first_worker, phone)


def test_sign_out_also_revokes_the_cookie_that_a_second_sign_in_replaced(make_client, advance_clock):
    first_cookie = sign_in(client := make_client())
    advance_clock(1)
    sign_out(client, sign_in(client, Cookie=first_cookie))
    assert not is_accepted(client, first_cookie)


def test_the_server_enforces_the_expiry(make_client, advance_clock):
    cookie = sign_in(client := make_client())
    advance_clock(29.9)
    assert is_accepted(client, cookie)
    advance_clock(30.1)
    assert not is_accepted(client, cookie)


def test_a_revocation_is_kept_until_its_cookie_has_expired(make_client, advance_clock, tmp_path):
    revoked_cookie = sign_in(client := make_client())
    sign_out(client, revoked_cookie)
    advance_clock(29)
    sign_out(client, sign_in(client))
    assert not is_accepted(client, revoked_cookie)
    advance_clock(35)
    sign_out(client, sign_in(client))
    assert len(list((tmp_path / "library" / ".revoked-sessions").iterdir())) == 2


def test_a_cookie_is_for_one_token_and_one_library(make_client, tmp_path):
    cookie = sign_in(make_client())
    assert not is_accepted(make_client(token="another-token"), cookie)
    assert not is_accepted(make_client(tmp_path / "another library"), cookie)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_an_edited_cookie_is_refused(make_client, data):
    name, _, value = sign_in(client := make_client()).partition("=")
    index, character = data.draw(st.integers(0, 100)) % len(value), data.draw(st.sampled_from("09af./é"))
    edited_value = value[:index] + character + value[index + 1 :]
    assert is_accepted(client, f"{name}={edited_value}") == (edited_value == value)


def test_sign_out_works_where_the_library_cannot_be_written(make_client, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / ".revoked-sessions").touch()  # file modes would not stop the superuser
    cookie = sign_in(client := make_client())
    assert sign_out(client, cookie).status_code == 303
    assert not is_accepted(make_client(), cookie)


def test_sign_out_returns_503_if_the_revocation_cannot_be_stored(make_client, tmp_path):
    (tmp_path / "library").mkdir()
    for path in (tmp_path / "library" / ".revoked-sessions", tmp_path / "state"):
        path.touch()
    cookie = sign_in(client := make_client())
    response = sign_out(client, cookie)
    assert (response.status_code, "change the token" in response.text) == (503, True)
    assert "Max-Age=0" in response.headers["Set-Cookie"]


@pytest.mark.slow
def test_sign_out_before_the_first_index_does_not_block_the_library(make_client, small_library, tmp_path):
    library = eigenlens.open(tmp_path / "new.lens")
    sign_out(client := make_client(library), sign_in(client))
    assert library.index(small_library.root).added == 7


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, False),
        ({"X-Forwarded-Proto": "http"}, False),
        ({"Forwarded": "for=192.0.2.7;proto=http"}, False),
        ({"Origin": "http://localhost"}, False),
        ({"X-Forwarded-Proto": "https"}, True),
        ({"X-Forwarded-Proto": "HTTPS, http"}, True),
        ({"Forwarded": 'for=192.0.2.7;proto="https", for=192.0.2.8;proto=http'}, True),
        ({"Origin": "https://localhost"}, True),
    ],
)
def test_the_cookie_is_secure_behind_an_https_proxy(make_client, headers, expected):
    client = make_client()
    by_form = client.post("/sign-in", data={"token": TOKEN}, headers=headers)
    by_link = client.get(f"/?token={TOKEN}", headers=headers)
    assert ["; Secure" in response.headers["Set-Cookie"] for response in (by_form, by_link)] == [expected] * 2
