"""The duplicate review preserves the current group, warnings and undo state across actions."""

import shutil

import pytest
from browsing import IMAGE_SIZE, assert_accessible, expect
from synthetic_images import make_scene


@pytest.fixture
def review_site_url(serve_library, small_library):
    """Three groups: `1.jpg` with an exact and a derived copy, then two with an exact copy each."""
    for seed in (1, 2, 3):
        shutil.copyfile(small_library.root / f"{seed}.jpg", small_library.root / f"{seed} copy.jpg")
    small_library.library.index()
    small_library.library.duplicates()
    return serve_library(small_library.library)


def open_review(open_page, review_site_url, **options):
    page = open_page(f"{review_site_url}/duplicates", **options)
    expect(page.locator(".group")).to_have_count(3)
    page.goto(f"{review_site_url}/duplicates/review")
    return page


def press_key(page, key):
    with page.expect_response(lambda response: "/duplicates/" in response.url and "/api/" not in response.url):
        page.keyboard.press(key)
    expect(page.locator("main[aria-busy]")).to_have_count(0)


def test_keeper_change_preserves_current_group_and_order(open_page, review_site_url, small_library):
    page = open_review(open_page, review_site_url)
    press_key(page, "ArrowRight")
    expect(page.locator(".side .name")).to_have_text(["1.jpg", "small.jpg"])
    press_key(page, "o")
    expect(page.get_by_role("heading")).to_have_text("Group 1 of 3")
    expect(page.locator(".side.keep .name")).to_have_text("small.jpg")
    expect(page.get_by_role("button", name="Move")).to_have_count(0)
    visited_names = set()
    for _ in range(2):
        press_key(page, "j")
        visited_names.add(page.locator(".side.keep .name").inner_text())
    assert visited_names == {"2.jpg", "3.jpg"}
    page.get_by_role("link", name="All groups").click()
    expect(page.locator(".group h2").first).to_have_text("small.jpg")
    page.get_by_role("button", name="Sort by space to spare").click()
    expect(page.locator(".group h2").last).to_have_text("small.jpg")


def test_group_with_remaining_version_keeps_its_index_after_move(open_page, review_site_url, small_library):
    make_scene(1, IMAGE_SIZE).crop((40, 30, 440, 300)).save(small_library.root / "crop.jpg")
    small_library.library.index()
    page = open_review(open_page, review_site_url)
    press_key(page, "m")
    expect(page.get_by_role("heading")).to_have_text("Group 1 of 3")
    expect(page.locator(".side .name")).to_have_text(["1.jpg", "crop.jpg"])
    assert not (small_library.root / "small.jpg").exists()
    toast, buttons = (page.locator(selector).bounding_box() for selector in ("#toast", ".decide"))
    assert toast["y"] + toast["height"] < buttons["y"]


def test_live_refresh_preserves_warnings_and_exclusion_undo(open_page, review_site_url, small_library):
    def add_group(seed):
        shutil.copyfile(small_library.root / f"{seed}.jpg", small_library.root / f"{seed} copy.jpg")
        small_library.library.index()
        expect(page.get_by_role("heading", name=f"{seed}.jpg")).to_be_visible()

    page = open_page(f"{review_site_url}/duplicates")
    page.get_by_role("button", name="Move 1 copy: of 2.jpg").click()
    expect(page.locator("[data-message]")).to_have_text("Moved 1 file.")
    (small_library.root / "2 copy.jpg").write_bytes(b"another file")
    page.get_by_role("button", name="Undo the last move").click()
    expect(page.locator("[data-skipped]")).to_contain_text("another file is now at")
    add_group(4)
    expect(page.locator("[data-skipped]")).to_contain_text("another file is now at")
    assert_accessible(page)
    page.get_by_role("button", name="Not the same: small.jpg").click()
    expect(page.get_by_role("button", name="Undo the mark")).to_be_visible()
    add_group(5)
    press_key(page, "u")
    expect(page.locator("[data-message]")).to_have_text("The mark is undone.")
    assert small_library.library.marked_different() == []
