"""Generators of labeled pairs. Each takes a random generator and the `SourceImages`, and returns a `LabeledPair`."""

from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image, ImageChops, ImageEnhance, ImageFilter, ImageOps

from . import graphics, random_edits
from .exposures import simulate_exposure_pair
from .random_edits import ALL_EDITS, MILD_EDITS, OVERLAYS, apply_random_edits
from .source_images import convert_to_image, create_numpy_rng, crop_random_window, encode_image, sample_smooth_field


@dataclass(frozen=True)
class LabeledPair:
    """Two encoded images, their `verdict`, whether they are graphics (None if unknown), and a `note` on the edits."""

    query: bytes
    stored: bytes
    verdict: str
    is_graphic: bool | None
    note: str


def _encode_pair(first, second, rng, verdict, is_graphic, note):
    lossless = 0.5 if is_graphic else 0.12
    files = [encode_image(image, None if rng.random() < lossless else rng.randint(65, 97)) for image in (first, second)]
    return LabeledPair(*files[:: rng.choice([1, 1, -1])], verdict, is_graphic, note)


def _edit_with_probability(image, rng, sources, probability, edits=MILD_EDITS):
    return apply_random_edits(image, rng, sources, edits, rng.randint(1, 2))[0] if rng.random() < probability else image


def generate_edited_photo(rng, sources):
    photo = sources.sample_photo(rng)
    edited, note = apply_random_edits(photo, rng, sources, ALL_EDITS, rng.choice([0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4]))
    if rng.random() < 0.07:
        photo, second_note = apply_random_edits(
            photo,
            rng,
            sources,
            [*MILD_EDITS, random_edits.crop_image, random_edits.overlay_text, random_edits.overlay_banner],
            1,
        )
        note += f" / {second_note}"
    return _encode_pair(edited, photo, rng, "copy", False, note)


def generate_tone_change(rng, sources):
    """A photo and a copy with only its tones changed, often to the point of clipping."""
    photo = sources.sample_photo(rng)
    edited, note = apply_random_edits(
        photo, rng, sources, [random_edits.jitter_color] * 3 + [random_edits.apply_tone_curves], rng.randint(1, 2)
    )
    return _encode_pair(edited, photo, rng, "copy", False, note)


def generate_blank_frames(rng, sources):
    """Frames with only noise and a date stamp: the same frame saved twice, or two different frames."""
    seed, size, noise_sigma = rng.getrandbits(32), (rng.randint(300, 640), rng.randint(300, 480)), rng.uniform(1, 7)
    background = (
        rng.choice([8, 20, rng.uniform(0, 240)]) + rng.uniform(0, 6) * sample_smooth_field(rng, size, 2)[..., None]
    )
    frames = (
        convert_to_image(background + noise_sigma * create_numpy_rng(rng).standard_normal((*size[::-1], 3)))
        for _ in range(2)
    )
    first, second = (random_edits.overlay_stamp(frame, Random(seed), sources) for frame in frames)
    return (
        _encode_pair(first, first, rng, "copy", None, "")
        if rng.random() < 0.25
        else _encode_pair(first, second, rng, "similar", None, "")
    )


def generate_crop(rng, sources):
    """A photo and a crop of it, alone or composited with other content."""
    photo = sources.sample_photo(rng)
    compositor = rng.choice(
        [
            None,
            None,
            random_edits.place_in_grid,
            random_edits.paste_on_photo,
            random_edits.paste_on_page,
            random_edits.pad_image,
        ]
    )
    cropped = crop_random_window(photo, rng, rng.uniform(0.3, 1) if compositor else rng.uniform(0.04, 0.25))
    cropped = _edit_with_probability(
        compositor(cropped, rng, sources) if compositor else cropped, rng, sources, 0.4, ALL_EDITS
    )
    return _encode_pair(cropped, photo, rng, "copy", False, compositor.__name__ if compositor else "")


def generate_sticker_pair(rng, sources):
    """A sticker on white, and a photo with that sticker on it."""
    photo, sticker = sources.sample_photo(rng), graphics.draw_sticker(rng, sources, 160)
    small = sticker.resize((round((photo.width * photo.height * rng.uniform(0.04, 0.2)) ** 0.5),) * 2)
    photo.paste(small, [round(rng.random() * (side - small.width)) for side in photo.size], small)
    isolated = Image.alpha_composite(Image.new("RGBA", sticker.size, "white"), sticker).convert("RGB")
    return _encode_pair(isolated, photo, rng, "copy", None, "")


def generate_second_exposure(rng, sources):
    first, second, note = simulate_exposure_pair(sources.sample_scene(rng), rng, sources)
    first, second = rng.sample([first, second], 2)
    return _encode_pair(_edit_with_probability(first, rng, sources, 0.2), second, rng, "view", False, note)


