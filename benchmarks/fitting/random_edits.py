"""Edits with wide random parameters. Each takes an RGB image, a random generator and the `SourceImages`."""

import io
import math

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from . import graphics
from .source_images import (
    FONTS,
    convert_to_image,
    create_numpy_rng,
    crop_random_window,
    encode_image,
    generate_phrase,
    load_font,
    sample_color,
    sample_log_uniform,
    sample_smooth_field,
)


def crop_image(image, rng, sources):
    return crop_random_window(
        image, rng, rng.choice([rng.uniform(0.07, 0.3), rng.uniform(0.3, 0.98), rng.uniform(0.5, 0.98)])
    )


def rotate_image(image, rng, sources):
    degrees = rng.choice([rng.uniform(-5, 5), rng.uniform(-25, 25), rng.uniform(-180, 180)])
    rotated = image.rotate(degrees, rng.choice([0, 2, 3]), expand=rng.random() < 0.4, fillcolor=sample_color(rng))
    return ImageOps.crop(rotated, round(min(rotated.size) * rng.choice([0, 0, 0.1, 0.2])))


def transpose_image(image, rng, sources):
    return image.transpose(rng.choice([Image.Transpose.FLIP_LEFT_RIGHT] * 3 + list(Image.Transpose)))


def warp_image(image, rng, sources):
    """Apply a shear or a perspective transform, cropped to the original frame or on a canvas that holds all of it."""
    corners = np.float32([(0, 0), (image.width, 0), image.size, (0, image.height)])
    if rng.random() < 0.45:
        moved, axis = corners.copy(), rng.randrange(2)
        moved[:, axis] += rng.uniform(-0.7, 0.7) * (corners[:, 1 - axis] - rng.random() * image.size[1 - axis])
    else:
        moved = corners + np.float32(create_numpy_rng(rng).normal(0, rng.uniform(0.02, 0.13), (4, 2)) * image.size)
    size = image.size
    if rng.random() < 0.5:
        moved -= moved.min(axis=0)
        size = tuple(math.ceil(side) for side in moved.max(axis=0))
    coefficients = cv2.getPerspectiveTransform(moved, corners).ravel()[:8].tolist()
    fill = rng.choice([(0, 0, 0), sample_color(rng)])
    return image.transform(size, Image.Transform.PERSPECTIVE, coefficients, rng.choice([0, 2, 3]), fillcolor=fill)


def stretch_image(image, rng, sources):
    factor = sample_log_uniform(rng, 0.68, 1.47)
    return image.resize((math.ceil(image.width * factor), math.ceil(image.height / factor)))


def resize_image(image, rng, sources):
    factor = max(sample_log_uniform(rng, 0.22, 1.5), min(48 / min(image.size), 1))
    return ImageOps.scale(image, factor, rng.choice([1, 2, 3, 4, 5] + [0] * (factor < 1)))


def pad_image(image, rng, sources):
    x, y = (round(side * rng.uniform(0, 0.35)) for side in image.size)
    return ImageOps.expand(image, rng.choice([(x, y), (x, y), (x, 0), (0, y), (0, y, 0, 0)]), sample_color(rng))


def paste_on_photo(image, rng, sources):
    """Paste the image onto another photo."""
    return _paste_on_canvas(image, rng, ImageOps.contain(sources.sample_photo(rng), (rng.randint(350, 600),) * 2))


def paste_on_page(image, rng, sources):
    return _paste_on_canvas(image, rng, graphics.draw_screen(rng.getrandbits(32), None, sources, rng.randint(450, 650)))


def _paste_on_canvas(image, rng, canvas):
    fraction = rng.choice([rng.uniform(0.2, 0.5), rng.uniform(0.45, 0.95), rng.uniform(0.45, 0.95)])
    image = ImageOps.contain(image, (round(canvas.width * fraction), round(canvas.height * fraction)))
    image = ImageOps.expand(image, rng.choice([0, 0, 4, 20]), canvas.getpixel((0, canvas.height - 1)))
    canvas.paste(image, tuple(round(rng.random() * (a - b)) for a, b in zip(canvas.size, image.size, strict=True)))
    return canvas


def place_in_grid(image, rng, sources):
    """Crop the image to one tile of a grid of photos."""
    columns, rows, gap = *rng.choice([(2, 1), (1, 2), (2, 2), (3, 2)]), rng.choice([0, 3, 8])
    width, height = rng.randint(160, 300), rng.randint(160, 300)
    canvas = Image.new("RGB", (columns * (width + gap), rows * (height + gap)), sample_color(rng))
    for number, slot in enumerate(rng.sample(range(columns * rows), columns * rows)):
        tile = ImageOps.fit(sources.sample_photo(rng) if number else image, (width, height))
        canvas.paste(tile, (slot % columns * (width + gap), slot // columns * (height + gap)))
    return canvas


def round_corners(image, rng, sources):
    """Mask the image with an ellipse or rounded corners."""
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, *image.size), min(image.size) * rng.uniform(0.1, 0.5), 255)
    mask = mask.filter(ImageFilter.BoxBlur(rng.choice([0, 0, 12])))
    return Image.composite(image, Image.new("RGB", image.size, sample_color(rng)), mask)


