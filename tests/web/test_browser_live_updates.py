"""Pages update without a reload when the library changes, indexing fails or the connection is lost."""

import re
import shlex
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest
from browsing import IMAGE_SIZE, QUERY_CROP, assert_accessible, expect, locate_copy_names, pop_http_error, upload_image
from libraries import wait_until
from synthetic_images import encode_image, make_scene, save_dated_scenes, save_scenes

import eigenlens
from eigenlens.indexer.pipeline import IndexPipeline
from eigenlens.web.state import get_app_state


@pytest.fixture
def serve_with_watcher(make_app, serve_app):
    """Return a function that starts a server with a directory watcher, as `eigenlens serve` does."""

    def start_server(library, *directories, **options):
        get_app_state(app := make_app(library, **options)).indexer.start_watching(directories, lambda report: None)
        return serve_app(app)

    return start_server


@contextmanager
def block_file_reads(monkeypatch):
    """Block the indexer before its first file read until the context exits."""
    release, original_read = threading.Event(), IndexPipeline.run_plan
    monkeypatch.setattr(IndexPipeline, "run_plan", lambda *arguments: release.wait(120) and original_read(*arguments))
    try:
        yield
    finally:
        release.set()


def test_pages_warn_during_indexing_and_refresh_afterwards(
    open_page, serve_with_watcher, small_library, tmp_path, monkeypatch
):
    save_scenes(tmp_path / "more/deeper", range(20, 50))
    with block_file_reads(monkeypatch):
        url = serve_with_watcher(small_library.library, tmp_path / "more")
        results_page, explore_page, home_page = (open_page(url + path) for path in ("/", "/explore", "/"))
        upload_image(results_page, encode_image(make_scene(25).crop((30, 20, 300, 220))))
        expect(results_page.locator("h1")).to_have_text("No copy found so far")
        for page in (results_page, explore_page):
            expect(page.locator(".caveat")).to_contain_text("may be incomplete")
        assert_accessible(results_page)
        expect(home_page.locator("#count")).to_have_text("7 pictures so far")
    expect(results_page.locator("h1")).to_have_text("1 copy found")
    expect(explore_page.locator("#map-note")).to_contain_text("All 37")
    expect(home_page.locator("#count")).to_have_text("37 pictures")
    expect(home_page.locator("#folders")).to_contain_text("deeper (30)")
    for page in (results_page, explore_page, home_page):
        expect(page.locator("#outcome").get_by_role("status")).to_contain_text("Indexing has finished: 30 added")
        expect(page.locator(".caveat")).to_have_count(0)


def test_explore_page_loads_after_first_images_are_indexed(
    open_page, serve_with_watcher, small_library, tmp_path, monkeypatch
):
    with block_file_reads(monkeypatch):
        page = open_page(f"{serve_with_watcher(tmp_path / 'new', small_library.root)}/explore")
        expect(page.locator(".notice")).to_contain_text("Reading your pictures")
    expect(page.locator("#map-note")).to_contain_text("All 7")
    expect(page.locator("#k")).to_have_attribute("max", "6")


def test_indexing_failure_is_reported_instead_of_empty_library(
    open_page, serve_with_watcher, small_library, tmp_path, monkeypatch
):
    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(IndexPipeline, "_write_results", raise_disk_full)
    with block_file_reads(monkeypatch):
        page = open_page(serve_with_watcher(tmp_path / "new", small_library.root))
        expect(page.locator("#indexing")).to_be_visible()
    for _ in range(2):
        expect(page.locator("#outcome")).to_contain_text(re.compile("Indexing stopped: .* is full"))
        expect(page.locator(".notice h2")).to_have_text("Your pictures could not be indexed")
        assert_accessible(page)
        page.reload()


def test_rescan_and_connection_loss_are_reported(open_page, serve_library, small_library):
    page = open_page(f"{serve_library(small_library.library)}/library")
    page.click("#rescan")
    expect(page.locator("#outcome")).to_contain_text("The rescan has finished: 0 added")
    page.context.set_offline(True)
    expect(page.locator("#outcome")).to_contain_text("connection to eigenlens is lost")
    page.context.set_offline(False)
    expect(page.locator("#outcome")).to_contain_text("Connected again")
    page.errors = [error for error in page.errors if "ERR_INTERNET_DISCONNECTED" not in error]
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#outcome")).to_be_hidden()


