"""Camera RAW and JPEG XL."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from synthetic_images import build_exif, decode_to_rgb, encode_image, make_scene

from eigenlens.errors import ImageError, ImageTooLargeError
from eigenlens.media.image import decode_image
from eigenlens.media.metadata import read_metadata

SCENE = make_scene(1, (480, 360))
XYZ_TO_SRGB = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570]


def encode_dng(image, orientation=1):
    """Return a DNG file of `image` as recorded by an RGGB sensor with sRGB primaries."""
    linear_rgb, mosaic = (np.asarray(image) / 255) ** 2.2 * 4095, np.empty((image.height, image.width), np.uint16)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = linear_rgb[row::2, column::2, row + column]
    tags = [
        *(
            (271, "s", 0, "Acme"),
            (272, "s", 0, "One"),
            (274, "H", 1, orientation),
            (306, "s", 0, "2021:02:03 04:05:06"),
        ),
        *((33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50706, "B", 4, (1, 4, 0, 0)), (50717, "H", 1, 4095)),
        (50721, "2i", 9, [part for value in XYZ_TO_SRGB for part in (round(value * 10_000), 10_000)]),
        *((50728, "2I", 3, (1,) * 6), (50778, "H", 1, 21)),
    ]
    tifffile.imwrite(data := io.BytesIO(), mosaic, photometric=32803, extratags=tags, metadata=None)
    return data.getvalue()


@pytest.mark.slow
def test_raw_and_jpeg_xl_are_indexed_with_orientation_applied(library, tmp_path):
    (directory := tmp_path / "photos").mkdir()
    files = {
        "a.dng": (
            make_scene(1, (480, 360)),
            encode_dng(make_scene(1, (480, 360)).rotate(90, expand=True), orientation=6),
        ),
        "b.jxl": (make_scene(2), imagecodecs.jpegxl_encode(np.asarray(make_scene(2)), distance=1.0)),
        "c.jxl": (make_scene(3), imagecodecs.jpegxl_encode_jpeg(encode_image(make_scene(3), exif=build_exif()))),
    }
    for name, (_, data) in files.items():
        (directory / name).write_bytes(data)
    for name in ("a.mp4", "b.MP4", "c.txt"):
        (directory / name).write_bytes(b"not an image")
    report = library.index(directory)
    assert (report.added, report.skipped, report.passed_over) == (3, (), {"mp4": 2, "txt": 1})
    assert report.format_summary().endswith("0 skipped; 3 passed over as not images (2 mp4, 1 txt)")
    for name, (image, data) in files.items():
        top_match = library.search(image)[0]
        assert (top_match.path, top_match.verdict, top_match.rotation) == (str(directory / name), "copy", 0)
        assert ((top_match.width, top_match.height), library.search(data)[0].verdict) == (image.size, "same")
    assert [record.taken for record in library.browse()] == ["2021-02-03T04:05:06", "2020-05-01T12:00:00", None]


def test_transcoded_jpeg_has_same_pixels_and_metadata():
    jpeg = encode_image(SCENE, exif=build_exif(Orientation=6, Model="One"))
    transcoded = imagecodecs.jpegxl_encode_jpeg(jpeg)
    assert (decode_image(transcoded), read_metadata(transcoded)) == (decode_image(jpeg), read_metadata(jpeg))


@pytest.mark.parametrize("size", [(8, 8), (33, 700), (480, 360), (1000, 562)])
def test_jpeg_xl_decodes_at_any_size_and_bit_depth(size):
    pixels = np.asarray(decode_to_rgb(encode_image(SCENE.resize(size))))
    for samples in (pixels, pixels.astype(np.uint16) * 257):
        actual = decode_image(imagecodecs.jpegxl_encode(samples, lossless=True, effort=1))
        assert np.abs(np.asarray(actual.image, int) - pixels).max() <= 1


def test_damaged_and_oversized_files_are_rejected(monkeypatch):
    jxl = imagecodecs.jpegxl_encode(np.asarray(SCENE), distance=1.0)
    for data in (jxl, encode_dng(SCENE)):
        with pytest.raises(ImageError, match="damaged"):
            decode_image(data[: len(data) // 2])
    monkeypatch.setattr("eigenlens.media.image.MAX_PIXELS", 480 * 360 - 1)
    monkeypatch.setattr(imagecodecs, "jpegxl_decode", None)
    for data in (jxl, encode_dng(SCENE)):
        with pytest.raises(ImageTooLargeError, match="480 x 360"):
            decode_image(data)