def jitter_color(image, rng, sources):
    for kind in rng.sample([ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color], rng.randint(1, 3)):
        image = kind(image).enhance(sample_log_uniform(rng, 0.4, 2.2))
    return image


def apply_tone_curves(image, rng, sources):
    gamma, lift = sample_log_uniform(rng, 0.5, 2), rng.choice([0, 30])
    ramp = np.linspace(0, 1, 256)
    table = [lift + (255 - lift) * ramp ** (gamma * rng.uniform(0.75, 1.3)) for _ in range(3)]
    return image.point(np.ravel(table).round().astype(int).tolist())


def recolor_image(image, rng, sources):
    return rng.choice(
        [
            lambda: image.convert("L").convert("RGB"),
            lambda: ImageOps.colorize(image.convert("L"), (rng.randrange(60), 10, rng.randrange(60)), "#ffe8c8"),
            lambda: Image.merge("RGB", rng.sample(image.split(), 3)),
            lambda: ImageOps.equalize(image),
            lambda: image.quantize(rng.randint(8, 128), Image.Quantize.FASTOCTREE).convert("RGB"),
            lambda: Image.blend(image, Image.new("RGB", image.size, sample_color(rng)), rng.uniform(0.15, 0.7)),
        ]
    )()


def add_shading(image, rng, sources):
    y, x = np.ogrid[-1 : 1 : image.height * 1j, -1 : 1 : image.width * 1j]
    illumination = 1 - rng.uniform(0, 0.35) * (x * x + y * y) + rng.uniform(-0.2, 0.2) * x + rng.uniform(-0.2, 0.2) * y
    return convert_to_image(np.asarray(image) * illumination[..., None].astype(np.float32))


def recompress_jpeg(image, rng, sources):
    return Image.open(io.BytesIO(encode_image(image, round(sample_log_uniform(rng, 7, 70))))).convert("RGB")


def blur_image(image, rng, sources):
    return image.filter(ImageFilter.GaussianBlur(sample_log_uniform(rng, 0.002, 0.016) * max(image.size)))


def sharpen_image(image, rng, sources):
    radius = sample_log_uniform(rng, 0.7, 12)
    return image.filter(ImageFilter.UnsharpMask(radius, round(rng.uniform(60, 400) / radius**0.5), 0))


def add_noise(image, rng, sources):
    noise = create_numpy_rng(rng).standard_normal((image.height, image.width, rng.choice([1, 3])), np.float32)
    return convert_to_image(np.asarray(image) + noise * sample_log_uniform(rng, 5, 50))


def _composite_paint(image, rng, mask, paint=None):
    opacity = rng.choice([1, 1, rng.uniform(0.3, 1)])
    paint = paint or Image.new("RGB", image.size, sample_color(rng))
    return Image.composite(paint, image, mask.point(lambda value: round(value * opacity)))


def overlay_text(image, rng, sources):
    paint, mask = Image.new("RGB", image.size), Image.new("L", image.size)
    size, text_color = sample_log_uniform(rng, 0.05, 0.3) * min(image.size), sample_color(rng)
    font, outline, edge = load_font(rng.choice(FONTS), size), rng.choice([0, 0, 1, 2]), sample_color(rng)
    for _ in range(rng.randint(1, 3)):
        position = rng.uniform(-0.05, 0.5) * image.width, rng.choice([0.02, 0.8, rng.random() * 0.9]) * image.height
        text = rng.choice([str.upper, str.title])(generate_phrase(rng, rng.randint(1, 4)))
        ImageDraw.Draw(paint).text(
            position, text, text_color, font, stroke_width=outline + 2, stroke_fill=edge if outline else text_color
        )
        ImageDraw.Draw(paint).text(position, text, text_color, font)
        ImageDraw.Draw(mask).text(position, text, 255, font, stroke_width=outline)
    return _composite_paint(image, rng, mask, paint)


def overlay_stamp(image, rng, sources):
    """Draw a date or a name near a corner."""
    image, text = image.copy(), rng.choice([generate_phrase(rng, 2), f"{rng.randrange(10**8):_}".replace("_", " ")])
    position = rng.choice([0.2, 0.8]) * image.width, rng.choice([0.07, 0.93]) * image.height
    font = load_font(rng.choice(FONTS), image.height * rng.uniform(0.04, 0.1))
    ImageDraw.Draw(image).text(position, text, rng.choice(["orange", "white", "red"]), font, "mm")
    return image


