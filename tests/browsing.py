"""Playwright helpers shared by the browser tests."""

import pytest
from synthetic_images import make_scene

expect = pytest.importorskip("playwright.sync_api").expect
Axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe

IMAGE_SIZE = (480, 360)
QUERY_CROP = make_scene(3, IMAGE_SIZE).crop((90, 60, 420, 320))
MOBILE_OPTIONS = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
DISPATCH_FILE_EVENT_SCRIPT = """([bytes, type]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "image.jpg"));
    const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    document.body.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
}"""


def upload_image(page, data, name="query.jpg"):
    """Set the bytes `data` as the upload form's file, with the file name `name`."""
    page.set_input_files("input[name=image]", {"name": name, "mimeType": "image/jpeg", "buffer": data})


def locate_copy_names(page):
    """Return a locator for the file names of the results that are verified copies."""
    return page.locator(".copies .card .name")


def assert_accessible(page):
    """Assert that `page` has no axe violation above minor impact, and no horizontal overflow."""
    violations = Axe().run(page).response["violations"]
    assert not [
        (violation["id"], violation["nodes"][0]["html"]) for violation in violations if violation["impact"] != "minor"
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def pop_http_error(page, status):
    """Remove the last console error, which must report HTTP `status`. Chromium logs even handled 4xx responses."""
    assert f"status of {status}" in page.errors.pop()
