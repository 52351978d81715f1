"""Valid images that are easy to decode wrongly."""

import io

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from synthetic_images import encode_image, load_sample, make_scene

from eigenlens import ImageError
from eigenlens.media.codecs.registry import open_image
from eigenlens.media.image import decode_image

PIXELS = np.asarray(load_sample("coffee"))
UNIT_PIXELS = PIXELS / np.float32(255)


def compute_decoding_error(source, expected=PIXELS, **options):
    image = decode_image(source, **options).image.resize(expected.shape[1::-1])
    return np.abs(np.asarray(image, float) - expected).mean()


def test_heif_thumbnail_is_not_decoded_in_place_of_main_image():
    pillow_heif.register_heif_opener()
    data = bytearray(encode_image(load_sample("astronaut"), "HEIF", thumbnails=[320]))
    assert compute_decoding_error(bytes(data), np.asarray(load_sample("astronaut")), area=4096) < 8
    start = data.index(b"mdat") + 4
    data[start : start + 2000] = b"\xff" * 2000
    with pytest.raises(ImageError, match="damaged"):
        decode_image(bytes(data), area=4096)


def test_tiff_thumbnail_page_is_skipped():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(np.asarray(make_scene(0, (80, 60))), subfiletype=1)
        writer.write(PIXELS)
    assert (decode_image(file).width, compute_decoding_error(file)) == (PIXELS.shape[1], 0)


def test_big_endian_bigtiff_is_reported_as_unsupported():
    tifffile.imwrite(file := io.BytesIO(), PIXELS, bigtiff=True, byteorder=">")
    with pytest.raises(ImageError, match="not supported"):
        decode_image(file)


@pytest.mark.parametrize("method_name", ["add_text", "add_itxt"])
def test_png_with_long_compressed_text_is_decoded(method_name):
    getattr(info := PngImagePlugin.PngInfo(), method_name)("workflow", "words " * 400_000, zip=True)
    data = encode_image(Image.fromarray(PIXELS), "PNG", pnginfo=info)
    assert (compute_decoding_error(data), open_image(data).text["workflow"]) == (0, "words " * 400_000)


@pytest.mark.slow
def test_pq_heif_is_tone_mapped_to_srgb():
    pillow_heif.register_heif_opener()
    linear_rgb = np.where(UNIT_PIXELS < 0.04045, UNIT_PIXELS / 12.92, ((UNIT_PIXELS + 0.055) / 1.055) ** 2.4)
    bt2020_rgb = linear_rgb @ np.transpose(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    )
    power = (bt2020_rgb * 203 / 10_000) ** 0.1593017578125
    pq_values = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    pq_image = Image.fromarray((pq_values * 255).round().astype(np.uint8))
    data = encode_image(pq_image, "HEIF", quality=95, chroma=444, color_primaries=9, transfer_characteristics=16)
    assert compute_decoding_error(pq_image) > 25 and compute_decoding_error(data) < 6


def test_float_value_range_is_inferred():
    with_outlier = UNIT_PIXELS.copy()
    with_outlier[0, 0] = 1.6
    for array in (UNIT_PIXELS, with_outlier, 2 * UNIT_PIXELS - 1, 255 * UNIT_PIXELS):
        assert compute_decoding_error(array) < 0.01
    assert compute_decoding_error((PIXELS // 32).astype(float), PIXELS // 32) == 0
    assert (
        compute_decoding_error(UNIT_PIXELS / 8, PIXELS / 8) < 0.3
        and compute_decoding_error(np.zeros(PIXELS.shape), 0 * PIXELS) == 0
    )


def test_normalized_floats_and_embeddings_are_rejected():
    embeddings = np.random.default_rng(0).normal(0, 0.05, (20, 384))
    for array in ((UNIT_PIXELS - 0.45) / 0.225, embeddings, embeddings[:1], embeddings[0], 40 * embeddings):
        with pytest.raises(ImageError, match=r"embedding|shape"):
            decode_image(array)
