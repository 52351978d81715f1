"""Browser history, filters and focus survive navigation, with mouse, touch and keyboard input."""

import re

from browsing import IMAGE_SIZE, MOBILE_OPTIONS, QUERY_CROP, expect, locate_copy_names, pop_http_error, upload_image
from libraries import wait_until
from synthetic_images import encode_image, make_scene, save_scenes

MOBILE_390_OPTIONS = MOBILE_OPTIONS | {"viewport": {"width": 390, "height": 720}}


def submit_crop_box(page, box):
    if not page.locator("[name=box]").is_visible():
        page.get_by_text("type a box").click()
    page.fill("[name=box]", box)
    page.keyboard.press("Enter")


def test_upload_survives_reload_navigation_and_file_deletion(open_page, site_url, tmp_path):
    (upload_path := tmp_path / "shot.jpg").write_bytes(encode_image(QUERY_CROP).ljust(8_000_000, b"\0"))
    page = open_page(site_url)
    page.set_input_files("input[name=image]", upload_path)
    expect(locate_copy_names(page)).to_have_text(["3.jpg"])
    upload_path.unlink()
    submit_crop_box(page, "10,10,300,250")
    expect(page.locator("#whole")).to_be_visible()
    for reload_or_return in (page.reload, lambda: (page.get_by_role("link", name="Library").click(), page.go_back())):
        reload_or_return()
        expect(locate_copy_names(page)).to_have_text(["3.jpg"])
        expect(page.locator(".query .name")).to_have_text("shot.jpg")
        expect(page.locator("[name=box]")).to_have_value("10,10,300,250")
    (other_tab := page.context.new_page()).goto(page.url)
    expect(other_tab.locator(".wall")).to_be_visible()


def test_invalid_crop_box_shows_inline_error(open_page, site_url):
    page = open_page(site_url)
    upload_image(page, encode_image(QUERY_CROP))
    for box in ("1,2,3", "900,900,999,999"):
        submit_crop_box(page, box)
        expect(page.locator("#refine").get_by_role("alert")).to_contain_text(re.compile("box", re.I))
        wait_until(lambda: page.wait_for_timeout(10) or page.errors)
        pop_http_error(page, 400)
        expect(locate_copy_names(page)).to_have_text(["3.jpg"])
        expect(page.locator("[name=box]")).to_have_value(box)


def test_error_pages_omit_internal_ids(client):
    for path in ("/like/305305", "/?folder=305305", "/explore?id=305305", "/original/305305"):
        text = (response := client.get(path)).text.partition("<main")[2]
        assert (response.status_code, "305305" in text, "Choose a picture" in text) == (404, False, False)


def test_back_navigation_restores_explore_state(open_page, site_url):
    page = open_page(f"{site_url}/explore")
    canvas = page.locator("#map")
    with page.expect_response("**/map?space=colour"):
        page.select_option("#space", "colour")
    page.locator("#k").fill("3")
    for _ in range(3):
        canvas.press("+")
    page.wait_for_function("() => history.state?.view.zoom > 4")
    tile_count, explained_variance = canvas.get_attribute("data-shown"), page.inner_text("#kept")
    canvas.press("Enter")
    expect(page).to_have_url(re.compile("/like/"))
    page.go_back()
    expect(canvas).to_have_attribute("data-shown", tile_count)
    assert (page.input_value("#space"), page.input_value("#k"), page.inner_text("#kept")) == (
        "colour",
        "3",
        explained_variance,
    )
    expect(page.locator("#rebuilt")).to_have_attribute("src", re.compile(r"\?k=3$"))


def test_directory_filter_persists_across_navigation(open_page, site_url, collection):
    page = open_page(site_url)
    page.select_option("select", label="photos/trips (12)")
    expect(page.locator(".wall a")).to_have_count(12)
    page.locator(".wall a").first.click()
    page.locator(".card .like").last.click()
    expect(page.locator("h1")).to_be_focused()
    expect(page.locator(".card .folder")).to_have_text([f"{collection.root}/trips/"] * 11)
    for _ in range(2):
        page.go_back()
    expect(page.locator(".wall a")).to_have_count(12)
    expect(page.locator("option:checked")).to_have_text("photos/trips (12)")


