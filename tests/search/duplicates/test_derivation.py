"""Tests of `infer_derivation`, which decides whether one file is redundant given another."""

import random
import struct

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageEnhance, ImageFilter, ImageOps, PngImagePlugin
from synthetic_images import (
    SAMPLE_NAMES,
    add_sensor_noise,
    build_exif,
    decode_to_rgb,
    encode_image,
    load_sample,
    make_scene,
)

from eigenlens.search.duplicates.derivation import infer_derivation
from eigenlens.search.duplicates.original import DecodedFile

pillow_heif.register_heif_opener()
PHOTO = load_sample("chelsea")
SOURCE = encode_image(PHOTO, quality=88)
DECODED = decode_to_rgb(SOURCE)
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><d xmlns:dc="http://purl.org/dc/elements/1.1/" {}/></x:xmpmeta>'


def find_redundant(kept, other):
    """Return (is_other_redundant, is_kept_redundant), and assert that swapping the arguments swaps the flags."""
    flags = infer_derivation(DecodedFile(kept), DecodedFile(other))[:2]
    assert infer_derivation(DecodedFile(other), DecodedFile(kept))[:2] == flags[::-1]
    return flags


def draw_text(image, text="7"):
    image = image.copy()
    ImageDraw.Draw(image).text((200, 100), text, fill="white", font_size=20)
    return image


def scale_image(image, factor):
    return ImageOps.scale(image, factor, Image.Resampling.LANCZOS)


def build_png_info(**texts):
    info = PngImagePlugin.PngInfo()
    for key, text in texts.items():
        info.add_text(key, text)
    return info


DERIVED = {
    "low quality": encode_image(DECODED, quality=40),
    "higher quality": encode_image(DECODED, quality=98),
    "double compression": encode_image(decode_to_rgb(encode_image(DECODED, quality=50)), quality=85),
    "point sampled": encode_image(DECODED.resize((200, 133), Image.Resampling.NEAREST), "PNG"),
    "png": encode_image(DECODED, "PNG", pnginfo=build_png_info(Software="a converter")),
    "webp": encode_image(DECODED, "WEBP", quality=60),
    "high quality webp": encode_image(DECODED, "WEBP", quality=95),
    "heic": encode_image(DECODED, "HEIF", quality=50),
    "thumbnail": encode_image(DECODED.reduce(3), quality=60, comment="CREATOR: gd-jpeg v1.0"),
    "sharpened export": encode_image(scale_image(DECODED, 0.6).filter(ImageFilter.UnsharpMask(1, 100, 0)), quality=88),
    "exif orientation": encode_image(
        DECODED.transpose(Image.Transpose.ROTATE_90), exif=build_exif(None, Orientation=6)
    ),
}
EDITED = {
    "digit": encode_image(draw_text(DECODED), quality=95),
    "digit, shrunk": encode_image(scale_image(draw_text(DECODED), 0.6), quality=85),
    "digit, as webp": encode_image(draw_text(DECODED), "WEBP", quality=70),
    "brighter": encode_image(ImageEnhance.Brightness(DECODED).enhance(1.04)),
    "more colour, shrunk": encode_image(ImageEnhance.Color(DECODED).enhance(1.3).reduce(2)),
    "grey": encode_image(DECODED.convert("L"), quality=95),
    "blurred": encode_image(DECODED.filter(ImageFilter.GaussianBlur(1))),
    "trimmed": encode_image(DECODED.crop((3, 2, 451, 300))),
    "enlarged": encode_image(scale_image(DECODED, 1.5), quality=95),
    "enlarged png": encode_image(DECODED.resize((902, 600), Image.Resampling.BICUBIC), "PNG"),
}


@pytest.mark.parametrize("name", DERIVED)
def test_derived_file_is_redundant_and_source_is_kept(name):
    assert find_redundant(SOURCE, DERIVED[name]) == (True, False)


@pytest.mark.parametrize("name", EDITED)
def test_edited_file_and_source_are_both_kept(name):
    assert find_redundant(SOURCE, EDITED[name]) == (False, False)


@pytest.mark.parametrize("image_format", ["PNG", "HEIF", "WEBP"])
@pytest.mark.parametrize("quality", [70, 100])
def test_jpeg_converted_from_another_format_is_redundant(image_format, quality):
    source = encode_image(PHOTO, image_format)
    assert find_redundant(source, encode_image(decode_to_rgb(source), quality=quality)) == (True, False)


@given(st.integers(0, 99), st.integers(50, 96), st.integers(50, 96))
def test_source_is_kept_over_recompressed_jpeg(seed, first, second):
    source = encode_image(add_sensor_noise(make_scene(seed, (96, 80)), seed), quality=first)
    forward, reverse = find_redundant(source, encode_image(decode_to_rgb(source), quality=second))
    assert forward and (not reverse or abs(first - second) < 8)