def test_directories_are_added_watched_and_removed(open_page, serve_with_watcher, small_library, tmp_path):
    page = open_page(f"{serve_with_watcher(small_library.library, token='secret')}/library?token=secret")
    added_directory, external_directory = (
        save_scenes(tmp_path / "added", [20])[0].parent,
        save_scenes(tmp_path / "other", [30])[0].parent,
    )
    page.get_by_label("A folder of pictures").fill(str(tmp_path / "typo"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("There is no directory")
    pop_http_error(page, 400)
    page.get_by_label("A folder of pictures").fill(str(added_directory))
    page.keyboard.press("Enter")
    with eigenlens.open(small_library.library.path) as other_library:
        other_library.index(external_directory)
    wait_until(lambda: small_library.library.count_images() == 9)
    for directory, seed in ((added_directory, 21), (external_directory, 31)):
        save_scenes(directory, [seed])
        expect(page.locator("tr", has_text=str(directory)).locator(".number")).to_have_text("2")
    page.get_by_text(f"Remove {added_directory}").click()
    assert_accessible(page)
    page.get_by_role("button", name="Remove it from the library").click()
    expect(page.locator("tr", has_text=str(added_directory))).to_have_count(0)
    assert (small_library.library.count_images(), len(list(added_directory.iterdir()))) == (9, 2)


def test_first_directory_is_added_from_empty_library_page(open_page, serve_with_watcher, small_library, tmp_path):
    page = open_page(f"{serve_with_watcher(tmp_path / 'new', token='secret')}/?token=secret")
    page.get_by_role("link", name="Add a folder of pictures").click()
    page.wait_for_url("**/library")
    page.get_by_label("A folder of pictures").fill(str(small_library.root))
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text("7 added")
    expect(page.locator("#report")).to_contain_text("7 added")
    save_scenes(small_library.root, [20])
    expect(page.locator("td.number")).to_have_text("8")


def test_missing_root_is_shown_offline_without_rescan(open_page, serve_library, small_library):
    page = open_page(f"{serve_library(small_library.library)}/library")
    small_library.root.rename(renamed_root := small_library.root.with_name("away"))
    expect(page.locator("td .badge")).to_have_text("Offline")
    page.goto(page.url.replace("library", f"original/{small_library.id_of('1.jpg')}"))
    pop_http_error(page, 404)
    expect(page.get_by_role("alert")).to_contain_text("1.jpg is offline")
    expect(page.get_by_text("Choose a picture")).to_have_count(0)
    renamed_root.rename(small_library.root)


def test_index_command_on_empty_library_page_runs(open_page, serve_library, small_library, tmp_path):
    page = open_page(serve_library(tmp_path / "it's new"))
    command = page.inner_text("pre").replace("~/Pictures", shlex.quote(str(small_library.root)))
    subprocess.run(command, shell=True, check=True, cwd="/")
    expect(page.locator(".wall a")).to_have_count(7)


def test_comparison_dialog_clears_previous_image_while_loading(open_page, serve_library, small_library):
    page = open_page(serve_library(small_library.library))
    upload_image(page, encode_image(make_scene(1, IMAGE_SIZE).crop((40, 30, 440, 330))))
    page.get_by_role("button", name="Compare with 1.jpg").click()
    expect(page.locator(".stage .theirs")).to_have_js_property("naturalWidth", 480)
    page.keyboard.press("Escape")
    blocked_routes = []
    page.route("**/thumbnail?size=large", lambda route: blocked_routes.append(route))
    page.get_by_role("button", name="Compare with small.jpg").click()
    images = page.locator(".stage .theirs, [data-side=theirs] img")
    assert images.evaluate_all("images => images.map((image) => image.naturalWidth)") == [0, 0]
    page.unroute_all()


def test_identical_files_are_counted_and_directory_filter_selects_their_path(open_page, serve_library, small_library):
    for directory in ("a", "b"):
        (small_library.root / directory).mkdir()
        shutil.copy(small_library.root / "3.jpg", small_library.root / directory / f"in {directory}.jpg")
    small_library.library.index()
    page = open_page(serve_library(small_library.library))
    upload_image(page, encode_image(QUERY_CROP))
    expect(page.locator("h1")).to_have_text("3 copies found")
    page.select_option("#refine select", label="photos/b (1)")
    expect(locate_copy_names(page)).to_have_text(["in b.jpg"])
    original = page.get_by_role("link", name="Open original of in b.jpg").evaluate("link => link.href")
    assert "in b.jpg" in page.request.get(original).headers["content-disposition"]
    page.get_by_role("link", name="More like this").click()
    expect(page.locator(".query .name")).to_have_text("in b.jpg")
    expect(page.locator("#refine option:checked")).to_have_text("photos/b (1)")


def test_browsing_by_date_and_tagging(open_page, serve_library, library, tmp_path):
    library.index(save_dated_scenes(tmp_path / "photos", range(14))[0].parent)
    page = open_page(f"{serve_library(library)}/browse")
    page.get_by_role("link", name="2021 2").click()
    expect(page.locator(".month h2")).to_have_text(["February 2021", "January 2021"])
    page.get_by_role("link", name="January 1").click()
    assert_accessible(page)
    page.locator(".wall a").click()
    expect(page.locator("#notes p")).to_have_text(["15 January 2021, 12:00", "Acme One", "48.5000° N, 2.2500° E"])
    page.wait_for_load_state()
    page.get_by_label("New tag").fill("<i>best</i>")
    page.keyboard.press("Enter")
    expect(page.locator("#notes .badge")).to_have_text(["<i>best</i>", "even"])
    assert_accessible(page)
    page.get_by_role("button", name="Remove the tag").click()
    expect(page.locator("#notes .badge")).to_have_text(["even"])
    page.get_by_text("Limit by date or tag").click()
    page.get_by_label("Before").fill("2020-05")
    page.get_by_label("Tag", exact=True).fill("odd")
    page.keyboard.press("Enter")
    expect(page.locator(".card .tags")).to_have_text(["odd"] * 2)
    expect(page.locator(".found .lead")).to_contain_text("taken before 2020-05 tagged odd")
