"""Synthetic graphics: screens and pages, icons, logos and stickers.

A `design` seed determines an image. A `variant` seed changes part of its content, and None changes nothing.
"""

from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from .source_images import (
    FONTS,
    convert_to_image,
    create_numpy_rng,
    generate_phrase,
    load_font,
    sample_color,
    sample_smooth_field,
)

SYMBOLS = "ABCDEFGHJKLMNPQRSTUVWXYZabdeghkmnrstz0123456789+?!#%&$@=<"


def draw_screen(design, variant, sources, max_side=None):
    """Draw rows of text, chat bubbles, table lines, barcodes, charts and photos, within `max_side` pixels."""
    rng, max_side = Random(design), max_side or Random(design + 1).randint(520, 1000)
    aspect = rng.choice([0.46, 0.56, 0.71, 0.77, 1, 1.33, 1.78])
    width, height = round(max_side * min(aspect, 1)), round(max_side / max(aspect, 1))
    background, foreground = rng.choice(
        [("white", "black")] * 3 + [("#eee8dc", "#333"), ("#16181d", "#ddd"), ("#24477a", "white")]
    )
    image = Image.new("RGB", (width, height), background)
    draw, size, font_name = ImageDraw.Draw(image), (width * height) ** 0.5 * rng.uniform(0.017, 0.05), rng.choice(FONTS)
    kinds = rng.choice([["text"], ["bubble"], ["text", "row"], ["text", "text", "row", "code", "gap"], ["code", "gap"]])
    kinds = kinds + rng.sample(["gap", "chart", "menu", "title", "row"], 2) * (rng.random() < 0.6)
    top = height * rng.uniform(0.03, 0.12)
    draw.rectangle((0, 0, width, top * 0.8), rng.choice([background, sample_color(rng)]))
    if rng.random() < 0.25:
        photo = ImageOps.fit(sources.sample_photo(rng), (width, round(height * rng.uniform(0.2, 0.42))))
        image.paste(photo, (0, round(top)))
        top += photo.height + size
    rows, bottom, margin = [], height * rng.uniform(0.6, 0.97), width * rng.uniform(0.02, 0.12)
    while top < bottom or len(rows) < 2:
        kind = rng.choice(kinds) if rows else "title"
        row_height = {"code": min(width, height) * rng.uniform(0.25, 0.6), "chart": size * 7, "bubble": size * 3}
        row_height = row_height.get(kind, size * (2.6 if kind in ("title", "gap") else 1.6))
        rows.append((kind, top, row_height, rng.getrandbits(32)))
        top += row_height
    changed, change_mode = set(), None
    if variant is not None:
        variant_rng = Random(variant)
        legible = [row for row in rows if row[0] != "gap" and row[1] + row[2] * 0.8 < height]
        count = variant_rng.choice([1, 1, 2, 3, len(legible), len(legible)])
        changed = set(variant_rng.sample(legible, min(count, len(legible))))
        change_mode = variant_rng.choice(["all", "all", "all", "word", "word", "blank" if count > 1 else "word"])
    for row in rows:
        kind, y, row_height, seed = row
        change = (change_mode, Random(variant + seed)) if row in changed else (None, None)
        _draw_row(
            image,
            kind,
            (margin, y, width - margin, y + row_height),
            Random(seed),
            change,
            (foreground, font_name, size),
            sources,
        )
    return image


def _draw_row(image, kind, box, rng, change, style, sources):
    (left, top, right, bottom), (change_mode, variant_rng), (foreground, font_name, size) = box, change, style
    draw, content = ImageDraw.Draw(image), Random(rng.getrandbits(32))
    data = variant_rng or content
    if kind == "code":
        side, modules = round((bottom - top) * 0.9), rng.choice([21, 25, 29, 37])
        bits = create_numpy_rng(data).random((modules, modules) if rng.random() < 0.8 else (1, modules * 2)) < 0.5
        if len(bits) > 1:
            rings = np.abs(np.mgrid[-4:5, -4:5]).max(axis=0)
            finder = (rings == 2) | (rings == 4)
            bits[:8, :8], bits[:8, -8:], bits[-8:, :8] = finder[1:, 1:], finder[1:, :-1], finder[:-1, 1:]
        code = Image.fromarray(np.pad(bits, ((2 * (len(bits) > 1),), (2,)), constant_values=True)).resize((side, side))
        image.paste(code.convert("RGB"), (round(rng.uniform(left, right - side)), round(top)))
    elif kind == "chart":
        fill, step = sample_color(rng), (right - left) / rng.randint(5, 14)
        for x in np.arange(left, right - step / 2, step):
            draw.rectangle((x, data.uniform(top, bottom - size), x + step * 0.7, bottom - size / 2), fill, foreground)
    elif kind != "gap":
        words = generate_phrase(content, max(round((right - left) / size / 4.5 * rng.uniform(0.4, 1)), 1)).split()
        if kind == "row":
            words = [f"{content.uniform(1, 9999):.2f}"]
            draw.text((left, top), generate_phrase(rng, 2).title(), foreground, load_font(font_name, size))
            draw.line((left, bottom - size / 4, right, bottom - size / 4), "gray")
            left += (right - left) * 0.6
        elif kind == "bubble":
            fill, foreground = rng.choice(
                [("#fff", "black"), ("#d5f5c0", "black"), ("#2a7de1", "white"), ("#333", "white")]
            )
            left += rng.choice([0, (right - left) / 5])
            draw.rounded_rectangle((left, top, left + (box[2] - box[0]) * 0.8, bottom - size / 2), size / 2, fill)
            left, top = left + size / 2, top + size * 0.6
        elif kind == "menu":
            image.paste(foreground, (round(left), round(top)), sources.sample_symbol(rng, size))
            left += size * 2
        if change_mode == "word" and variant_rng.random() < 0.3 and size > 13:
            words[0] = variant_rng.choice("0123456789") + words[0][1:]
        elif change_mode and kind == "row":
            words = [f"{variant_rng.uniform(1, 9999):.2f}"]
        elif change_mode == "word":
            words[min(len(words) - 1, 1)] = generate_phrase(variant_rng, 1)
        elif change_mode:
            words = generate_phrase(variant_rng, len(words)).split()
        if change_mode != "blank":
            draw.text(
                (left, top),
                " ".join(words).capitalize(),
                foreground,
                load_font(font_name, size * (1.6 if kind == "title" else 1)),
            )


