"""Realistic edits, and hard negatives: images that share a design but are not copies.

An edit takes an RGB image, a random generator and other photos to composite with. A template is an edit that needs no
other photos; with equal seeds, its outputs differ only in the photo. A document takes a layout seed and a text seed.
"""

import io
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

SYLLABLES = ["an", "ber", "co", "di", "el", "for", "gra", "hu", "in", "lo", "ment", "ny", "pre", "st", "the", "wa"]
BICUBIC = Image.Resampling.BICUBIC


def generate_words(rng, count):
    return " ".join("".join(rng.choices(SYLLABLES, k=rng.randint(1, 3))) for _ in range(count))


def load_font(size):
    return ImageFont.load_default(max(round(size), 6))


def recompress_jpeg(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


def scale_image(image, x, y):
    return image.resize((round(image.width * x), round(image.height * y)), BICUBIC)


def stretch_image(image, rng, others):
    factor = rng.uniform(1.2, 1.8)
    return scale_image(image, *rng.choice([(factor, 1), (1, factor)]))


def crop_and_stretch(image, rng, others):
    width, height = image.size
    return scale_image(image.crop((width // 8, height // 10, width, height * 9 // 10)), rng.uniform(1.15, 1.4), 1)


def crop_to_circle(image, rng, others):
    """Crop to a circle on white, like an avatar."""
    side = min(image.size)
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).ellipse((0, 0, side, side), 255)
    return Image.composite(ImageOps.fit(image, mask.size), Image.new("RGB", mask.size, "white"), mask)


def rotate_any_angle(image, rng, others):
    return image.rotate(rng.uniform(20, 340), BICUBIC, expand=True, fillcolor="white")


def simulate_recapture(image, rng, others):
    """Simulate photographing a print or a screen, with perspective and uneven lighting."""
    canvas = ImageOps.expand(image, max(image.size) // 8, "#8a7560")
    width, height = canvas.size
    quad = np.array([(0, 0), (0, height), (width, height), (width, 0)], float)
    quad += [(rng.uniform(-0.05, 0.05) * width, rng.uniform(-0.05, 0.05) * height) for _ in quad]
    corners = [(0, 0), (0, height), (width, height), (width, 0)]
    equations = []
    for (x, y), (u, v) in zip(corners, quad, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    coefficients = np.linalg.solve(equations, quad.ravel()).tolist()
    canvas = canvas.transform(canvas.size, Image.Transform.PERSPECTIVE, coefficients, BICUBIC, fillcolor="#8a7560")
    illumination = np.linspace(rng.uniform(0.7, 1), rng.uniform(0.7, 1), width)[:, None]
    return Image.fromarray((np.asarray(canvas.filter(ImageFilter.GaussianBlur(0.8))) * illumination).astype(np.uint8))


def apply_photo_filter(image, rng, others):
    """Apply a tone curve per channel, a vignette and sharpening."""
    pixels = (np.asarray(image) / 255) ** [rng.uniform(0.55, 1.6) for _ in range(3)]
    y, x = np.ogrid[-1 : 1 : image.height * 1j, -1 : 1 : image.width * 1j]
    pixels = 20 + 235 * pixels * (1 - 0.3 * (x * x + y * y))[..., None]
    return ImageEnhance.Sharpness(Image.fromarray(pixels.astype(np.uint8))).enhance(2.5)


def recompress_repeatedly(image, rng, others):
    """Resize and recompress five times, as forwarding through messengers does."""
    for _ in range(5):
        factor = rng.uniform(0.8, 1.05)
        image = recompress_jpeg(scale_image(image, factor, factor), rng.randint(35, 70))
    return image


def upscale_image(image, rng, others):
    return scale_image(image, *[rng.uniform(1.5, 3)] * 2)


def downscale_image(image, rng, others):
    return scale_image(image, *[rng.uniform(0.5, 0.85)] * 2)


def add_noise(image, rng, others):
    noise = np.random.default_rng(rng.getrandbits(32)).normal(0, rng.uniform(8, 18), (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def embed_in_story(image, rng, others):
    """Center the image on a tall, blurred enlargement of itself."""
    canvas = ImageOps.fit(image, (360, 640)).filter(ImageFilter.GaussianBlur(18))
    image = ImageOps.contain(image, (330, 520))
    canvas.paste(image, ((360 - image.width) // 2, (640 - image.height) // 2))
    return canvas


def add_scribbles(image, rng, others):
    """Draw a pen stroke, and pixelate one region."""
    image = image.copy()
    width, height = image.size
    left, top = rng.randrange(width * 3 // 4), rng.randrange(height * 3 // 4)
    region = image.crop((left, top, left + width // 4, top + height // 4))
    image.paste(region.resize((5, 5)).resize(region.size, Image.Resampling.NEAREST), (left, top))
    stroke = [(rng.randrange(width), rng.randrange(height)) for _ in range(4)]
    ImageDraw.Draw(image).line(stroke, "red", max(width // 70, 2))
    return image


def build_collage(image, rng, others):
    tiles = [image, *others[:3]]
    rng.shuffle(tiles)
    canvas = Image.new("RGB", (612, 492), "white")
    for index, tile in enumerate(tiles):
        canvas.paste(ImageOps.fit(tile, (300, 240)), (4 + index % 2 * 304, 4 + index // 2 * 244))
    return canvas


def crop_small_region(image, rng, others):
    """Crop a sixth of the area, near the center."""
    left, top = rng.uniform(0.15, 0.45) * image.width, rng.uniform(0.15, 0.45) * image.height
    return image.crop((left, top, left + 0.41 * image.width, top + 0.41 * image.height))


def add_watermark(image, rng, others=()):
    """Tile a translucent stock agency name over the image."""
    layer = Image.new("L", (image.width * 2, image.height * 2))
    name, step = generate_words(rng, 1).upper() + " PHOTO", image.width // 4
    for row, y in enumerate(range(0, layer.height, step)):
        for x in range(-row % 2 * step, layer.width, step * 3):
            ImageDraw.Draw(layer).text((x, y), name, 120, load_font(image.width / 12), stroke_width=1)
    left, top = image.width // 2, image.height // 2
    layer = layer.rotate(25, BICUBIC).crop((left, top, left + image.width, top + image.height))
    return Image.composite(Image.new("RGB", image.size, "white"), image, layer)


def add_meme_text(image, rng, others=()):
    """Black text on a white band above, and outlined text across the bottom."""
    band = image.height // 3
    canvas = ImageOps.expand(image, (0, band, 0, 0), "white")
    draw = ImageDraw.Draw(canvas)
    draw.multiline_text((6, 4), f"{generate_words(rng, 5)}\n{generate_words(rng, 4)}", "black", load_font(band / 3))
    position, text = (canvas.width / 2, canvas.height - 8), generate_words(rng, 3).upper()
    draw.text(position, text, "white", load_font(image.width / 10), "ms", stroke_width=2, stroke_fill="black")
    return canvas


def add_news_banner(image, rng, others=()):
    """A broadcaster's banner and logo."""
    image = image.copy()
    width, height = image.size
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, height * 0.76, width, height * 0.92), "#b01818")
    draw.rectangle((0, height * 0.92, width, height), "white")
    draw.text((8, height * 0.84), generate_words(rng, 5).upper(), "white", load_font(height / 10), "lm")
    draw.text((8, height * 0.96), generate_words(rng, 12), "black", load_font(height / 18), "lm")
    draw.text((width - 8, 8), "TV7", "yellow", load_font(height / 7), "rt", stroke_width=1)
    return image


def embed_in_post(image, rng, others=()):
    """A phone's screenshot of a social feed."""
    background, foreground = rng.choice([("white", "#222"), ("black", "#ddd"), ("#f0ead8", "#432")])
    canvas = Image.new("RGB", (480, 900), background)
    draw = ImageDraw.Draw(canvas)
    draw.text((14, 8), "9:41", foreground, load_font(18))
    draw.ellipse((14, 60, 70, 116), "#d0608a")
    draw.text((84, 72), generate_words(rng, 2), foreground, load_font(24), stroke_width=1)
    image = ImageOps.contain(image, (452, 452))
    canvas.paste(image, (14, 200))
    for y in (130, 160, *range(660, 830, 30)):
        draw.text((14, y), generate_words(rng, rng.randint(4, 8)), foreground, load_font(20))
    for x in range(30, 480, 96):
        draw.rounded_rectangle((x, 850, x + 34, 884), 8, outline=foreground, width=3)
    return canvas


def add_frame(image, rng, others=()):
    """Surround the image with a patterned frame."""
    pattern = np.random.default_rng(rng.getrandbits(32)).integers(60, 220, (30, 40, 1)) * [1, 0.8, 0.4]
    canvas = Image.fromarray(pattern.astype(np.uint8)).resize((image.width + 70, image.height + 70), BICUBIC)
    canvas.paste(image, (35, 35))
    return canvas


def draw_page(layout_seed, text_seed):
    """A page whose letterhead and line lengths come from one seed and whose words come from the other."""
    layout, text = Random(layout_seed), Random(text_seed)
    canvas = Image.new("RGB", (850, 1100), "white")
    draw = ImageDraw.Draw(canvas)
    draw.rectangle((70, 50, 140, 120), layout.choice(["navy", "darkred", "black"]))
    draw.text((160, 60), generate_words(layout, 3).title(), "black", load_font(40))
    draw.line((70, 140, 780, 140), "black", 3)
    size = layout.randint(13, 22)
    for y in range(180, layout.randint(500, 1020), size * 3 // 2):
        if layout.random() < 0.85:
            line = Image.new("RGB", (710 if layout.random() < 0.8 else 350, size * 3 // 2), "white")
            ImageDraw.Draw(line).text((0, 0), generate_words(text, 30), "black", load_font(size))
            canvas.paste(line, (70, y))
    return canvas


def draw_invoice(layout_seed, text_seed):
    """A form: two with one layout differ only in a column of figures."""
    text = Random(text_seed)
    canvas = draw_page(layout_seed, layout_seed)
    draw = ImageDraw.Draw(canvas)
    draw.rectangle((70, 400, 780, 640), "white", "black", 2)
    for row, y in enumerate(range(415, 630, 36)):
        draw.text((90, y), f"Item {row + 1}", "black", load_font(18))
        draw.text((760, y), f"{text.uniform(10, 9999):.2f}", "black", load_font(18), "ra")
    return canvas


def draw_scan(layout_seed, text_seed):
    """A page photographed on a desk, with shading and sensor noise."""
    canvas = ImageOps.expand(draw_page(layout_seed, text_seed), 60, "#6b4a2f")
    illumination = np.linspace(0.9, 0.6, canvas.height)[:, None, None] * np.linspace(1, 0.85, canvas.width)[:, None]
    noise = np.random.default_rng(text_seed).normal(15, 5, (*illumination.shape[:2], 1))
    pixels = np.asarray(canvas.filter(ImageFilter.GaussianBlur(0.8))) * illumination + noise
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_chat(layout_seed, text_seed):
    """A messenger: two with one layout have the same bubbles, and other words in two of them."""
    layout, text = Random(layout_seed), Random(text_seed)
    canvas = Image.new("RGB", (540, 1100), "#d9d0c4")
    draw = ImageDraw.Draw(canvas)
    draw.rectangle((0, 0, 540, 90), "#075e54")
    draw.text((80, 30), generate_words(layout, 2).title(), "white", load_font(28))
    for row, y in enumerate(range(110, 1000, 100)):
        left, background, foreground = layout.choice([(14, "white", "black"), (126, "#1f7aec", "white")])
        bubble, source = Image.new("RGB", (400, 80), background), text if row in (3, 7) else layout
        ImageDraw.Draw(bubble).text(
            (12, 12), f"{generate_words(source, 9)}\n{generate_words(source, 9)}", foreground, load_font(22)
        )
        canvas.paste(bubble, (left, y))
    return canvas


def draw_slide(layout_seed, text_seed):
    """One deck's template, with another title and other bullet points."""
    layout, text = Random(layout_seed), Random(text_seed)
    canvas = ImageOps.colorize(Image.linear_gradient("L").resize((960, 540)), "#123a6b", "#3f7fb5")
    draw = ImageDraw.Draw(canvas)
    for _ in range(14):
        x, y, size = layout.uniform(700, 960), layout.uniform(0, 540), layout.uniform(15, 70)
        draw.regular_polygon((x, y, size), 6, layout.randrange(60), layout.choice(["orange", "white", "teal"]))
    draw.text((50, 40), generate_words(text, 3).title(), "white", load_font(48))
    for y in range(160, 160 + 60 * layout.randint(1, 5), 60):
        draw.text((70, y), "- " + generate_words(text, 5), "white", load_font(28))
    return canvas


def draw_dark_frame(layout_seed, text_seed):
    """A shot with the lens cap on: sensor noise and the camera's date stamp."""
    noise = np.random.default_rng(text_seed).normal(9, 4, (480, 640, 3))
    canvas = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(canvas).text((620, 460), f"2019 07 {layout_seed % 28 + 1:02}", "orange", load_font(30), "rs")
    return canvas


# The names of output directories and table rows.
LABELS = {
    stretch_image: "stretch",
    crop_and_stretch: "stretched_crop",
    crop_to_circle: "square",
    rotate_any_angle: "any_angle",
    simulate_recapture: "rephotographed",
    apply_photo_filter: "filtered",
    recompress_repeatedly: "forwarded",
    upscale_image: "enlarged",
    downscale_image: "reduced",
    add_noise: "noisy",
    embed_in_story: "story",
    add_scribbles: "scribbled",
    build_collage: "collage",
    crop_small_region: "small_cutout",
    add_watermark: "watermark",
    add_meme_text: "meme",
    add_news_banner: "news",
    embed_in_post: "post",
    add_frame: "framed",
    draw_page: "page",
    draw_invoice: "invoice",
    draw_scan: "scan",
    draw_chat: "chat",
    draw_slide: "slide",
    draw_dark_frame: "dark_frame",
}
TEMPLATES = [add_watermark, add_meme_text, add_news_banner, embed_in_post, add_frame]
DEGRADING_EDITS = [
    upscale_image,
    downscale_image,
    add_noise,
    recompress_repeatedly,
    embed_in_story,
    add_scribbles,
    add_watermark,
    add_meme_text,
    embed_in_post,
]
DOCUMENTS = [draw_page, draw_invoice, draw_scan, draw_chat, draw_slide, draw_dark_frame]
EDITS = [
    *(
        stretch_image,
        crop_and_stretch,
        crop_to_circle,
        rotate_any_angle,
        simulate_recapture,
        apply_photo_filter,
        recompress_repeatedly,
    ),
    *(embed_in_story, add_scribbles, build_collage, crop_small_region, *TEMPLATES),
]
