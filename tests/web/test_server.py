"""Real servers on loopback."""

import http.client
import json
import os
import queue
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest
import requests
from libraries import wait_until
from synthetic_images import encode_image, make_scene, save_scenes

from eigenlens.web.guards import TOKEN_FILENAME, load_or_create_token
from eigenlens.web.server import Server
from eigenlens.web.uploads import MAX_UPLOAD_BYTES


@contextmanager
def run_module(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def run_serve_command(*arguments, use_token=False):
    command_line = ["serve", "--no-browser", "--port", 0, "--json", *arguments, *["--no-token"] * (not use_token)]
    with run_module("eigenlens", *command_line, stdout=subprocess.PIPE) as process:
        yield process, json.loads(process.stdout.readline())


def post_search(url, data, **options):
    return requests.post(f"{url.rstrip('/')}/api/search", files={"image": data}, timeout=120, **options)


@pytest.mark.slow
def test_serve_indexes_watches_and_stops_cleanly(tmp_path):
    save_scenes(tmp_path / "photos", range(4))
    with run_serve_command(tmp_path / "photos") as (process, server_info):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", server_info["url"]) and server_info["token"] is None
        assert json.loads(process.stdout.readline())["added"] == 4
        [new_path] = save_scenes(tmp_path / "photos/later", [9])
        wait_until(
            lambda: post_search(server_info["url"], new_path.read_bytes()).json()["matches"][0]["path"] == str(new_path)
        )
        wait_until(lambda: not requests.get(f"{server_info['url']}api/indexing").json()["running"])
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        assert process.wait(60) == 0
        wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_default_token_persists_in_the_library(tmp_path):
    tokens = []
    for _ in range(2):
        with run_serve_command("--library", tmp_path / "new.lens", use_token=True) as (_, server_info):
            assert requests.get(server_info["url"].partition("?")[0]).status_code == 401
            assert requests.get(server_info["url"]).status_code == 200
            tokens.append(server_info["token"])
    assert tokens[0] == tokens[1] and len(tokens[0]) >= 32
    assert (tmp_path / "new.lens" / TOKEN_FILENAME).stat().st_mode & 0o777 == 0o600
    (tmp_path / "new.lens" / TOKEN_FILENAME).chmod(0o644)
    assert load_or_create_token(tmp_path / "new.lens") != tokens[0]


def test_the_link_that_opens_the_browser_signs_in_once(cli, monkeypatch):
    opened_urls, statuses = queue.Queue(), []

    def open_link_twice(server):
        url = opened_urls.get(timeout=60)
        statuses.extend(app.test_client().get("/", query_string=url.partition("?")[2]).status_code for _ in range(2))

    def create_server(served_app, host, port):
        nonlocal app
        return Server(app := served_app)

    app = None
    monkeypatch.setattr("webbrowser.open", opened_urls.put)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("eigenlens.cli.serving._create_server", create_server)
    monkeypatch.setattr(Server, "run", open_link_twice)
    cli("serve")
    assert statuses == [303, 401]


def test_no_token_option_requires_loopback(cli):
    for arguments in (["--host", "0.0.0.0"], ["--host", "::"], ["--host", ""], ["--allow-host", "a"], ["--token", "a"]):
        assert "--no-token" in cli("serve", "--no-token", *arguments, status=2).output


def test_serve_reports_invalid_directory_model_and_port(cli, tmp_path):
    assert "is not a directory" in cli("serve", tmp_path / "typo", status=1).output
    assert "nothing.model" in cli("serve", "--model", tmp_path / "nothing.model", status=1).output
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "cannot listen" in cli("serve", "--port", listener.getsockname()[1], status=1).output


def test_server_preserves_proxy_headers(serve_library, collection):
    response = requests.get(f"{serve_library(collection.library)}/api/health", headers={"X-Forwarded-For": "127.0.0.1"})
    assert response.status_code == 403


def test_an_oversized_upload_is_refused_from_its_header(serve_library, collection):
    url = serve_library(collection.library)
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.putrequest("POST", "/api/search")
        connection.putheader("Content-Length", str(10**11))
        connection.endheaders()
        response = connection.getresponse()
        assert (response.status, json.load(response)) == (
            413,
            {"error": "the upload is past the limit of 100 MB"},
        )


@pytest.mark.slow
def test_fully_sent_oversized_upload_receives_413(serve_library, collection):
    url = serve_library(collection.library)
    with requests.Session() as session:
        for size in (MAX_UPLOAD_BYTES + 1, MAX_UPLOAD_BYTES + 10**7):
            response = session.post(f"{url}/search", files={"image": bytes(size)})
            assert response.status_code == 413 and "100 MB" in response.text
        part_header = b'--x\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
        headers = {"Content-Type": "multipart/form-data; boundary=x"}
        chunked = session.post(f"{url}/api/search", data=iter([part_header, *[bytes(10**6)] * 110]), headers=headers)
        assert chunked.status_code == 413 and "100 MB" in chunked.json()["error"]
    assert requests.get(f"{url}/api/health").ok


def test_stalled_upload_times_out(serve_library, collection, monkeypatch):
    monkeypatch.setattr("eigenlens.web.server._RECEIVE_TIMEOUT_SECONDS", 0.2)
    with closing(
        http.client.HTTPConnection(serve_library(collection.library).removeprefix("http://"), timeout=60)
    ) as client:
        headers = {"Content-Length": str(MAX_UPLOAD_BYTES), "Content-Type": "multipart/form-data; boundary=x"}
        client.request("POST", "/api/search", headers=headers)
        assert client.getresponse().status == 400


@pytest.mark.slow
def test_slow_uploads_do_not_block_other_requests(serve_library, collection):
    url = serve_library(collection.library)
    with ExitStack() as stack:
        for number in range(210):
            connection = stack.enter_context(closing(http.client.HTTPConnection(url.removeprefix("http://"))))
            length_header = (
                {"Transfer-Encoding": "chunked"} if number % 2 else {"Content-Length": str(MAX_UPLOAD_BYTES)}
            )
            connection.putrequest("POST", "/api/search")
            for header in (length_header | {"Content-Type": "multipart/form-data; boundary=x"}).items():
                connection.putheader(*header)
            connection.endheaders(b"2\r\n--\r\n")
        files = {"image": encode_image(make_scene(3, (480, 360)).resize((1200, 900)), "BMP")}
        assert requests.post(f"{url}/api/search", files=files, timeout=45).json()["matches"]


def test_idle_connections_do_not_block_new_ones(serve_library, collection):
    address = serve_library(collection.library).removeprefix("http://")
    with ExitStack() as stack:
        for _ in range(220):
            connection = stack.enter_context(closing(http.client.HTTPConnection(address, timeout=60)))
            connection.request("GET", "/api/health")
            assert json.load(connection.getresponse()) == {"ok": True}


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="one core")
def test_concurrent_searches_use_workers_and_survive_worker_crashes(collection):
    queries = [encode_image(make_scene(seed, (480, 360)).crop((40, 40, 440, 330))) for seed in range(8)]
    expected = [[match.id for match in collection.library.search(query, 3)] for query in queries]
    with (
        run_serve_command("--library", collection.library.path) as (process, server_info),
        ThreadPoolExecutor(9) as clients,
    ):

        def search_concurrently():
            *valid_responses, invalid_response = clients.map(
                lambda query: post_search(server_info["url"], query, params={"k": 3}), [*queries, queries[0][:900]]
            )
            assert [[match["id"] for match in response.json()["matches"]] for response in valid_responses] == expected
            assert invalid_response.status_code == 400
            return [child for child in psutil.Process(process.pid).children() if "LokyProcess" in str(child.cmdline())]

        wait_until(lambda: sum(child.cpu_times().user for child in search_concurrently()) > 2.5)
        for worker in search_concurrently():
            worker.kill()
        search_concurrently()
        search_concurrently()


