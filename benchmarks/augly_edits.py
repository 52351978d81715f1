"""Edit photos with AugLy, the library behind DISC21. It needs Pillow 9 and numpy 1.23, so it runs as a separate script.

    python augly_edits.py PHOTOS OTHERS OUT PER_EDIT CHAINS SEED [EXCLUDED_EDIT ...]

Writes OUT/<edit>/<n>.jpg, OUT/chain/<n>.jpg for three chained edits, and OUT/truth.json, which maps each to its photo.
OTHERS holds the photos that are used as overlays and backgrounds.
"""

import json
import sys
from pathlib import Path
from random import Random

import augly.image as augly
import numpy as np
from augly import utils
from PIL import Image, ImageFilter

FILTERS = [ImageFilter.EDGE_ENHANCE_MORE, ImageFilter.DETAIL, ImageFilter.SMOOTH_MORE, ImageFilter.MedianFilter(5)]


def build_edits(rng, others):
    """Return the edits by name. Each call draws new parameters from `rng`, and overlays from the paths `others`."""
    uniform, emoji = rng.uniform, sorted(map(str, Path(utils.EMOJI_DIR).rglob("*.png")))

    def sample_color():
        return tuple(rng.randrange(256) for _ in range(3))

    def sample_other_photo():
        return Image.open(rng.choice(others)).convert("RGB")

    def crop_randomly(image, side):
        x, y = uniform(0, 1 - side), uniform(0, 1 - side)
        return augly.crop(image, x1=x, y1=y, x2=x + side, y2=y + side)

    def sample_placement(name, size):
        return {name: size, "x_pos": uniform(0, 1 - size), "y_pos": uniform(0, 1 - size)}

    def add_stripes(image):
        style = {"line_type": rng.choice(["solid", "dashed", "dotted"]), "line_opacity": uniform(0.5, 1)}
        lines = {"line_width": uniform(0.2, 0.6), "line_angle": uniform(-90, 90), "line_density": uniform(0.3, 1)}
        return augly.overlay_stripes(image, line_color=sample_color(), **style, **lines)

    def add_text(image):
        glyphs, placement = (
            [rng.randrange(1000) for _ in range(rng.randint(5, 12))],
            sample_placement("font_size", uniform(0.1, 0.3)),
        )
        return augly.overlay_text(image, text=glyphs, color=sample_color(), **placement | {"x_pos": uniform(0, 0.3)})

    def embed_in_screenshot(image):
        template = str(Path(utils.SCREENSHOT_TEMPLATES_DIR) / rng.choice(["web.png", "mobile.png"]))
        return augly.overlay_onto_screenshot(image, template_filepath=template, crop_src_to_fit=rng.random() < 0.5)

    return {
        "aspect": lambda image: augly.change_aspect_ratio(
            image, ratio=image.width / image.height * 2 ** uniform(-1, 1)
        ),
        "background": lambda image: augly.overlay_onto_background_image(
            image, sample_other_photo(), **sample_placement("overlay_size", uniform(0.4, 0.8))
        ),
        "blur": lambda image: augly.blur(image, radius=uniform(1, 4)),
        "colour_jitter": lambda image: augly.color_jitter(image, None, *(uniform(0.5, 1.8) for _ in range(3))),
        "crop": lambda image: crop_randomly(image, uniform(0.5, 0.85)),
        "small_crop": lambda image: crop_randomly(image, uniform(0.3, 0.45)),
        "emoji": lambda image: augly.overlay_emoji(
            image, emoji_path=rng.choice(emoji), **sample_placement("emoji_size", uniform(0.2, 0.5))
        ),
        "filter": lambda image: augly.apply_pil_filter(image, filter_type=rng.choice(FILTERS)),
        "flip": lambda image: rng.choice([augly.hflip, augly.vflip])(image),
        "ghost": lambda image: augly.overlay_image(
            image, sample_other_photo().resize(image.size), opacity=uniform(0.25, 0.5), x_pos=0, y_pos=0
        ),
        "grayscale": augly.grayscale,
        "jpeg": lambda image: augly.encoding_quality(image, quality=rng.randint(5, 30)),
        "meme": lambda image: augly.meme_format(
            image, caption_height=rng.randint(60, 200), meme_bg_color=sample_color()
        ),
        "noise": lambda image: augly.random_noise(image, var=uniform(0.005, 0.03), seed=rng.getrandbits(31)),
        "overlay": lambda image: augly.overlay_image(
            image, sample_other_photo(), **sample_placement("overlay_size", uniform(0.2, 0.45))
        ),
        "pad": lambda image: augly.pad(image, w_factor=uniform(0, 0.3), h_factor=uniform(0, 0.3), color=sample_color()),
        "palette": lambda image: augly.convert_color(image, mode=rng.choice(["P", "1"])),
        "perspective": lambda image: augly.perspective_transform(
            image, sigma=uniform(0.04, 0.12) * min(image.size), seed=rng.getrandbits(31)
        ),
        "pixelization": lambda image: augly.pixelization(image, ratio=uniform(0.2, 0.6)),
        "rotate": lambda image: augly.rotate(image, degrees=uniform(-45, 45)),
        "scale": lambda image: augly.scale(image, factor=uniform(0.3, 0.7)),
        "screenshot": embed_in_screenshot,
        "sharpen": lambda image: augly.sharpen(image, factor=uniform(3, 10)),
        "shuffle_pixels": lambda image: augly.shuffle_pixels(image, factor=uniform(0.05, 0.3)),
        "skew": lambda image: augly.skew(
            image, skew_factor=rng.choice([-1, 1]) * uniform(0.2, 0.6), axis=rng.randrange(2)
        ),
        "stripes": add_stripes,
        "text": add_text,
    }


def main(directory, others, output_directory, per_edit, chains, seed, *excluded):
    rng, photos, truth = Random(int(seed)), sorted(Path(directory).glob("*.jpg")), {}
    np.random.seed(int(seed))
    all_edits = build_edits(rng, sorted(Path(others).rglob("*.jpg")))
    enabled_edits = {name: edit for name, edit in all_edits.items() if name not in excluded}
    plans = [(name, [name]) for name in enabled_edits for _ in range(int(per_edit))]
    plans += [("chain", rng.sample(sorted(enabled_edits), 3)) for _ in range(int(chains))]
    for number, (group, steps) in enumerate(plans):
        image = Image.open(photo := rng.choice(photos)).convert("RGB")
        for step in steps:
            image = enabled_edits[step](image).convert("RGB")
        (Path(output_directory) / group).mkdir(parents=True, exist_ok=True)
        image.save(Path(output_directory) / (name := f"{group}/{number}-{'+'.join(steps)}.jpg"), quality=85)
        truth[name] = photo.name
    (Path(output_directory) / "truth.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    main(*sys.argv[1:])
