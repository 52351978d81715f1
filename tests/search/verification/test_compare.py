"""`eigenlens.compare` on single pairs."""

import io
from itertools import combinations
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from synthetic_images import encode_image, load_sample, make_scene

from eigenlens import compare
from eigenlens.errors import ImageError

FULL_REGION = [(0, 0), (1, 0), (1, 1), (0, 1)]
TEMPLATES = ["add_watermark", "add_meme_text", "add_news_banner", "embed_in_post", "add_frame"]
DOCUMENTS = ["draw_page", "draw_invoice", "draw_scan", "draw_chat", "draw_slide"]


@pytest.mark.slow
@given(st.integers(0, 999), st.integers(-179, 180), st.booleans())
def test_reports_any_rotation_and_mirroring(seed, degrees, mirrored):
    original = make_scene(seed)
    query = (ImageOps.mirror(original) if mirrored else original).rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    match = compare(encode_image(query), original)
    assert (match.verdict, match.mirrored) == ("copy", mirrored)
    assert abs((match.rotation - degrees + 180) % 360 - 180) < 1
    np.testing.assert_allclose(match.region, FULL_REGION, atol=0.02)


@pytest.mark.slow
@given(st.integers(0, 999), st.integers(0, 140), st.integers(0, 100))
def test_crop_regions_are_correct_in_both_argument_orders(seed, left, top):
    original = make_scene(seed)
    crop = original.crop((left, top, left + 180, top + 140))
    expected_region = (np.multiply(FULL_REGION, crop.size) + np.array([left, top])) / original.size
    forward, backward = compare(crop, original), compare(original, crop)
    np.testing.assert_allclose([forward.region, forward.query_region], [expected_region, FULL_REGION], atol=0.02)
    np.testing.assert_allclose([backward.region, backward.query_region], [FULL_REGION, expected_region], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["astronaut", "coffee"])
def test_common_photo_edits_are_copies(edits, name):
    original, others = load_sample(name), [make_scene(seed) for seed in range(3)]
    verdicts = {
        edits.LABELS[edit]: compare(edit(original, Random(1), others), original).verdict for edit in edits.EDITS
    }
    # These two edits are often classified as a second photograph.
    assert {verdicts.pop("rephotographed"), verdicts.pop("scribbled")} <= {"copy", "view"}
    assert verdicts == dict.fromkeys(verdicts, "copy")


@pytest.mark.parametrize("template", TEMPLATES)
def test_different_photos_in_same_template_are_similar(edits, template):
    for seed in range(4):
        first, second = (getattr(edits, template)(make_scene(2 * seed + n), Random(seed)) for n in (0, 1))
        assert compare(first, second).verdict == "similar"


@pytest.mark.slow
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_document_matches_downscaled_copy_but_not_different_text(edits, kind):
    document = getattr(edits, kind)
    stored = encode_image(document(3, 1))
    assert compare(encode_image(edits.scale_image(document(3, 1), 0.6, 0.6), quality=60), stored).verdict == "copy"
    assert compare(encode_image(document(3, 2)), stored).verdict == "similar"


def test_mirrored_alignment_does_not_override_better_rejected_alignment(edits):
    assert [compare(edits.draw_chat(seed, 1), edits.draw_chat(seed, 2)).verdict for seed in range(6)] == ["similar"] * 6


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["draw_scan", "draw_chat"])
def test_documents_sharing_only_layout_rarely_match(edits, kind):
    documents = [encode_image(getattr(edits, kind)(seed, seed), quality=80) for seed in range(6)]
    assert sum(compare(*pair).verdict != "similar" for pair in combinations(documents, 2)) <= 1


def test_filled_form_is_not_copy_of_blank_form(edits):
    filled = edits.draw_invoice(3, 1)
    blank = filled.copy()
    ImageDraw.Draw(blank).rectangle((600, 405, 775, 635), "white")
    assert compare(filled, blank).verdict == compare(blank, filled).verdict == "similar"


def test_textureless_images_are_similar(edits):
    ramp = Image.linear_gradient("L")
    pairs = [
        (Image.new("RGB", (300, 200), "navy"), Image.new("RGB", (150, 100), "navy")),
        (edits.draw_dark_frame(1, 1), edits.draw_dark_frame(1, 2)),
        (ramp, ramp.resize((200, 200))),
        (Image.new("L", (1, 1)), make_scene(1)),
        (make_scene(1), Image.new("L", (5000, 3))),
    ]
    assert [compare(*pair).verdict for pair in pairs] == ["similar"] * len(pairs)


def test_same_verdict_requires_identical_bytes(tmp_path):
    path = tmp_path / "a.png"
    make_scene(1).save(path)
    same = compare(io.BytesIO(path.read_bytes()), path)
    assert (same.verdict, same.score, same.id, same.path, same.region) == ("same", 1, None, str(path), None)
    equal_pixels = compare(path.read_bytes() + b"\0", path)
    assert (equal_pixels.verdict, equal_pixels.rotation, equal_pixels.mirrored) == ("copy", 0, False)
    assert compare(make_scene(2), path).score < 0.7 < equal_pixels.score < 1


def test_symmetric_image_is_not_reported_as_mirrored():
    image = make_scene(4)
    image.paste(ImageOps.mirror(image).crop((160, 0, 320, 240)), (160, 0))
    assert compare(encode_image(image), image).mirrored is False


def test_box_crops_query_and_region_is_relative_to_full_query():
    sheet = Image.new("RGB", (640, 240))
    sheet.paste(make_scene(1), (0, 0))
    sheet.paste(make_scene(2), (320, 0))
    match = compare(sheet, make_scene(2), box=(320, 0, 640, 240))
    np.testing.assert_allclose(match.query_region, [(0.5, 0), (1, 0), (1, 1), (0.5, 1)], atol=0.01)
    assert compare(sheet, make_scene(1), box=(320, 0, 640, 240)).verdict == "similar"


def test_non_image_input_raises_image_error():
    with pytest.raises(ImageError, match="not an image"):
        compare(b"words", b"words")


def test_transparent_image_matches_copy_flattened_on_black():
    images = [load_sample(name) for name in ("astronaut", "coffee")]
    for image in images:
        mask = Image.new("L", image.size)
        ImageDraw.Draw(mask).ellipse([image.width * 0.15, 30, image.width * 0.85, image.height - 30], 255)
        image.putalpha(mask)
    on_black = Image.alpha_composite(Image.new("RGBA", images[0].size, "black"), images[0])
    assert [compare(on_black, image).verdict for image in images] == ["copy", "similar"]