def test_upload_creates_no_temporary_file(serve_library, collection, monkeypatch, tmp_path):
    url = serve_library(collection.library)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))  # any temporary file now fails
    data = encode_image(make_scene(3, (480, 360)).resize((2400, 1800)), "BMP")
    assert len(data) > 10**7
    assert post_search(url, data).json()["matches"][0]["id"] == collection.ids["3.jpg"]


@pytest.mark.slow
def test_concurrent_large_uploads_stay_within_the_memory_bound(collection):
    prepared = requests.Request("POST", "http://localhost", files={"image": bytes(95 * 10**6)}).prepare()
    with run_serve_command("--library", collection.library.path) as (process, server_info):
        server, url = psutil.Process(process.pid), f"{server_info['url']}api/search"
        peak_rss = initial_rss = server.memory_info().rss
        with ThreadPoolExecutor(12) as clients:
            futures = [clients.submit(requests.post, url, prepared.body, headers=prepared.headers) for _ in range(12)]
            while not all(future.done() for future in futures):
                peak_rss = max(peak_rss, server.memory_info().rss)
                time.sleep(0.005)
    assert [future.result().status_code for future in futures] == [400] * 12
    assert peak_rss - initial_rss < 700 * 10**6  # the twelve bodies alone are 1,140 MB


@pytest.mark.slow
def test_gunicorn_behind_a_prefix(collection):
    pytest.importorskip("gunicorn")
    environment = os.environ | {
        "EIGENLENS_LIBRARY": str(collection.library.path),
        "EIGENLENS_TOKEN": "open-sesame",
        "SCRIPT_NAME": "/photos",
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        arguments = ["--bind", f"fd://{descriptor}", "--threads", 4, "eigenlens:create_app()"]
        with (
            run_module("gunicorn", *arguments, env=environment, pass_fds=[descriptor]),
            requests.Session() as session,
        ):
            assert session.get(f"{origin}/photos/", timeout=60).status_code == 401
            assert session.get(f"{origin}/photos/?token=open-sesame").ok
            for page in ("", f"like/{collection.ids['2.jpg']}", "explore", "library"):
                links = re.findall(r'="(/[^"]*)"', session.get(f"{origin}/photos/{page}").text)
                links = [link for link in links if not link.startswith(str(collection.root))]
                assert len(links) > 8 and all(link.startswith("/photos/") for link in links)
            query = (collection.root / "home/4.jpg").read_bytes()
            response = post_search(f"{origin}/photos", query, headers={"Authorization": "Bearer open-sesame"})
            assert response.json()["matches"][0]["id"] == collection.ids["4.jpg"]


@pytest.mark.slow
def test_schemathesis_finds_no_fault(serve_library, small_library, model, tmp_path):
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    url = f"{serve_library(small_library.library, model=model)}/api/openapi.json"
    arguments = [
        "run",
        url,
        "--checks",
        checks,
        "--max-examples",
        "15",
        "--seed",
        "1",
        "--exclude-operation-id",
        "add_words",  # which would download a model
        "--phases",
        "coverage,fuzzing",
    ]
    result = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0 and "Tested: 28" in result.stdout, result.stdout + result.stderr
