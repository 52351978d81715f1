"""Exact copies: equal bytes, or identical pixels and no segment or extended attribute that the kept file lacks."""

import os
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from synthetic_images import build_exif, decode_to_rgb, encode_image, make_scene

from eigenlens.search.duplicates.exact_copy import find_attribute_loss, is_exact_content, is_exact_copy

pillow_heif.register_heif_opener()
IMAGE = make_scene(1, (96, 80))
JPEG, PNG = encode_image(IMAGE), encode_image(IMAGE, "PNG")
requires_extended_attributes = pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs os.setxattr")


def insert_png_chunk(data, chunk_type, content):
    chunk = chunk_type + content
    return data[:-12] + len(content).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + data[-12:]


def insert_jpeg_segment(data, marker, content):
    return data[:2] + struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content + data[2:]


def append_webp_chunk(data, content):
    body = data[8:] + b"NOTE" + len(content).to_bytes(4, "little") + content + bytes(len(content) % 2)
    return b"RIFF" + len(body).to_bytes(4, "little") + body


SEGMENT_WRITERS = {
    "JPEG comment": lambda note: insert_jpeg_segment(JPEG, 0xFE, note),
    "JPEG APP9": lambda note: insert_jpeg_segment(JPEG, 0xE9, note),
    "JPEG between segments": lambda note: JPEG[:20] + note + JPEG[20:],
    "JPEG trailer": lambda note: JPEG + note,
    "PNG chunk": lambda note: insert_png_chunk(PNG, b"noTe", note),
    "PNG trailer": lambda note: PNG + note,
    "WebP chunk": lambda note: append_webp_chunk(encode_image(IMAGE, "WEBP"), note),
    "WebP trailer": lambda note: encode_image(IMAGE, "WEBP") + note,
    "GIF comment": lambda note: encode_image(IMAGE, "GIF", comment=note),
    "GIF trailer": lambda note: encode_image(IMAGE, "GIF") + note,
    "TIFF tag": lambda note: encode_image(IMAGE, "TIFF", tiffinfo={65000: note}),
    "TIFF trailer": lambda note: encode_image(IMAGE, "TIFF") + note,
    "HEIF item": lambda note: encode_image(IMAGE, "HEIF", xmp=note),
    "AVIF box": lambda note: encode_image(IMAGE, "AVIF") + struct.pack(">I4s", 8 + len(note), b"uuid") + note,
}


@pytest.mark.parametrize("name", SEGMENT_WRITERS)
def test_segment_is_compared_as_bytes(name):
    first, second = map(SEGMENT_WRITERS[name], (b"note 1", b"note 2"))
    assert not is_exact_content(first, second)
    assert not is_exact_content(second, first)


@pytest.mark.parametrize("name", [name for name in SEGMENT_WRITERS if name != "HEIF item"])
def test_only_stripped_file_is_exact(name):
    annotated, stripped = SEGMENT_WRITERS[name](b"note"), encode_image(IMAGE, name.split()[0].upper())
    assert is_exact_content(stripped, annotated)
    assert not is_exact_content(annotated, stripped)


@pytest.mark.parametrize(
    ("format_name", "options", "other_options"),
    [
        ("JPEG", {}, {"progressive": True, "optimize": True}),
        ("PNG", {"compress_level": 1}, {"compress_level": 9}),
        ("TIFF", {"compression": "tiff_lzw"}, {"compression": "tiff_adobe_deflate"}),
        ("WEBP", {"lossless": True, "method": 0}, {"lossless": True, "method": 6}),
    ],
)
def test_lossless_recoding_is_exact(format_name, options, other_options):
    tags = build_exif(None, Artist="owner")
    first, second = (encode_image(IMAGE, format_name, exif=tags, **each) for each in (options, other_options))
    assert first != second
    assert is_exact_content(first, second) and is_exact_content(second, first)


def test_png_of_decoded_jpeg_is_exact_and_recompression_is_not():
    assert is_exact_content(encode_image(decode_to_rgb(JPEG), "PNG"), JPEG)
    assert not is_exact_content(encode_image(decode_to_rgb(JPEG), quality=100, subsampling=0), JPEG)


@given(st.integers(0, 16 * 16 * 4 - 1), st.sampled_from(["png", "tiff"]), st.sampled_from([np.uint8, np.uint16]))
def test_lowest_bit_of_any_sample_counts(index, codec, dtype):
    samples = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (16, 16, 4), dtype)
    samples[:8, :, 3] = 0  # Colors under transparent pixels count too.
    options = {"photometric": "rgb", "extrasample": 2, "compression": "deflate"} if codec == "tiff" else {}
    encode = getattr(imagecodecs, f"{codec}_encode")
    keep = bytes(encode(samples, level=0 if codec == "png" else 1, **options))
    assert is_exact_content(bytes(encode(samples, level=9, **options)), keep)
    samples.flat[index] ^= 1
    assert not is_exact_content(bytes(encode(samples, level=9, **options)), keep)