def test_sign_in_redirects_to_requested_url_and_sign_out_revokes_access(open_page, serve_library, collection):
    bookmark_url = f"{serve_library(collection.library, token='secret')}/like/{collection.ids['2.jpg']}?k=3"
    page = open_page(bookmark_url)
    for token in ("wrong", "secret"):
        wait_until(lambda: page.wait_for_timeout(10) or page.errors)
        pop_http_error(page, 401)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
    expect(page).to_have_url(bookmark_url)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.request.get(bookmark_url).status == 401
    page.errors = [error for error in page.errors if "401" not in error]


def test_directory_select_submits_only_on_enter(open_page, site_url, collection):
    page = open_page(page_url := f"{site_url}/like/{collection.ids['3.jpg']}")
    requested_urls = []
    page.on("request", lambda request: "/like/" in request.url and requested_urls.append(request.url))
    page.focus("#refine select")
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    expect(page.get_by_role("button", name="Look there")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(12)
    assert len(requested_urls) == 1 and requested_urls[0].startswith(f"{page_url}?folder=")


def test_focus_is_preserved_when_results_refresh(open_page, serve_library, small_library):
    page = open_page(f"{serve_library(small_library.library)}/like/{small_library.id_of('3.jpg')}")
    (button := page.get_by_role("button", name="Copy path of 5.jpg")).focus()
    make_scene(3, IMAGE_SIZE).resize((400, 300)).save(small_library.root / "new.jpg")
    small_library.library.index()
    expect(locate_copy_names(page)).to_have_text(["new.jpg"])
    expect(button).to_be_focused()
    small_library.library.forget(small_library.root / "5.jpg")
    expect(page.locator("h1")).to_be_focused()


def test_mobile_results_are_in_viewport_and_swipe_crops_only_in_crop_mode(open_page, site_url, collection):
    page = open_page(site_url, **MOBILE_390_OPTIONS)
    upload_image(page, encode_image(QUERY_CROP))
    expect(locate_copy_names(page)).to_be_in_viewport(ratio=1)
    cdp_session = page.context.new_cdp_session(page)

    def swipe_up():
        box = page.locator("#query").bounding_box()
        points = [
            {"x": box["x"] + box["width"] * (0.1 + step / 10), "y": box["y"] + box["height"] * (0.9 - step / 10)}
            for step in range(9)
        ]
        points = [point | {"x": points[0]["x"] + (point["x"] - points[0]["x"]) / 2} for point in points]
        for event_type, touch_points in [
            ("touchStart", points[:1]),
            *(("touchMove", [point]) for point in points[1:]),
            ("touchEnd", []),
        ]:
            cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})

    swipe_up()
    page.wait_for_function("() => scrollY > 0")
    expect(page.locator("#whole")).to_have_count(0)
    page.get_by_role("button", name="Pick a part").click()
    page.evaluate("scrollTo(0, 0)")
    swipe_up()
    expect(page.locator("#whole")).to_be_visible()
    page.goto(f"{site_url}/recognize")
    upload_image(page, encode_image(make_scene(2).crop((3, 3, 300, 220))))
    expect(page.locator("#label")).to_be_in_viewport(ratio=1)


def test_long_file_name_is_not_truncated(open_page, serve_library, small_library):
    save_scenes(small_library.root, [9])[0].rename(small_library.root / f"{'Holiday_in_the_mountains_' * 4}0042.jpg")
    small_library.library.index()
    page = open_page(
        f"{serve_library(small_library.library)}/like/{small_library.id_of('3.jpg')}", **MOBILE_390_OPTIONS
    )
    name = page.locator(".card .name", has_text="0042.jpg")
    assert name.evaluate("name => name.scrollWidth <= name.clientWidth && name.scrollHeight <= name.clientHeight + 2")
