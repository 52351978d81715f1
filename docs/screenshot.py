"""Make images/site.jpg from scikit-image's public-domain and CC0 samples. Needs the `test` extra and `chromium`.

python docs/screenshot.py
"""

import shutil
import tempfile
import threading
from pathlib import Path

import skimage.data
from PIL import Image, ImageEnhance, ImageOps
from playwright.sync_api import sync_playwright

import eigenlens
from eigenlens.web.server import Server

SAMPLE_NAMES = ["astronaut", "chelsea", "coffee", "rocket", "camera", "hubble_deep_field", "brick", "grass"]
OUTPUT_PATH = Path(__file__).parent / "images" / "site.jpg"


def write_sample_images(image_directory: Path) -> Path:
    """Write the sample images, two edited copies and a query image.

    Args:
        image_directory: The directory to create and fill.

    Returns:
        The path of the query image, which is in the parent of `image_directory`.
    """
    images = {name: Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in SAMPLE_NAMES}
    cat_image = images["chelsea"]
    images["shared/chelsea-grey"] = cat_image.convert("L").resize((360, 240))
    images["shared/chelsea-framed"] = ImageOps.expand(cat_image.resize((330, 220)), (24, 24, 24, 56), "white")
    (image_directory / "shared").mkdir(parents=True)
    for name, image in images.items():
        image.save(image_directory / f"{name}.jpg", quality=93)
    query = ImageOps.mirror(cat_image).rotate(10, Image.Resampling.BICUBIC).crop((70, 45, 370, 270))
    ImageEnhance.Color(query).enhance(1.4).save(image_directory.parent / "forwarded.jpg", quality=90)
    return image_directory.parent / "forwarded.jpg"


def main() -> None:
    """Index the samples, search for the query in Chromium, and save the results page to `OUTPUT_PATH`."""
    with tempfile.TemporaryDirectory() as temp_directory, eigenlens.open(Path(temp_directory, "library")) as library:
        query_path = write_sample_images(Path(temp_directory, "Pictures"))
        library.index(Path(temp_directory, "Pictures"))
        server = Server(eigenlens.create_app(library))
        threading.Thread(target=server.run, daemon=True).start()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1400, "height": 966}, device_scale_factor=1.25)
            page.goto(server.get_url())
            page.set_input_files("input[name=image]", query_path)
            page.wait_for_selector(".copies")
            page.wait_for_function("() => [...document.querySelectorAll('.card img')].every(i => i.complete)")
            page.eval_on_selector_all(  # display the temporary directory as ~
                ".folder bdi",
                "(paths, home) => paths.forEach(path => path.textContent = path.textContent.replace(home, '~'))",
                str(Path(temp_directory).resolve()),
            )
            OUTPUT_PATH.parent.mkdir(exist_ok=True)
            page.screenshot(path=OUTPUT_PATH, quality=88)
        server.stop()


if __name__ == "__main__":
    main()
