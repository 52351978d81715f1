"""The site in headless Chromium. `open_page` fails a test on any console error."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from browsing import (
    DISPATCH_FILE_EVENT_SCRIPT,
    IMAGE_SIZE,
    MOBILE_OPTIONS,
    QUERY_CROP,
    assert_accessible,
    expect,
    locate_copy_names,
    pop_http_error,
    upload_image,
)
from PIL import Image, ImageOps
from synthetic_images import encode_image, make_scene, make_street_scene, save_scenes

import eigenlens
from eigenlens.web.uploads import MAX_UPLOAD_BYTES


def test_history_restores_upload_results_after_search_by_id(open_page, site_url, collection):
    page = open_page(site_url)
    upload_image(page, encode_image(QUERY_CROP))
    expect(page.locator("h1")).to_have_text("1 copy found")
    expect(page.locator("h1")).to_be_focused()
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])
    page.get_by_role("link", name="More like this: 3.jpg").click()
    expect(page).to_have_url(f"{site_url}/like/{collection.ids['3.jpg']}")
    expect(page.locator("h1")).to_have_text("No copy found")
    page.go_back()
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])
    page.go_back()
    expect(page.locator(".wall a")).to_have_count(24)
    page.go_forward()
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])


@pytest.mark.parametrize(("event_type", "start_path"), [("paste", "/"), ("drop", "/library")])
def test_paste_and_drop_upload_from_any_page(open_page, site_url, event_type, start_path):
    page = open_page(site_url + start_path)
    page.evaluate(DISPATCH_FILE_EVENT_SCRIPT, [list(encode_image(QUERY_CROP)), event_type])
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])


def test_upload_without_javascript(open_page, site_url):
    page = open_page(site_url, java_script_enabled=False)
    upload_image(page, encode_image(QUERY_CROP))
    page.get_by_role("button", name="Search").click()
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])
    expect(page.get_by_role("button", name="Compare")).to_have_count(0)


@pytest.mark.parametrize("name", ["scan.tiff", "phone.heic"])
def test_formats_unsupported_by_browsers_render_as_query_and_result(open_page, site_url, collection, name):
    page = open_page(site_url)
    upload_image(page, (collection.root / "trips" / name).read_bytes(), name)
    for selector in ("#query img", ".copies img"):
        expect(page.locator(selector)).to_have_js_property("naturalWidth", IMAGE_SIZE[0])


def test_dragged_box_crops_the_query(open_page, site_url):
    two_scene_image = Image.new("RGB", (960, 360))
    for left, seed in ((0, 7), (480, 8)):
        two_scene_image.paste(make_scene(seed, IMAGE_SIZE), (left, 0))
    page = open_page(site_url)
    upload_image(page, encode_image(two_scene_image))
    bounds = page.locator("#query").bounding_box()
    page.mouse.move(bounds["x"] + bounds["width"] / 2, bounds["y"] + 2)
    page.mouse.down()
    page.mouse.move(bounds["x"] + bounds["width"] + 20, bounds["y"] + bounds["height"] + 20, steps=3)
    page.mouse.up()
    expect(page.locator("#whole")).to_be_visible()
    expect(locate_copy_names(page)).to_have_text(["8.jpg"])
    box = [float(edge) for edge in page.input_value("[name=box]").split(",")]
    assert box == pytest.approx([480, 6, 960, 360], abs=6)
    query_region = page.locator("[data-explain]").evaluate("button => JSON.parse(button.dataset.explain).queryRegion")
    assert min(x for x, _ in query_region) == pytest.approx(0.5, abs=0.03)
    page.click("#whole")
    expect(page.locator("[name=box]")).to_have_value("")


@pytest.mark.parametrize("query_type", ["upload", "id"])
def test_pagination_and_directory_filter(open_page, site_url, collection, query_type):
    page = open_page(site_url if query_type == "upload" else f"{site_url}/like/{collection.ids['3.jpg']}")
    if query_type == "upload":
        upload_image(page, encode_image(QUERY_CROP))
    expect(page.locator(".card")).to_have_count(24)
    page.click("#more")
    expect(page.locator(".card")).to_have_count(41 if query_type == "upload" else 40)
    expect(page.locator("#more")).to_have_count(0)
    page.select_option("#refine select", label="photos/trips (12)")
    expect(page.locator(".card .folder")).to_have_text([f"{collection.root}/trips/"] * 12)
    expect(page.locator("h1")).to_have_text("No copy found")


def test_comparison_dialog_aligns_query_and_match(open_page, site_url, tmp_path):
    page = open_page(site_url)
    upload_image(page, encode_image(ImageOps.mirror(QUERY_CROP).rotate(90, expand=True)))
    page.get_by_role("button", name="Compare with 3.jpg").click()
    expect(page.locator("#explain")).to_contain_text("mirrored, turned 90° left")
    expect(page.locator("#explain .region[points]")).to_have_count(2)
    expect(page.locator(".stage .theirs")).to_have_js_property("naturalWidth", IMAGE_SIZE[0])
    assert_accessible(page)
    screenshots = []
    for slider_value in ("0", "100"):
        page.get_by_role("slider").fill(slider_value)
        page.locator(".stage").screenshot(path=tmp_path / f"{slider_value}.png")
        with Image.open(tmp_path / f"{slider_value}.png") as screenshot:
            screenshots.append(np.asarray(screenshot.convert("L").resize((200, 150)))[30:120, 40:160].ravel())
    assert np.corrcoef(*screenshots)[0, 1] > 0.95
    assert (screenshots[0] != screenshots[1]).any()
    page.keyboard.press("Escape")
    expect(page.locator("#explain")).to_be_hidden()


def test_file_names_are_escaped_and_paths_copy_to_clipboard(open_page, site_url, collection):
    page = open_page(site_url, permissions=["clipboard-read", "clipboard-write"])
    path = collection.root / "trips" / collection.html_name
    upload_image(page, path.read_bytes(), "<b id=injected>.jpg")
    expect(locate_copy_names(page)).to_have_text([collection.html_name])
    page.click(".copies [data-copy]")
    expect(page.locator("#toast")).to_have_text("Path copied.")
    assert page.evaluate("navigator.clipboard.readText()") == str(path)
    expect(page.locator("#injected")).to_have_count(0)
    page.goto(f"{site_url}/like/{collection.ids[collection.non_utf8_name]}")
    expect(page.locator(".query .name")).to_have_text(r"caf\xe9\n.jpg")


def test_identical_file_is_listed_as_copy(open_page, site_url, collection):
    page = open_page(f"{site_url}/like/{collection.ids['1.jpg']}")
    expect(page.locator(".copies .badge")).to_have_text(["Same file"])
    assert {page.inner_text(".query .name"), locate_copy_names(page).inner_text()} == {"1.jpg", "again.jpg"}


def test_upload_errors_are_shown_and_next_upload_succeeds(open_page, site_url, tmp_path):
    page = open_page(site_url)
    for data, expected_message in [(b"", "The file is empty."), (b"hello", "Not an image")]:
        upload_image(page, data)
        expect(page.get_by_role("alert")).to_contain_text(expected_message)
        pop_http_error(page, 400)
    assert_accessible(page)
    with (tmp_path / "huge.jpg").open("wb") as oversized_file:
        oversized_file.truncate(MAX_UPLOAD_BYTES * 2)
    page.set_input_files("input[name=image]", oversized_file.name)
    expect(page.locator("#toast")).to_contain_text("limit of 100 MB")
    upload_image(page, encode_image(QUERY_CROP))
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])

    scriptless_page = open_page(site_url, java_script_enabled=False)
    scriptless_page.set_input_files("input[name=image]", oversized_file.name)
    scriptless_page.get_by_role("button", name="Search").click()
    expect(scriptless_page.get_by_role("alert")).to_contain_text("limit of 100 MB")
    pop_http_error(scriptless_page, 413)


def test_duplicates_export_and_pair_exclusion(open_page, serve_library, small_library):
    page = open_page(f"{serve_library(small_library.library)}/duplicates")
    expect(page.locator(".card.keep .name")).to_have_text("1.jpg")
    expect(page.locator(".figures")).to_contain_text(
        f"{(small_library.root / 'small.jpg').stat().st_size / 1000:.1f} kB"
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert "small.jpg" in download.value.path().read_text("utf-8-sig")
    page.get_by_role("button", name="Not the same: small.jpg").click()
    expect(page.get_by_role("heading", name="No duplicates found")).to_be_visible()
    assert small_library.library.duplicates() == []
    page.get_by_role("link", name="1 pair marked as not the same").click()
    assert_accessible(page)
    page.get_by_role("button", name="Undo the mark").click()
    expect(page.get_by_text("No pair is marked.")).to_be_visible()
    assert len(small_library.library.duplicates()) == 1


def test_duplicate_review_keyboard_shortcuts(open_page, serve_library, small_library):
    (exact_copy := small_library.root / "2 copy.jpg").write_bytes((small_library.root / "2.jpg").read_bytes())
    small_library.library.index()
    page, downscaled_copy = (
        open_page(f"{serve_library(small_library.library)}/duplicates"),
        small_library.root / "small.jpg",
    )
    page.get_by_role("link", name="Review one by one").click()
    page.wait_for_url("**/review")

    def press_and_expect(key, expected_names):
        page.keyboard.press(key)
        expect(page.locator(".side .name")).to_have_text(expected_names)
        expect(page.locator("main[aria-busy]")).to_have_count(0)

    expect(page.locator(".side .name")).to_have_text(["2.jpg", "2 copy.jpg"])
    press_and_expect("j", ["1.jpg", "small.jpg"])
    press_and_expect("d", ["1.jpg", "small.jpg"])
    expect(page.locator(".difference")).to_have_js_property("naturalWidth", 320)
    press_and_expect("n", ["2.jpg", "2 copy.jpg"])
    press_and_expect("u", ["2.jpg", "2 copy.jpg"])
    expect(page.get_by_role("heading")).to_have_text("Group 1 of 2")
    press_and_expect("o", ["2 copy.jpg", "2.jpg"])
    press_and_expect("m", ["1.jpg", "small.jpg"])
    assert (exact_copy.exists(), (small_library.root / "2.jpg").exists(), downscaled_copy.exists()) == (
        True,
        False,
        True,
    )
    press_and_expect("u", ["2 copy.jpg", "2.jpg"])
    assert (small_library.root / "2.jpg").exists()


@pytest.mark.parametrize("javascript_enabled", [True, False])
def test_move_all_moves_only_exact_copies_and_is_reversible(
    open_page, serve_library, small_library, javascript_enabled
):
    (exact_copy := small_library.root / "2 copy.jpg").write_bytes((small_library.root / "2.jpg").read_bytes())
    small_library.library.index()
    site_url = serve_library(small_library.library)
    requests.get(f"{site_url}/api/duplicates")
    page = open_page(f"{site_url}/duplicates", java_script_enabled=javascript_enabled)
    page.get_by_role("button", name="Move all 1 exact copy").click()
    expect(page.get_by_text("holds 1 file")).to_be_visible()
    assert not exact_copy.exists() and (small_library.root / "small.jpg").exists()
    page.get_by_role("button", name="Put everything back").click()
    expect(page.locator("[data-message]")).to_have_text("Put back 1 file.")
    assert exact_copy.exists()


def test_rescan_and_offline_roots(open_page, serve_library, small_library):
    page = open_page(f"{serve_library(small_library.library)}/library")
    save_scenes(small_library.root, [20, 21])
    (small_library.root / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    page.click("#rescan")
    expect(page.locator("#report")).to_contain_text("2 added")
    expect(page.get_by_role("row", name=re.compile("cut.jpg"))).to_contain_text("damaged")
    small_library.root.rename(small_library.root.with_name("unplugged"))
    page.click("#rescan")
    expect(page.locator(".badge.offline")).to_be_visible()
    assert_accessible(page)


def test_progress_and_search_work_while_write_lock_is_held(open_page, serve_library, small_library):
    page = open_page(f"{serve_library(small_library.library)}/library")
    lock_acquired, release_lock = threading.Event(), threading.Event()

    def hold_write_lock(progress):
        lock_acquired.set()
        release_lock.wait(120)

    with eigenlens.open(small_library.library.path) as other_library, ThreadPoolExecutor(1) as executor:
        executor.submit(other_library.index, progress=hold_write_lock)
        try:
            assert lock_acquired.wait(60)
            page.click("#rescan")
            expect(page.locator("#indexing")).to_contain_text("Waiting for")
            assert_accessible(page)
            page.evaluate(DISPATCH_FILE_EVENT_SCRIPT, [list(encode_image(QUERY_CROP)), "paste"])
            expect(locate_copy_names(page)).to_have_text(["3.jpg"])
            expect(page.locator("#indexing")).to_be_visible()
        finally:
            release_lock.set()
    expect(page.locator("#indexing")).to_be_hidden()


def test_home_page_updates_after_external_indexing(open_page, serve_library, small_library, tmp_path):
    page = open_page(serve_library(tmp_path / "new"))
    expect(page.locator(".notice")).to_contain_text(f"index ~/Pictures --library {tmp_path / 'new'}")
    with eigenlens.open(tmp_path / "new") as library:
        library.index(small_library.root)
    expect(page.locator(".wall a")).to_have_count(7)


def test_explore_reconstruction_and_map_controls(open_page, site_url):
    page = open_page(f"{site_url}/explore")
    expect(page.locator("#map-note")).to_contain_text("All 41")
    initial_variance = page.inner_text("#kept")
    page.locator("#k").fill("3")
    expect(page.locator("#rebuilt")).to_have_attribute("src", re.compile(r"\?k=3$"))
    assert int(page.inner_text("#kept")[:-1]) < int(initial_variance[:-1])
    thumbnail_link = page.locator(".strip a").nth(2)
    thumbnail_link.click()
    expect(page.locator("#rebuilt")).to_have_attribute(
        "src", re.compile(rf"/{thumbnail_link.get_attribute('data-id')}\?k=3")
    )

    canvas = page.locator("#map")
    tile_position = canvas.evaluate(
        """({ width, height }) => {
            const context = document.querySelector("#map").getContext("2d");
            const pixels = context.getImageData(0, 0, width, height).data;
            const firstPixel = pixels.findIndex((value, index) => index % 4 === 3 && value) >> 2;
            return { x: (firstPixel % width) + 8, y: Math.floor(firstPixel / width) + 8 };
        }"""
    )
    canvas.click(position=tile_position)
    expect(page).to_have_url(re.compile(r"/like/\d+$"))
    page.go_back()
    expect(canvas).to_have_attribute("data-shown", re.compile(r"^\d\d$"))
    for _ in range(4):
        canvas.press("+")
    expect(canvas).to_have_attribute("data-shown", re.compile(r"^\d$"))
    canvas.press("0")
    expect(canvas).to_have_attribute("data-shown", re.compile(r"^\d\d$"))
    canvas.press("Enter")
    expect(page).to_have_url(re.compile(r"/like/\d+$"))


def test_recognition_by_upload_and_webcam(open_page, site_url):
    page = open_page(f"{site_url}/recognize")
    upload_image(page, encode_image(make_scene(2).crop((3, 3, 300, 220)), "PNG"))
    expect(page.locator("#label")).to_have_text("<i>lynx</i>")
    assert_accessible(page)
    page.click("#live-switch")
    expect(page.locator("#label")).to_have_text("Unknown")  # Chromium's test pattern
    with page.expect_response("**/recognize"):
        track = page.evaluate_handle("document.querySelector('#webcam').srcObject.getTracks()[0]")
    page.click("#live-switch")
    assert track.evaluate("track => track.readyState") == "ended"
    expect(page.locator("#seen img")).to_have_js_property("naturalWidth", 640)  # the last frame, not the upload
    page.click("#live-switch")
    expect(page.locator("#webcam")).to_be_visible()
    page.evaluate("document.querySelector('#webcam').srcObject.getTracks()[0].dispatchEvent(new Event('ended'))")
    expect(page.locator("#toast")).to_contain_text("disconnected")
    expect(page.locator("#live-switch")).to_have_text("Use the webcam")


def test_detection_overlay_aligns_with_webcam_video(open_page, serve_library, collection, detector):
    site_url = serve_library(collection.library, model=detector)
    image, _, labels = make_street_scene(50)
    response_body = requests.post(f"{site_url}/api/detect", files={"image": encode_image(image, "PNG")}).json()
    assert response_body == json.loads(
        json.dumps({"detections": [detection.to_dict() for detection in detector.detect(image)]})
    )
    page = open_page(f"{site_url}/recognize")
    upload_image(page, encode_image(image, "PNG"))
    expect(page.locator("#label")).to_have_text("2 objects found")
    assert_accessible(page)
    page.evaluate("""() => {
        const image = document.querySelector("#seen img"), canvas = document.createElement("canvas");
        Object.assign(canvas, { width: 384, height: 256 });
        setInterval(() => canvas.getContext("2d").drawImage(image, 0, 0, 384, 256), 50);
        navigator.mediaDevices.getUserMedia = async () => canvas.captureStream();
    }""")
    page.click("#live-switch")
    expect(page.locator(".detections")).to_have_attribute("viewBox", "0 0 384 256")
    for label in labels:
        expect(page.locator(".detections")).to_contain_text(label)
    get_bounds_script = (
        "selectors => selectors.map((css) => document.querySelector(css).getBoundingClientRect().toJSON())"
    )
    overlay_bounds, video_bounds = page.evaluate(
        get_bounds_script, [".detections", "#webcam"]
    )  # one call: each frame replaces the overlay
    assert overlay_bounds == video_bounds


def test_token_sign_in(open_page, serve_library, collection):
    page = open_page(serve_library(collection.library, token="open-sesame"))
    pop_http_error(page, 401)
    assert_accessible(page)
    page.get_by_label("Token").fill("open-sesame")
    page.keyboard.press("Enter")
    page.wait_for_selector(".wall")
    page.wait_for_load_state()
    expect(page.locator(".wall img").first).not_to_have_js_property("naturalWidth", 0)
    upload_image(page, encode_image(QUERY_CROP))
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])


@pytest.mark.parametrize(
    "context_options",
    [{"color_scheme": "light"}, {"color_scheme": "dark", **MOBILE_OPTIONS}],
    ids=["desktop", "mobile"],
)
def test_every_page_is_accessible(open_page, site_url, collection, context_options):
    page = open_page(site_url, **context_options)
    expect(page.get_by_label("Take a photo")).to_be_visible(visible="is_mobile" in context_options)
    for path, ready_selector in [
        ("/", ".wall"),
        (f"/like/{collection.ids['2.jpg']}", ".copies"),
        ("/browse", ".month"),
        ("/duplicates", ".groups"),
        ("/duplicates/review", ".sides"),
        ("/explore", "#map[data-shown]"),
        ("/recognize", ".classes"),
        ("/library", "table"),
    ]:
        page.goto(site_url + path)
        page.wait_for_selector(ready_selector)
        assert_accessible(page)