def generate_fixed_camera_pair(rng, sources):
    """Two frames of one room, a frame and its edit, or a scene with a real subject pasted into one or both frames."""
    if rng.random() < 0.25:
        seed, fraction = rng.getrandbits(32), rng.choice([1, rng.uniform(0.4, 1)])
        first, *others = (
            crop_random_window(Image.open(path), Random(seed), fraction)
            for path in rng.sample(sources.room, rng.choice([2, 8]))
        )
        second = min(others, key=lambda frame: _compute_max_difference(first, frame, 3))
        if _compute_max_difference(first, second, 3) < 8 or rng.random() < 0.25:
            return _encode_pair(
                apply_random_edits(first, rng, sources, ALL_EDITS, rng.randint(0, 1))[0],
                first,
                rng,
                "copy",
                False,
                "room",
            )
        return _encode_pair(_edit_with_probability(first, rng, sources, 0.1), second, rng, "view", False, "room")
    scene = ImageOps.scale(sources.sample_scene(rng), rng.uniform(0.75, 1))
    frames, position = [scene.copy(), scene], (rng.random(), rng.random())
    for frame in frames[: rng.choice([1, 1, 2])]:
        image, mask = sources.sample_cutout(rng)
        image = ImageOps.contain(image, (round(scene.width * 0.45), round(scene.height * rng.uniform(0.3, 0.8))))
        image = ImageEnhance.Color(ImageEnhance.Brightness(image).enhance(rng.uniform(0.5, 1.1))).enhance(
            rng.uniform(0.5, 1)
        )
        offset = [round(fraction * (a - b)) for fraction, a, b in zip(position, scene.size, image.size, strict=True)]
        frame.paste(image, offset, mask.resize(image.size).filter(ImageFilter.GaussianBlur(0.6)))
    noise_sigma, drift = rng.uniform(0.3, 2), rng.choice([0, 0.005, 0.02])
    lights = (1 + drift * sample_smooth_field(rng, scene.size, 3)[..., None] for _ in frames)
    first, second = (
        convert_to_image(frame * light + noise_sigma * create_numpy_rng(rng).standard_normal(light.shape))
        for frame, light in zip(map(np.asarray, frames), lights, strict=True)
    )
    return _encode_pair(*rng.sample([first, second], 2), rng, "view", False, "subject")


def generate_real_views(rng, sources):
    """Two real photos of one subject, or one and its edit, so that the subject does not predict the verdict."""
    (kind,) = rng.choices(["video", "bottles", "people", "signs", "objects", "roads"], [4, 2, 2, 2, 4, 3])
    if kind == "video":
        frame_index = rng.randrange(len(sources.frames))
        shots = sources.frames[frame_index], sources.frames[frame_index - rng.choice([1, 2, 4, rng.randrange(1, 99)])]
    else:
        signs, offset, road = rng.choice(sources.signs), 4 * rng.randrange(50), rng.randrange(len(sources.roads) - 1)
        track = rng.choice(signs).name[:5]
        paths = {
            "bottles": sources.bottles,
            "people": rng.choice(sources.people),
            "signs": [path for path in signs if path.name.startswith(track)],
            "objects": sources.objects[offset : offset + 4],
            "roads": sources.roads[road : road + 2],
        }[kind]
        shots = [Image.open(path).convert("RGB") for path in rng.sample(paths, 2)]
    if kind in ("video", "bottles"):
        seed, fraction = rng.getrandbits(32), rng.uniform(0.3, 1)
        shots = [crop_random_window(shot, Random(seed), fraction) for shot in shots]
    first, second = shots
    is_still = first.size == second.size and _compute_max_difference(first, second, 3) < 16
    if is_still or rng.random() < 0.3:
        edited, note = apply_random_edits(
            first, rng, sources, MILD_EDITS[:-1] if kind == "signs" else ALL_EDITS, rng.randint(1, 2)
        )
        return _encode_pair(edited, first, rng, "copy", False, f"{kind} {note}")
    verdict = "not copy" if kind == "roads" else "view"  # consecutive road photos often show one location
    return _encode_pair(
        _edit_with_probability(first, rng, sources, 0.25 * (kind != "signs")), second, rng, verdict, False, kind
    )


def _compute_max_difference(first, second, radius):
    return max(
        maximum for _, maximum in ImageChops.difference(first, second).filter(ImageFilter.BoxBlur(radius)).getextrema()
    )


def generate_shared_template(rng, sources):
    """Two photos under the same captions, stickers or frame."""
    seed, first_photo = rng.getrandbits(32), sources.sample_photo(rng)
    edits = [*OVERLAYS[:-1], *[random_edits.paste_on_page] * 3, random_edits.pad_image, random_edits.round_corners]
    photos = first_photo, ImageOps.fit(sources.sample_photo(rng), first_photo.size)
    (first, note), (second, _) = (
        apply_random_edits(photo, Random(seed), sources, edits, 1 + seed % 3) for photo in photos
    )
    return _encode_pair(_edit_with_probability(first, rng, sources, 0.3), second, rng, "similar", None, note)