def test_palette_indices_count_even_with_equal_colors():
    masks = [Image.new("P", (8, 8), index) for index in (1, 2)]
    for mask in masks:
        mask.putpalette([9] * 768)
    assert not is_exact_content(*(encode_image(mask, "PNG") for mask in masks))


@pytest.mark.parametrize("format_name", ["GIF", "PNG", "WEBP"])
def test_every_frame_and_its_timing_count(format_name):
    def encode_animation(seeds=(2, 3), **options):
        frames = [make_scene(seed, IMAGE.size) for seed in seeds]
        options = {"duration": [100, 100, 100], "loop": 0, "lossless": True} | options
        return encode_image(IMAGE, format_name, save_all=True, append_images=frames, **options)

    keep = encode_animation() + b"note"
    assert is_exact_content(encode_animation(), keep)
    for options in ({"seeds": (2, 4)}, {"seeds": (2,), "duration": 100}, {"duration": [100, 100, 110]}, {"loop": 2}):
        assert not is_exact_content(encode_animation(**options), keep)


def test_orientation_counts():
    assert not is_exact_content(JPEG, encode_image(IMAGE, exif=build_exif(None, Orientation=3)))


def test_unsupported_or_damaged_files_need_equal_bytes():
    bmp = encode_image(IMAGE, "BMP")
    assert is_exact_content(bmp, bmp)
    assert not is_exact_content(bmp, bmp + b"\0")
    assert not is_exact_content(PNG, PNG[:-12])
    assert not is_exact_content(JPEG, JPEG[:-200])
    assert not is_exact_content(b"text", JPEG)


@given(st.sampled_from(list(SEGMENT_WRITERS)), st.integers(0, 300), st.integers(1, 255))
def test_damaged_header_raises_nothing(name, offset, mask):
    damaged = bytearray(data := SEGMENT_WRITERS[name](b"note"))
    damaged[offset] ^= mask
    if is_exact_content(bytes(damaged), data):
        assert decode_to_rgb(bytes(damaged)).tobytes() == decode_to_rgb(data).tobytes()


@requires_extended_attributes
def test_extended_attributes_count_even_for_equal_bytes(archive):
    copy, keep = (str(archive.save(name, JPEG)) for name in ("copy.jpg", "keep.jpg"))
    os.setxattr(copy, "user.DOSATTRIB", b"0x20")
    assert is_exact_copy(copy, keep)
    os.setxattr(copy, "user.xdg.tags", b"family")
    assert not is_exact_copy(copy, keep) and is_exact_copy(keep, copy)
    os.setxattr(keep, "user.xdg.tags", b"work")
    assert "user.xdg.tags" in find_attribute_loss(copy, keep)
    os.setxattr(keep, "user.xdg.tags", b"family")
    assert is_exact_copy(copy, keep)
    os.unlink(keep)
    assert not is_exact_copy(copy, keep)


@pytest.mark.slow
@requires_extended_attributes
def test_tagged_file_is_kept_and_never_a_copy(archive, library):
    image = make_scene(1, (480, 360))
    archive.save("old.jpg", image)
    tagged_paths = archive.save("tagged.jpg", image), archive.save("small.jpg", image.reduce(2))
    for path in tagged_paths:
        os.setxattr(path, "user.xdg.tags", path.name.encode())
    assert archive.groups() == {"tagged.jpg": {"old.jpg": "copy", "small.jpg": "version"}}
    os.removexattr(tagged_paths[1], "user.xdg.tags")
    assert archive.groups(index=False) == {"tagged.jpg": {"old.jpg": "copy", "small.jpg": "copy"}}


@pytest.mark.slow
def test_group_lists_exact_copies_also_from_cache(archive, library):
    image = make_scene(1, (480, 360))
    for name in ("photo.jpg", "same.jpg"):
        archive.save(name, image, exif=build_exif())
    archive.save("stripped.jpg", image)
    archive.save("signed.jpg", image, comment="Created with GIMP")
    archive.save("small.jpg", image.reduce(2))
    library.index(archive.folder)
    for _ in range(2):
        (group,) = library.duplicates()
        assert list(map(os.path.basename, group.copies)) == ["same.jpg", "signed.jpg", "small.jpg", "stripped.jpg"]
        assert list(map(os.path.basename, group.exact)) == ["same.jpg", "stripped.jpg"]
