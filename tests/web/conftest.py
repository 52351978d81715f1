import os
import shutil
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pillow_heif
import pytest
from jinja2 import StrictUndefined
from synthetic_images import make_scene, save_scenes

import eigenlens
from eigenlens.web.server import Server
from eigenlens.web.state import get_app_state

SIZE = (480, 360)


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    """A library that tests only read: 40 scenes in two directories, two duplicates, odd names and a bad file."""
    root = tmp_path_factory.mktemp("collection") / "photos"
    save_scenes(root / "home", range(30), SIZE)
    save_scenes(root / "trips", range(30, 36), SIZE)
    shutil.copy(root / "home/1.jpg", root / "trips/again.jpg")
    make_scene(2, SIZE).resize((320, 240)).save(root / "trips/small.jpg", quality=70)
    names = ["<b id=injected>\"'&.jpg", os.fsdecode(b"caf\xe9\n.jpg"), "scan.tiff", "phone.heic"]
    pillow_heif.register_heif_opener()
    for seed, name in enumerate(names, 36):
        make_scene(seed, SIZE).save(root / "trips" / name)
    (root / "trips/broken.jpg").write_bytes(b"not a picture")
    with eigenlens.open(root.parent / "library") as library:
        library.index(root)
        details = [library.details(image_id) for image_id in library.sample_ids(100)]
        ids = {path.rpartition(os.sep)[2]: image.id for image in details for path in (image.path, *image.other_paths)}
        yield SimpleNamespace(
            root=root,
            library=library,
            ids=ids,
            html_name=names[0],
            non_utf8_name=names[1],
        )


@pytest.fixture
def small_library(tmp_path):
    """A small library for a test to change. `1.jpg` has a downscaled copy, `small.jpg`."""
    root = tmp_path / "photos"
    save_scenes(root, range(6), SIZE)
    make_scene(1, SIZE).resize((320, 240)).save(root / "small.jpg", quality=70)
    with eigenlens.open(tmp_path / "library") as library:
        library.index(root)
        yield SimpleNamespace(root=root, library=library, id_of=lambda name: library.id_of(root / name))


@pytest.fixture(scope="session")
def model():
    labels = ["heron", "otter", "<i>lynx</i>"]
    images = [make_scene(seed).crop((shift, shift, 300, 220)) for seed in range(3) for shift in (0, 3, 6)]
    return eigenlens.Recognizer().fit(images, [label for label in labels for _ in range(3)])


@pytest.fixture
def make_app(monkeypatch):
    monkeypatch.delenv("EIGENLENS_TOKEN", raising=False)
    with ExitStack() as stack:

        def create_app(*arguments, **options):
            app = eigenlens.create_app(*arguments, **options)
            stack.callback(get_app_state(app).close)
            app.jinja_env.undefined = StrictUndefined  # a stale name in a template raises
            return app

        yield create_app


@pytest.fixture
def client(make_app, collection):
    return make_app(collection.library).test_client()


@contextmanager
def run_server(app):
    server = Server(app)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield server.get_url().rstrip("/")
    finally:
        server.stop()
        thread.join()


@pytest.fixture
def serve_app(make_app):
    """Start a real server on loopback, and return its URL."""
    with ExitStack() as servers:
        yield lambda app: servers.enter_context(run_server(app))


@pytest.fixture
def serve_library(make_app, serve_app):
    return lambda *arguments, **options: serve_app(make_app(*arguments, **options))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable_path := shutil.which("chromium")):
        pytest.skip("no `chromium` on PATH")
    fake_webcam = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=executable_path, args=fake_webcam)
        yield chromium
        chromium.close()


@pytest.fixture
def open_page(browser, serve_library):
    """Open a URL in a fresh browser profile. The test fails on console errors that it leaves in `page.errors`."""
    pages = []

    def open_url(url, **options):
        page = browser.new_context(**options).new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        pages.append(page)
        page.goto(url)
        return page

    yield open_url
    errors = [error for page in pages for error in page.errors]
    for page in pages:
        page.context.close()
    assert not errors


@pytest.fixture
def site_url(serve_library, collection, model):
    return serve_library(collection.library, model=model)
