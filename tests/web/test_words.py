"""The setup of text search from the site, with a model that a mock hub on loopback serves."""

import json
import os
import signal
import time
from contextlib import contextmanager

import pytest
import requests
from libraries import start_command, wait_until
from mock_hub import run_hub

from eigenlens.web.jobs import JobKind
from eigenlens.web.state import get_app_state

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.sync_api").expect

WEIGHTS_MEGABYTES = 100  # far more than the buffers of a socket hold


@pytest.fixture
def hub(models):
    """Serves the tiny SigLIP."""
    with run_hub({path.name: path.read_bytes() for path in (models / "siglip").iterdir()}) as server:
        yield server


@pytest.fixture
def gated_hub():
    """Serves large weights, which no model can load, and waits for its `gate` after the first 3 MB."""
    with run_hub({"config.json": b"{}", "model.safetensors": os.urandom(WEIGHTS_MEGABYTES * 10**6)}) as server:
        server.gate_offset = 3 * 10**6
        yield server


@contextmanager
def run_site(hub, library, cache_directory):
    """Yield the site's URL. Then press Ctrl-C, which has to end it with no traceback."""
    arguments = "serve", "--no-browser", "--no-token", "--port", "0", "--json", "--library", library.path
    with start_command(*arguments, env=hub.build_environment(cache_directory)) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            os.killpg(process.pid, signal.SIGINT)
            stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, "Traceback" in stderr) == (0, False), stderr


def get_setup_status(url):
    return requests.get(f"{url}api/words").json()


def send_action(url, action):
    assert requests.post(f"{url}api/words", json={"action": action}).status_code == 202


def start_and_pause_download(hub, url, pause):
    """Call `pause` during the download, and return the number of bytes that the hub has sent once it sends no more."""
    send_action(url, "start")
    wait_until(lambda: (progress := get_setup_status(url)["progress"])["done"] or progress["error"])
    assert get_setup_status(url)["progress"] | {"done": 0} == {
        "running": True,
        "stage": "Downloading the model (MB)",
        "done": 0,
        "total": WEIGHTS_MEGABYTES,
        "error": None,
    }
    pause()
    hub.gate.set()
    sent_bytes = None
    while sent_bytes != (sent_bytes := hub.sent_bytes):
        time.sleep(1)
    return sent_bytes


def test_pause_stops_the_transfer_and_resume_continues_it(small_library, gated_hub, tmp_path):
    weights = gated_hub.files["model.safetensors"]
    with run_site(gated_hub, small_library.library, tmp_path / "hub") as url:
        assert start_and_pause_download(gated_hub, url, lambda: send_action(url, "pause")) < len(weights) / 2
        assert (get_setup_status(url)["state"], get_setup_status(url)["progress"]["done"]) in [
            ("paused", n) for n in range(1, 5)
        ]
        gated_hub.drop_connection()
        send_action(url, "start")
        [path] = wait_until(lambda: list((tmp_path / "hub").rglob("snapshots/*/model.safetensors")))
        assert path.read_bytes() == weights
        assert gated_hub.sent_bytes < 1.5 * len(weights)
        assert any("Range" in headers for _, headers in gated_hub.requests)
        wait_until(lambda: not get_setup_status(url)["progress"]["running"])


def test_pause_reaches_other_processes_and_survives_a_restart(small_library, gated_hub, make_app, tmp_path):
    other_worker = make_app(small_library.library.path).test_client()
    with run_site(gated_hub, small_library.library, tmp_path / "hub") as url:
        sent_bytes = start_and_pause_download(
            gated_hub, url, lambda: other_worker.post("/api/words", json={"action": "pause"})
        )
        assert sent_bytes < WEIGHTS_MEGABYTES * 10**6 / 2
    assert list((tmp_path / "hub").rglob("*.incomplete")) == []
    request_count = len(gated_hub.requests)
    with run_site(gated_hub, small_library.library, tmp_path / "hub") as url:
        assert get_setup_status(url)["state"] == "paused"
        assert "Resume" in requests.get(f"{url}like/{small_library.id_of('2.jpg')}").text
    assert len(gated_hub.requests) == request_count


def test_restarted_site_embeds_no_stored_image_while_paused(small_library, make_app, models):
    make_app(small_library.library.path).test_client().post("/api/words", json={"action": "pause"})
    state = get_app_state(make_app(small_library.library.path))
    state.library.index(features="words", model=str(models / "siglip"))  # as its watcher does
    assert (state.text_search.get_status()["state"], state.library.word_coverage().done) == ("paused", 0)
    state.text_search.apply_action("start")
    state.jobs.wait_until_idle(JobKind.TEXT_SEARCH)
    assert state.text_search.get_status()["state"] == "ready"
    assert not get_app_state(make_app(small_library.library.path)).library.models_paused.is_set()


def test_pause_before_the_first_index_does_not_block_the_library(make_app, small_library, tmp_path):
    state = get_app_state(make_app(tmp_path / "new.lens"))
    state.text_search.apply_action("pause")
    assert state.library.index(small_library.root).added == 7


def test_ctrl_c_ends_a_command_line_download_with_no_traceback(small_library, gated_hub, tmp_path):
    arguments = "index", "--features", "words", "--library", small_library.library.path
    with start_command(*arguments, env=gated_hub.build_environment(tmp_path / "hub")) as process:
        wait_until(lambda: gated_hub.sent_bytes >= gated_hub.gate_offset or process.poll() is not None)
        os.killpg(process.pid, signal.SIGINT)
        stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, "Aborted" in stderr, "Traceback" in stderr) == (1, True, False), stderr
    assert list((tmp_path / "hub").rglob("*.incomplete")) == []
    assert small_library.library.status().features == "visual"


def test_setup_downloads_only_on_request_and_retries_a_truncated_download(open_page, small_library, hub, tmp_path):
    with run_site(hub, small_library.library, tmp_path / "hub") as url:
        page = open_page(f"{url}like/{small_library.id_of('2.jpg')}")
        expect(page.locator("#words")).to_contain_text("downloads a model of 1.5 GB")
        expect(page.locator("#words")).to_contain_text("7 pictures will take about 1 minute")
        assert requests.get(f"{url}search?text=car").ok and requests.post(f"{url}api/words", json={}).status_code == 400
        assert hub.requests == []
        hub.truncate = True
        page.get_by_role("button", name="Search by subject and words").click()
        expect(page.get_by_role("alert")).to_contain_text("its download failed", timeout=90_000)
        assert small_library.library.status().features == "visual"
        hub.truncate = False
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#words")).to_have_attribute("data-state", "ready", timeout=90_000)
        page.get_by_role("textbox", name="Search by words").fill("a red car")
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{url}search?text=a+red+car")
        expect(page.locator(".by-words .card").first).to_be_visible()
        page.locator(".card .like").first.click()
        page.get_by_label("With words").fill("at night")
        page.keyboard.press("Enter")
        expect(page.locator("#similar + .quiet")).to_contain_text("like your words")
        page.goto(f"{url}explore")
        with page.expect_response(lambda response: "space=words" in response.url) as map_response:
            page.get_by_label("Arrange by").select_option("Subject")
        assert len(map_response.value.json()["ids"]) == 7
        page.goto("about:blank")
