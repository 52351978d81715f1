"""Images are decoded as a viewer displays them."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from synthetic_images import build_exif, encode_image, make_scene

from eigenlens import ImageError
from eigenlens.errors import ImageTooLargeError
from eigenlens.features.preview import make_preview, open_preview
from eigenlens.media.image import decode_image

pillow_heif.register_heif_opener()
SCENE = make_scene(0, (240, 160))
GRAY_SCENE = SCENE.convert("L")


def assert_decodes_to(source, expected, tolerance=6):
    decoded = decode_image(source)
    assert (decoded.width, decoded.height) == decoded.image.size == expected.size
    assert np.abs(np.asarray(decoded.image, int) - np.asarray(expected.convert("RGB"))).mean() < tolerance


@pytest.mark.parametrize(
    ("mode", "format_name", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [make_scene(1)]}),
        ("P", "GIF", {"save_all": True, "append_images": [make_scene(1, (240, 160))]}),
        ("LAB", "TIFF", {}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        *(("RGB", format_name, {}) for format_name in ("BMP", "PPM", "WEBP", "AVIF", "HEIF", "JPEG2000", "TGA", "QOI")),
    ],
)
def test_supported_formats_are_decoded(mode, format_name, options):
    assert_decodes_to(
        encode_image(SCENE.quantize() if mode == "P" else SCENE.convert(mode), format_name, **options), SCENE
    )


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(format_name, orientation):
    exif, tagged = Image.Exif(), SCENE.copy()
    exif[274] = tagged.getexif()[274] = orientation
    data, upright = encode_image(SCENE, format_name, exif=exif.tobytes()), ImageOps.exif_transpose(tagged)
    assert_decodes_to(data, upright)
    reduced = decode_image(data, area=900, box=(0, 0, upright.width, upright.height / 2))
    assert (reduced.width, reduced.height) == upright.size
    assert_decodes_to(
        reduced.image, upright.resize(reduced.image.size, 4, (0, 0, upright.width, upright.height / 2)), 12
    )


@pytest.mark.parametrize(
    ("scale", "dtype", "format_name"), [(257, "u2", "PNG"), (16, "u2", "TIFF"), (1 / 255, "f4", "TIFF")]
)
def test_high_bit_depth_is_scaled_to_8_bits(scale, dtype, format_name):
    assert_decodes_to(
        encode_image(Image.fromarray((np.asarray(GRAY_SCENE, "f8") * scale).astype(dtype)), format_name), GRAY_SCENE, 1
    )


def test_alpha_is_composited_on_white():
    black_image = Image.new("RGBA", GRAY_SCENE.size, "black")
    black_image.putalpha(ImageOps.invert(GRAY_SCENE))
    assert_decodes_to(encode_image(black_image, "PNG"), GRAY_SCENE, 1)
    assert_decodes_to(encode_image(Image.new("P", (4, 4)), "GIF", transparency=0), Image.new("L", (4, 4), 255), 1)


def test_icc_profile_is_applied_once_and_invalid_profile_is_ignored():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    data = encode_image(Image.merge("RGB", SCENE.split()[::-1]), "PNG", icc_profile=swapped)
    assert_decodes_to(data, SCENE, 2)
    assert_decodes_to(decode_image(data).image, SCENE, 2)
    assert_decodes_to(encode_image(SCENE, icc_profile=b"junk"), SCENE)


@given(st.binary(max_size=60), st.sampled_from(["JPEG", "PNG", "WEBP"]))
def test_damaged_exif_does_not_prevent_decoding(garbage, format_name):
    assert_decodes_to(encode_image(SCENE, format_name, exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0" + garbage), SCENE)


def test_jpeg_may_lack_end_marker_or_have_trailer_but_not_be_truncated():
    data = encode_image(SCENE)
    assert_decodes_to(data[:-2], SCENE)
    assert_decodes_to(data + b"\0\0\0\x18ftypmp42" + bytes(5000), SCENE)
    with pytest.raises(ImageError, match="truncated"):
        decode_image(data[: len(data) // 2])


@given(st.sampled_from(["JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP"]), st.integers(0, 300), st.binary(max_size=8))
def test_damaged_file_decodes_or_raises_image_error(format_name, offset, garbage):
    data = encode_image(SCENE.resize((24, 16)), format_name)
    try:
        assert decode_image(data[:offset] + garbage + data[offset + 4 :], area=4096).image.mode == "RGB"
    except ImageError as error:
        assert str(error)


@pytest.mark.parametrize("size", [(1, 1), (30_000, 2), (3, 5000), (12_000, 800)])
def test_extreme_aspect_ratio_gets_preview(size):
    preview = open_preview(
        make_preview(decode_image(encode_image(Image.new("RGB", size, "red")), area=256 * 256).image)
    )
    assert 15_000 < preview.width * preview.height < 18_000


def test_200_megapixel_jpeg_is_decoded_downscaled():
    decoded = decode_image(encode_image(GRAY_SCENE.resize((16320, 12240), Image.Resampling.NEAREST)), area=256 * 256)
    assert (decoded.width, decoded.height, decoded.image.width < 1000) == (16320, 12240, True)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [18_000, 100_000])
def test_pixel_limit_is_checked_on_header(side):
    data = encode_image(GRAY_SCENE, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(ImageTooLargeError, match="300 megapixels"):
        decode_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_byte_limit_is_checked_before_reading(tmp_path):
    with (tmp_path / "huge.tif").open("wb") as file:
        file.truncate(10**9 + 1)
    with pytest.raises(ImageTooLargeError, match="1 GB"):
        decode_image(tmp_path / "huge.tif")


def test_postscript_and_raw_without_sensor_data_are_rejected():
    for raw in (encode_image(SCENE, "TIFF", tiffinfo={50706: b"\1\4\0\0"}), b"FUJIFILMCCD-RAW 0201"):
        with pytest.raises(ImageError, match="RAW"):
            decode_image(raw)
    with pytest.raises(ImageError, match="not an image"):
        decode_image(encode_image(SCENE, "EPS"))


@pytest.mark.slow
def test_pillow_limit_and_warning_filters_of_host_program_are_unchanged(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "large.jpg")  # past Pillow's own limit
    program = """