def simulate_scan(image, rng):
    """Return `image` with blur, uneven lighting and noise."""
    illumination = rng.uniform(0.7, 0.9) + 0.04 * sample_smooth_field(rng, image.size, 3)
    noise = create_numpy_rng(rng).standard_normal(illumination.shape, np.float32) * rng.uniform(1, 6) + 14
    return convert_to_image(
        np.asarray(image.filter(ImageFilter.BoxBlur(0.6))) * illumination[..., None] + noise[..., None]
    )


def draw_icon(design, variant, sources):
    """Draw a symbol, optionally on a plate and above a name as in a logo."""
    rng = Random(design)
    image = Image.new("RGB", (256, 256), rng.choice(["white", "white", "white", "black", sample_color(rng)]))
    draw, inset, background = ImageDraw.Draw(image), rng.randint(2, 30), image.getpixel((0, 0))
    if plate := rng.random() < 0.7:
        frame, radius, fill = (
            (inset, inset, 256 - inset, 256 - inset),
            rng.choice([10, 45, 128, 128]),
            sample_color(rng),
        )
        if rng.random() < 0.75:
            draw.rounded_rectangle(frame, radius, background := fill)
        else:
            draw.rounded_rectangle(frame, radius, None, fill, rng.randint(6, 24))
    foreground = next(
        foreground
        for foreground in iter(lambda: sample_color(rng), None)
        if abs(sum(foreground) - sum(background)) > 250
    )
    side, kind, has_name = rng.uniform(70, 170) if plate else rng.uniform(150, 230), rng.random(), rng.random() < 0.25
    font_name, content, middle = rng.choice(FONTS), Random(rng.getrandbits(32) + (variant or 0)), 128 - 24 * has_name
    if kind < 0.45:
        draw.text(
            (128, middle),
            "".join(content.sample(SYMBOLS, rng.choice([1, 1, 1, 2]))),
            foreground,
            load_font(font_name, side),
            "mm",
        )
    elif kind < 0.8:
        image.paste(foreground, (round(128 - side / 2), round(middle - side / 2)), sources.sample_symbol(content, side))
    else:
        draw.polygon(
            (create_numpy_rng(content).uniform(-0.5, 0.5, (7, 2)) * side + (128, middle)).ravel().tolist(), foreground
        )
    if has_name:
        draw.text(
            (128, 205),
            generate_phrase(rng.choice([Random(design), content]), 1).title(),
            foreground,
            load_font(font_name, 40),
            "mm",
        )
    return image.resize((rng.choice([24, 32, 32, 48, 64, 64, 96, 128, 256, 256, 400]),) * 2, Image.Resampling.LANCZOS)


def draw_sticker(rng, sources, side):
    """Draw flat shapes in a few colors on a transparent square of `side` pixels."""
    canvas = Image.new("RGBA", (128, 128))
    draw, fill = (
        ImageDraw.Draw(canvas),
        rng.choice([sample_color(rng), sample_color(rng), (255, rng.randint(170, 220), 60)]),
    )
    if rng.random() < 0.5:
        draw.rounded_rectangle((2, 2, 126, 126), rng.choice([15, 64, 64]), fill)
    else:
        canvas = Image.merge("RGBA", (*Image.new("RGB", canvas.size, fill).split(), sources.sample_symbol(rng, 128)))
    for _ in range(rng.randint(0, 4)):
        mark = sources.sample_symbol(rng, rng.uniform(20, 70))
        canvas.paste(
            (*sample_color(rng), 255), (rng.randint(10, 118 - mark.width), rng.randint(10, 118 - mark.width)), mark
        )
    return canvas.rotate(rng.choice([0, rng.uniform(-40, 40)])).resize((side, side))