@pytest.mark.slow
@given(st.integers(0, 99), st.integers(80, 96), st.sampled_from(["JPEG", "PNG", "WEBP"]))
def test_two_exposures_of_a_still_scene_are_both_kept(seed, quality, image_format):
    exposures = (
        encode_image(add_sensor_noise(make_scene(seed, (96, 80)), n, 3), image_format, quality=quality)
        for n in range(2)
    )
    assert find_redundant(*exposures) == (False, False)


@given(st.integers(0, 95), st.integers(0, 79), st.sampled_from([1, 8, 128]))
def test_lossless_files_that_differ_in_one_pixel_are_both_kept(x, y, bit_mask):
    changed = (image := make_scene(1, (96, 80))).copy()
    changed.putpixel((x, y), tuple(value ^ bit_mask for value in image.getpixel((x, y))))
    assert find_redundant(encode_image(image, "PNG"), encode_image(changed, "BMP")) == (False, False)


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP"])
@pytest.mark.parametrize("bit_mask", [1, 64])
def test_lossy_file_and_its_retouched_decoding_are_both_kept(image_format, bit_mask):
    source = encode_image(make_scene(1, (96, 80)), image_format)
    retouched = decode_to_rgb(source)
    retouched.putpixel((40, 30), tuple(value ^ bit_mask for value in retouched.getpixel((40, 30))))
    assert find_redundant(source, encode_image(retouched, "PNG")) == (False, False)


def test_one_pixel_difference_in_a_later_frame_is_detected():
    first_frame, second_frame = make_scene(1, (96, 80)), make_scene(2, (96, 80))
    retouched = second_frame.copy()
    retouched.putpixel((40, 30), tuple(value ^ 1 for value in retouched.getpixel((40, 30))))
    files = (
        encode_image(first_frame, "TIFF", save_all=True, append_images=[frame]) for frame in (second_frame, retouched)
    )
    assert find_redundant(*files) == (False, False)


POSTPROCESSORS = {
    "re-saved": lambda image: decode_to_rgb(encode_image(image, quality=60)),
    "denoised": lambda image: image.filter(ImageFilter.MedianFilter(3)),
    "sharpened": lambda image: image.filter(ImageFilter.UnsharpMask(2, 120, 3)),
    "grain": lambda image: add_sensor_noise(image, 0, 6),
}


@pytest.mark.parametrize("name", POSTPROCESSORS)
@pytest.mark.parametrize("seed", range(4))
def test_original_is_kept_beside_processed_enlargement(name, seed):
    rng = random.Random(f"{name} {seed}")
    photo = ImageOps.contain(load_sample(SAMPLE_NAMES[seed]), (160, 160), Image.Resampling.LANCZOS)
    original = encode_image(photo, rng.choice(["JPEG", "JPEG", "PNG", "WEBP"]), quality=rng.randint(70, 95))
    enlarged = ImageOps.scale(decode_to_rgb(original), rng.uniform(1.25, 3), rng.choice(list(Image.Resampling)))
    enlargement = encode_image(POSTPROCESSORS[name](enlarged), quality=rng.randint(75, 95))
    assert find_redundant(enlargement, original) == (False, False)


def test_capture_time_does_not_make_an_enlargement_the_source():
    assert find_redundant(encode_image(scale_image(DECODED, 1.5), quality=95, exif=build_exif()), SOURCE) == (
        False,
        False,
    )


@pytest.mark.parametrize("seed", range(8))
def test_downscaled_copy_is_redundant_unless_larger_file_has_faint_watermark(seed):
    rng = random.Random(seed)
    photo = PHOTO.crop((100, 50, 340, 230))
    clean = encode_image(
        scale_image(photo, rng.uniform(0.4, 0.8)), rng.choice(["JPEG", "PNG"]), quality=rng.randint(75, 92)
    )
    mask = Image.new("L", photo.size)
    ImageDraw.Draw(mask).text((20, rng.randint(10, 130)), "SAMPLE", rng.randint(13, 25), font_size=40)
    watermarked = Image.composite(Image.new("RGB", photo.size, rng.choice(["white", "black"])), photo, mask)
    assert find_redundant(encode_image(photo, "PNG"), clean) == (True, False)
    assert find_redundant(encode_image(watermarked, quality=92), clean) == (False, False)


@pytest.mark.slow
@pytest.mark.parametrize(("image_format", "side"), [("WEBP", 80), ("WEBP", 180), ("JPEG", 64), ("JPEG", 96)])
def test_thumbnail_that_could_hide_a_watermark_is_redundant_only_if_reproduced(image_format, side):
    clean = encode_image(ImageOps.contain(DECODED, (side, side), Image.Resampling.LANCZOS), image_format, quality=75)
    mask = Image.new("L", PHOTO.size)
    ImageDraw.Draw(mask).text((150, 200), "(c) Studio", 13, font_size=22)
    watermarked = Image.composite(Image.new("RGB", PHOTO.size, "white"), DECODED, mask)
    assert find_redundant(SOURCE, clean) == (True, False)
    assert find_redundant(encode_image(watermarked, "PNG"), clean) == (False, False)