import sys, warnings, numpy, faiss, sqlalchemy, flask
from PIL import Image
before = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
import eigenlens
for name in dir(eigenlens): getattr(eigenlens, name)
assert eigenlens.compare(sys.argv[1], sys.argv[1]).width == 16320
assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == before
"""
    process = subprocess.run([sys.executable, "-c", program, tmp_path / "large.jpg"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "subsampling"), [("L", 0), ("RGB", 0), ("RGB", 2), ("CMYK", 0)])
def test_downscaled_progressive_jpeg_matches_baseline_jpeg(mode, subsampling):
    image, options = (
        make_scene(1, (1603, 1201)).convert(mode),
        {"subsampling": subsampling, "exif": build_exif(Orientation=6)},
    )
    baseline, progressive = (
        encode_image(image, progressive=is_progressive, **options) for is_progressive in (False, True)
    )
    expected, actual = (decode_image(data + b"a trailer", area=7000) for data in (baseline, progressive))
    assert (actual.width, actual.image.size) == (1201, expected.image.size)
    assert np.abs(np.asarray(actual.image.convert("L"), int) - expected.image.convert("L")).mean() <= 0.1 * subsampling
    assert np.abs(np.asarray(actual.image.reduce(2), int) - expected.image.reduce(2)).mean() <= 1.5 * subsampling
    with pytest.raises(ImageError):
        decode_image(progressive[:400], area=7000)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_spng_and_pillow_decode_png_identically(mode, monkeypatch):
    data = encode_image(make_scene(1, (700, 500)).convert(mode), "PNG", exif=build_exif(Orientation=6))
    actual = decode_image(data)
    with pytest.raises(ImageError):
        decode_image(data[:5000] + data[-12:])
    monkeypatch.setattr("eigenlens.media.codecs.png._MIN_SPNG_PIXELS", 10**9)
    assert (actual, actual.width) == (decode_image(data), 500)