def _place_overlay(image, rng, overlay):
    layer = Image.new("RGBA", image.size)
    layer.paste(
        overlay, tuple(round(rng.uniform(-0.1, 1.1) * (a - b)) for a, b in zip(image.size, overlay.size, strict=True))
    )
    return _composite_paint(image, rng, layer.getchannel("A"), layer.convert("RGB"))


def overlay_stickers(image, rng, sources):
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        image = _place_overlay(
            image, rng, graphics.draw_sticker(rng, sources, round(min(image.size) * rng.uniform(0.12, 0.55)) + 2)
        )
    return image


def overlay_box(image, rng, sources):
    """Overlay a small photo or a solid rectangle."""
    size = tuple(round(side * rng.uniform(0.15, 0.55)) + 1 for side in image.size)
    overlay = (
        sources.sample_photo(rng).resize(size) if rng.random() < 0.7 else Image.new("RGB", size, sample_color(rng))
    )
    return _place_overlay(image, rng, overlay.convert("RGBA"))


def overlay_banner(image, rng, sources):
    image, height = image.copy(), image.height * rng.uniform(0.08, 0.28)
    draw, top = ImageDraw.Draw(image, "RGBA"), rng.choice([0, 1, 1, rng.random()]) * (image.height - height)
    draw.rectangle((0, top, image.width, top + height), (*sample_color(rng), rng.choice([255, 255, 150])))
    draw.text(
        (5, top + height / 5), generate_phrase(rng, 6), sample_color(rng), load_font(rng.choice(FONTS), height * 0.5)
    )
    return image


def overlay_pattern(image, rng, sources):
    """Overlay bars, dashes, a grid or a repeated word."""
    y, x = np.ogrid[: image.height, : image.width]
    angle = rng.choice([0, math.pi / 2, rng.uniform(0, math.pi), rng.uniform(0, math.pi)])
    step, width = max(image.size) * sample_log_uniform(rng, 0.025, 0.4), rng.uniform(0.04, 0.45)
    along, across = ((x * math.cos(a) + y * math.sin(a)) / step + rng.random() for a in (angle, angle + math.pi / 2))
    bars = along % 1 < width
    if rng.random() < 0.75:
        mask = rng.choice([bars, bars, bars & (across % 1 < 0.6), (along % 1 < width / 2) | (across % 1 < width / 2)])
        return _composite_paint(image, rng, Image.fromarray(mask).convert("L"))
    tile = Image.new("L", (140, 60))
    ImageDraw.Draw(tile).text((2, 10), generate_phrase(rng, 1).upper(), 200, load_font(rng.choice(FONTS), 26))
    mask = np.asarray(tile)[(along * 25).astype(int) % 60, (across * -25).astype(int) % 140]
    return _composite_paint(image, rng, Image.fromarray(mask))


def blend_photo(image, rng, sources):
    """Alpha-blend another photo over all or most of the image."""
    size = tuple(round(side * rng.choice([1, 1, rng.uniform(0.5, 1)])) for side in image.size)
    layer = image.copy()
    layer.paste(sources.sample_photo(rng).resize(size), (rng.randint(0, image.width - size[0]), image.height - size[1]))
    return Image.blend(image, layer, rng.uniform(0.12, 0.58))


def paint_blotches(image, rng, sources):
    """Paint over irregular regions."""
    return _composite_paint(
        image, rng, Image.fromarray(sample_smooth_field(rng, image.size, 9) > rng.uniform(1.2, 1.8)).convert("L")
    )


OVERLAYS = [
    overlay_text,
    overlay_text,
    overlay_stickers,
    overlay_stickers,
    overlay_stickers,
    overlay_box,
    overlay_box,
    overlay_banner,
    overlay_pattern,
    overlay_pattern,
    blend_photo,
]
MILD_EDITS = [resize_image, resize_image, recompress_jpeg, jitter_color, apply_tone_curves, sharpen_image, pad_image]
ALL_EDITS = [
    *(
        crop_image,
        crop_image,
        crop_image,
        crop_image,
        rotate_image,
        rotate_image,
        transpose_image,
        transpose_image,
        warp_image,
        warp_image,
        warp_image,
        stretch_image,
        resize_image,
        resize_image,
    ),
    *(
        pad_image,
        paste_on_photo,
        paste_on_page,
        round_corners,
        jitter_color,
        jitter_color,
        apply_tone_curves,
        recolor_image,
        recolor_image,
        add_shading,
        recompress_jpeg,
        recompress_jpeg,
    ),
    *(blur_image, blur_image, sharpen_image, add_noise, add_noise, paint_blotches, *OVERLAYS),
]


def apply_random_edits(image, rng, sources, edits, count):
    """Apply up to `count` distinct `edits` to `image`, and return the result and their names joined by "+"."""
    selected_edits = list(dict.fromkeys(rng.sample(edits, count)))
    for edit in selected_edits:
        image = edit(image, rng, sources)
    return image, "+".join(edit.__name__ for edit in selected_edits)