@pytest.mark.parametrize("seed", range(3, 7))
def test_smaller_export_of_the_same_master_is_redundant(seed):
    master = make_scene(seed)
    assert find_redundant(encode_image(master, quality=90), encode_image(master.reduce(2), quality=90)) == (True, False)


def test_clean_jpeg_is_kept_beside_watermarked_file_of_equal_size():
    mask = Image.new("L", PHOTO.size)
    ImageDraw.Draw(mask).text((20, 130), "SAMPLE", 10, font_size=40)
    watermarked = Image.composite(Image.new("RGB", PHOTO.size, "white"), PHOTO, mask)
    assert find_redundant(encode_image(watermarked, "PNG"), encode_image(PHOTO, quality=60)) == (False, False)


METADATA_OPTIONS = {
    "date": {"exif": build_exif()},
    "gps": {"exif": build_exif(None, 10.0)},
    "caption": {"exif": build_exif(None, ImageDescription="a cat")},
    "keyword": {"xmp": XMP.format('dc:subject="cat"').encode()},
    "comment": {"comment": "the last summer"},
    "depth": {"extra": b"\xff\xe7" + struct.pack(">H", 102) + bytes(range(1, 101))},
    "profile": {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()},
}


@pytest.mark.parametrize("name", METADATA_OPTIONS)
def test_file_with_additional_metadata_is_kept(name):
    assert find_redundant(encode_image(PHOTO, quality=88, **METADATA_OPTIONS[name]), SOURCE) == (True, False)
    assert find_redundant(SOURCE, encode_image(DECODED.reduce(2), **METADATA_OPTIONS[name])) == (False, False)


def test_caption_is_compared_across_metadata_formats():
    source = encode_image(PHOTO, quality=88, exif=build_exif(None, ImageDescription="a cat"))
    for caption, is_spare in (("a cat", True), ("Chelsea", False)):
        assert (
            find_redundant(source, encode_image(DECODED.reduce(2), xmp=XMP.format(f'dc:title="{caption}"').encode()))[0]
            == is_spare
        )
        assert (
            find_redundant(source, encode_image(DECODED, "PNG", pnginfo=build_png_info(Title=caption)))[0] == is_spare
        )


def test_file_with_video_gain_map_or_higher_bit_depth_is_kept():
    video = b"\0\0\0\x10ftypmp42" + np.random.default_rng(0).bytes(500)
    assert find_redundant(SOURCE + video, SOURCE) == (True, False)
    assert find_redundant(SOURCE + video, SOURCE + video[:-1]) == (False, False)
    assert find_redundant(
        encode_image(PHOTO, "MPO", save_all=True, append_images=[PHOTO.reduce(4)], quality=88), SOURCE
    ) == (
        True,
        False,
    )
    heic = encode_image(PHOTO, "HEIF")
    assert find_redundant(heic + struct.pack(">I4s", 8 + len(video), b"mpvd") + video, heic) == (True, False)
    sixteen_bit = Image.fromarray(np.asarray(PHOTO.convert("L"), np.uint16) * 257)
    assert find_redundant(encode_image(sixteen_bit, "PNG"), encode_image(PHOTO.convert("L"), "PNG")) == (True, False)


def test_transparency_is_compared_and_never_lost():
    transparent, other = PHOTO.convert("RGBA"), PHOTO.convert("RGBA")
    transparent.paste((255, 255, 255, 0), (0, 0, 150, 300))
    other.paste((255, 255, 255, 255), (0, 0, 150, 300))
    assert find_redundant(encode_image(transparent, "PNG"), encode_image(other, "PNG")) == (True, False)
    other.paste((255, 255, 255, 0), (0, 0, 75, 300))
    assert find_redundant(encode_image(transparent, "PNG"), encode_image(other, "PNG")) == (False, False)


@pytest.mark.parametrize("image_format", ["TIFF", "PNG", "WEBP", "GIF"])
def test_every_frame_is_compared(image_format):
    frames = [make_scene(seed, (96, 80)).quantize(64).convert("RGB") for seed in range(4)]

    def encode_animation(*frame_indices, **options):
        return encode_image(
            frames[0],
            image_format,
            save_all=True,
            append_images=[frames[n] for n in frame_indices],
            lossless=True,
            **options,
        )

    assert (
        find_redundant(encode_animation(1, 2), encode_animation(1, 3))
        == find_redundant(encode_animation(1, 2), encode_animation(1))
        == (False, False)
    )
    assert find_redundant(encode_animation(1, 2), encode_animation(1, 2) + b"\0") == (True, True)


def test_complete_file_is_kept_over_truncated_file():
    assert find_redundant(SOURCE, encode_image(PHOTO, quality=88))[0]
    complete = encode_image(PHOTO, "PNG")
    assert find_redundant(complete, complete[:-12]) == (True, False)
