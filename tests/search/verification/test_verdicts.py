"""Lower bounds on the measured verdict rates, on images that the classifier was not trained on."""

from collections import Counter
from random import Random

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from synthetic_images import encode_image, load_sample, make_scene

from eigenlens import compare
from eigenlens.media.original import OriginalImage
from eigenlens.search.query import Query
from eigenlens.search.verification.comparison import SingleImageGallery
from eigenlens.search.verification.copy_search import GlobalCandidate, find_copies
from eigenlens.search.verification.geometry import compute_polygon_area


@pytest.fixture(scope="module")
def photos():
    return [ImageOps.contain(load_sample(name), (400, 400)) for name in ("astronaut", "chelsea", "coffee", "camera")]


def count_verdicts(pairs):
    return Counter(
        compare(encode_image(first, quality=88), encode_image(second, quality=88)).verdict for first, second in pairs
    )


def apply_shear(image, rng):
    shear = rng.choice([-1, 1]) * rng.uniform(0.2, 0.5)
    return image.transform(image.size, Image.Transform.AFFINE, (1, shear, -shear * image.height / 2, 0, 1, 0), 3)


def apply_perspective(image, rng):
    coefficients = 1, 0.05, 0, 0.05, 1, 0, rng.uniform(0.2, 0.4) / image.width, rng.uniform(-0.2, 0.2) / image.height
    return image.transform(image.size, Image.Transform.PERSPECTIVE, coefficients, 3)


def add_stripes(image, rng):
    image = image.copy()
    for y in range(-100, image.height, rng.randint(40, 70)):
        ImageDraw.Draw(image, "RGBA").line((0, y, image.width, y + 100), (250, 40, 200, 200), 12)
    return image


def crop_small_region(image, rng):
    left, top = rng.uniform(0.2, 0.4) * image.width, rng.uniform(0.2, 0.4) * image.height
    return image.crop((left, top, left + 0.38 * image.width, top + 0.38 * image.height))


def blend_scene(image, rng):
    return Image.blend(image, make_scene(rng.randrange(99), image.size), 0.35)


def change_contrast(image, rng):
    return ImageEnhance.Contrast(image).enhance(rng.uniform(0.6, 1.4))


def apply_three_edits(image, rng):
    for edit in rng.sample(
        [apply_shear, add_stripes, blend_scene, change_contrast, lambda image, _: image.reduce(2)], 3
    ):
        image = edit(image, rng)
    return image


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "min_count"),
    [
        (apply_shear, 11),
        (apply_perspective, 11),
        (add_stripes, 11),
        (crop_small_region, 10),
        (blend_scene, 11),
        (apply_three_edits, 9),
    ],
)
def test_hard_edits_are_copies(photos, edit, min_count):
    rng = Random(0)
    assert count_verdicts((edit(photo, rng), photo) for photo in photos * 3)["copy"] >= min_count


def simulate_exposure(image, seed, shift=0):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, shift + 1, 2).tolist()
    pixels = np.asarray(image.crop((x, y, x + image.width - shift, y + image.height - shift)), np.float32)
    return Image.fromarray((pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8))