def generate_shared_frame(rng, sources):
    """Two photos in one pictorial frame, or one of them in it and alone."""
    frame = ImageOps.contain(
        crop_random_window(sources.sample_scene(rng), rng, rng.uniform(0.1, 1)), (rng.randint(300, 500),) * 2
    )
    size = [round(side * rng.uniform(0.66, 0.92)) for side in frame.size]
    position = [round((a - b) * rng.uniform(0.2, 0.8)) for a, b in zip(frame.size, size, strict=True)]
    photos, framed = [ImageOps.fit(sources.sample_photo(rng), size) for _ in range(2)], [frame.copy(), frame.copy()]
    for photo, canvas in zip(photos, framed, strict=True):
        canvas.paste(photo, position)
    second, verdict = (photos[0], "copy") if rng.random() < 0.1 else (framed[1], "similar")
    return _encode_pair(_edit_with_probability(framed[0], rng, sources, 0.2), second, rng, verdict, False, "")


def _downscale_randomly(image, rng, min_scale):
    return ImageOps.scale(image, rng.uniform(min_scale, 1), rng.choice([1, 2, 3, 4]))


def generate_screen_pair(rng, sources):
    """A screen or page, and either its copy or a variant with different content."""
    design, variant = rng.getrandbits(32), rng.choice([None, rng.getrandbits(32)])
    first = graphics.draw_screen(design, None, sources)
    second = first if variant is None else graphics.draw_screen(design, variant, sources)
    verdict = "copy" if first.tobytes() == second.tobytes() else "similar"
    if rng.random() < 0.15:
        first = graphics.simulate_scan(first, rng)
        second = first if verdict == "copy" else graphics.simulate_scan(second, rng)
    if rng.random() < 0.5:
        second = _downscale_randomly(second, rng, 0.25 if verdict == "copy" else 0.55)
    edits = [
        random_edits.recompress_jpeg,
        random_edits.apply_tone_curves,
        random_edits.sharpen_image,
        random_edits.pad_image,
    ]
    if verdict == "copy":
        edits += [
            random_edits.crop_image,
            random_edits.crop_image,
            random_edits.rotate_image,
            random_edits.transpose_image,
        ]
        edits += [random_edits.overlay_stickers, random_edits.recolor_image]
    return _encode_pair(_edit_with_probability(second, rng, sources, 0.3, edits), first, rng, verdict, True, "")


def generate_icon_pair(rng, sources):
    """An icon or logo, and its copy, another icon of its set, or the same icon rotated or recolored."""
    design, case = rng.getrandbits(32), rng.choice(["copy"] * 5 + ["other"] * 5 + ["turned", "colour"])
    if case in ("copy", "turned") and rng.random() < 0.35:
        shape = sources.sample_symbol(rng, rng.choice([32, 64, 64, 128, 256]))
        first = ImageOps.invert(shape).convert("RGB")
    else:
        first = graphics.draw_icon(design, None, sources)
    second = first
    if case == "other":
        variants = [graphics.draw_icon(design, rng.getrandbits(32), sources) for _ in range(rng.choice([1, 4, 12]))]
        second = min(variants, key=lambda icon: np.mean(ImageChops.difference(icon, first)) or np.inf)
    elif case == "turned":
        second = first.transpose(rng.choice(list(Image.Transpose)))
    elif case == "colour":
        second = Image.merge("RGB", (first.split() * 2)[1:4])
    verdict = "copy" if _compute_max_difference(first, second, 0) < 40 else "similar"
    if rng.random() < (0.7 if verdict == "copy" else 0.3):
        second = _downscale_randomly(second, rng, min(max(0.2, 24 / second.width), 1))
    edits = [random_edits.recompress_jpeg, random_edits.pad_image, random_edits.apply_tone_curves] + [
        random_edits.paste_on_photo
    ] * (case == "copy")
    return _encode_pair(_edit_with_probability(second, rng, sources, 0.2, edits), first, rng, verdict, True, case)


# Each generator and its number of pairs. The key is part of every pair's seed.
GENERATORS = {
    "edited_photo": (generate_edited_photo, 9900),
    "retoned": (generate_tone_change, 900),
    "blank_shots": (generate_blank_frames, 300),
    "excerpt": (generate_crop, 1500),
    "stamped": (generate_sticker_pair, 600),
    "second_shot": (generate_second_exposure, 3900),
    "fixed_camera": (generate_fixed_camera_pair, 1500),
    "real_shots": (generate_real_views, 2700),
    "shared_template": (generate_shared_template, 2400),
    "shared_frame": (generate_shared_frame, 600),
    "screens": (generate_screen_pair, 2400),
    "icons": (generate_icon_pair, 4200),
}