def paste_subject(photo, subject, left):
    size, frame = (photo.width // 5, photo.height // 2), photo.copy()
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).ellipse((0, 0, *size), 255)
    frame.paste(ImageOps.fit(subject, size), (round(left * photo.width), photo.height // 3), mask)
    return frame


def test_different_subjects_on_same_backdrop_are_views(photos):
    pairs = [
        [simulate_exposure(paste_subject(photos[index], photos[index - variant], 0.4), variant) for variant in (1, 2)]
        for index in range(4)
    ]
    assert count_verdicts(pairs) == {"view": 4}


def test_burst_frames_are_views(photos):
    pairs = [
        [
            simulate_exposure(paste_subject(photos[index], photos[index - 1], variant / 5), variant, 6)
            for variant in (1, 2)
        ]
        for index in range(4)
    ]
    assert count_verdicts(pairs) == {"view": 4}


def test_subject_entering_fixed_frame_is_view(photos):
    def add_subject(photo):
        outline = ImageOps.contain(Image.fromarray(~skimage.data.horse()).convert("L"), (photo.width // 3,) * 2)
        texture, frame = ImageEnhance.Brightness(ImageOps.fit(photos[1], outline.size)).enhance(0.5), photo.copy()
        frame.paste(texture, (photo.width // 2, photo.height // 3), outline)
        return frame

    assert (
        count_verdicts((simulate_exposure(add_subject(photo), 1), simulate_exposure(photo, 2)) for photo in photos)[
            "view"
        ]
        >= 3
    )


def test_second_exposure_of_planar_scene_is_view():
    def simulate_exposures(wall):
        second = wall.transform((400, 320), Image.Transform.PERSPECTIVE, (1.05, 0.05, 110, 0.04, 1, 80, 2e-4, 0), 3)
        return simulate_exposure(ImageEnhance.Brightness(second).enhance(0.92), 1), simulate_exposure(
            wall.crop((60, 60, 460, 380)), 2
        )

    assert count_verdicts(simulate_exposures(make_scene(seed, (640, 480))) for seed in range(5, 9)) == {"view": 4}


def test_focus_stack_frames_are_views(photos):
    def simulate_focus(photo, orientation):
        depth = Image.linear_gradient("L").rotate(orientation).resize(photo.size)
        return simulate_exposure(Image.composite(photo.filter(ImageFilter.GaussianBlur(4)), photo, depth), orientation)

    assert count_verdicts((simulate_focus(photo, 0), simulate_focus(photo, 180)) for photo in photos) == {"view": 4}


def test_stereo_pair_is_view_with_regions_and_scores_below_copies():
    left, right, _ = skimage.data.stereo_motorcycle()
    for match in compare(left, right), compare(right, left):
        assert (match.verdict, match.mirrored) == ("view", False)
        assert 0.6 <= match.score < 0.7
        assert compute_polygon_area(list(match.region)) > 0.8 < compute_polygon_area(list(match.query_region))


@pytest.mark.parametrize(
    ("time", "fraction", "verdict"),
    [
        ("2020:05:01 12:00:01", "25", "view"),
        ("2020:05:01 12:00:00", "75", "view"),
        ("2020:06:01 12:00:00", "25", "view"),
        ("2020:05:01 12:00:00", "", "copy"),
        ("2020:05:01 09:30:00", "25", "copy"),
        ("some time in May", "", "copy"),
    ],
)
def test_capture_time_distinguishes_bracket_from_darkened_copy(photos, time, fraction, verdict):
    def encode_with_time(image, time, fraction):
        tags = Image.Exif()
        tags.get_ifd(0x8769).update({36867: time, 37521: fraction})
        return encode_image(image, quality=90, exif=tags)

    darker = ImageEnhance.Brightness(photos[0]).enhance(0.7)
    assert (
        compare(
            encode_with_time(darker, time, fraction), encode_with_time(photos[0], "2020:05:01 12:00:00", "25")
        ).verdict
        == verdict
    )


def draw_badge(symbol, side):
    icon = Image.new("RGB", (128, 128), "white")
    ImageDraw.Draw(icon).ellipse((6, 6, 122, 122), "darkgreen")
    ImageDraw.Draw(icon).text((64, 64), symbol, "white", ImageFont.load_default(76), "mm")
    return icon.resize((side, side), Image.Resampling.LANCZOS)


def draw_ticket(number):
    sheet = Image.new("RGB", (500, 1000), "white")
    sheet.paste(ImageOps.fit(load_sample("rocket"), (500, 330)), (0, 40))
    ImageDraw.Draw(sheet).text((40, 420), f"Launch day\nGate B\nSeat {number}", "black", ImageFont.load_default(30))
    sheet.paste(Image.fromarray(np.random.default_rng(number).random((25, 25)) < 0.5).resize((250, 250)), (125, 650))
    return sheet


@pytest.mark.parametrize("side", [32, 128])
def test_icons_of_same_set_are_similar(side):
    pairs = [
        (draw_badge(first, side), draw_badge(second, side))
        for first, second in ("EF", "CG", "PR", "B8", "69", "+x", "S5")
    ]
    assert count_verdicts(pairs) == {"similar": 7}


def test_rotated_arrow_icon_is_not_copy():
    arrow = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(arrow).polygon([20, 85, 110, 85, 110, 40, 180, 100, 110, 160, 110, 115, 20, 115], "black")
    assert count_verdicts((arrow.rotate(degrees), arrow) for degrees in (90, 180, 270)) == {"similar": 3}


def test_symmetric_icon_is_upright_copy_for_any_initial_transpose():
    query, gallery = Query.from_image(draw_badge("+", 100)), SingleImageGallery(OriginalImage(draw_badge("+", 128)))
    for orientation in Image.Transpose:
        (copy,) = find_copies(query, gallery, [GlobalCandidate(0, orientation)], limit=1).matches
        assert (copy.verdict, copy.rotation, copy.mirrored) == ("copy", 0, False)


def test_graphic_with_undecodable_original_is_not_verified():
    query, gallery = Query.from_image(draw_ticket(1)), SingleImageGallery(OriginalImage(draw_ticket(1)))
    assert find_copies(query, gallery, [GlobalCandidate(0, None)], limit=1).matches
    gallery.original = OriginalImage(b"damaged")
    assert not find_copies(query, gallery, [GlobalCandidate(0, None)], limit=1).matches


def test_tickets_with_different_codes_are_similar():
    assert count_verdicts((draw_ticket(number), draw_ticket(number + 1)) for number in range(11, 14)) == {"similar": 3}


@pytest.mark.slow
def test_chats_differing_in_one_message_are_similar():
    def draw_chat(seed, changed):
        page, layout = Image.new("RGB", (390, 800), "#d9d1c3"), Random(seed)
        draw = ImageDraw.Draw(page)
        draw.rectangle((0, 0, 390, 66), "#075e54")
        for number in range(9):
            words, is_outgoing, top = (
                Random(f"{seed} {number} {number == 4 and changed}"),
                layout.random() < 0.6,
                80 + 72 * number,
            )
            draw.rectangle(
                (10 + 80 * is_outgoing, top, 300 + 80 * is_outgoing, top + 58), "#1e7be8" if is_outgoing else "white"
            )
            text = "\n".join("".join(words.choices("etaoinshrdl  ", k=34)) for _ in range(2))
            draw.text((18 + 80 * is_outgoing, top + 8), text, "white" if is_outgoing else "black", font_size=17)
        return encode_image(page, quality=80)

    assert [compare(draw_chat(seed, False), draw_chat(seed, True)).verdict for seed in range(8)] == ["similar"] * 8


@pytest.mark.slow
def test_recompressed_or_downscaled_graphics_are_copies():
    images = [
        draw_badge("E", 64),
        draw_badge("8", 128),
        draw_badge("+", 128),
        draw_ticket(1),
        load_sample("page"),
        load_sample("logo"),
    ]
    pairs = [(ImageOps.scale(image, scale), image) for image in images for scale in (0.9, 0.5)]
    assert count_verdicts(pairs) == {"copy": 12}


@pytest.mark.parametrize("background", ["white", "#15181c"])
def test_region_of_crop_in_screenshot_matches_crop_bounds(photos, background):
    for photo in photos[:3]:
        box = np.array([0.15, 0.2, 0.85, 0.9])
        crop = photo.crop(tuple((box * (photo.size * 2)).round()))
        page = Image.new("RGB", (480, 800), background)
        page.paste(crop, (100, 300))
        on_page = np.array([100, 300, 100 + crop.width, 300 + crop.height]) / (page.size * 2)
        forward, backward = compare(encode_image(page), photo), compare(photo, encode_image(page))
        for region, edges in zip(
            (forward.region, forward.query_region, backward.query_region, backward.region),
            (box, on_page) * 2,
            strict=True,
        ):
            np.testing.assert_allclose([*region[0], *region[2]], edges, atol=0.04)
