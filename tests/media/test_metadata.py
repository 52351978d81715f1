"""Capture times, cameras, GPS positions and keywords, read from encoded files."""

import struct
import zlib

import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin
from synthetic_images import build_exif, build_xmp, encode_image, make_scene

from eigenlens.media.metadata import ImageMetadata, read_capture_time, read_metadata

IMAGE = make_scene(0, (64, 48))
pillow_heif.register_heif_opener()


def insert_iptc(jpeg, *fields):
    records = b"".join(b"\x1c\x02" + struct.pack(">BH", number, len(value)) + value for number, value in fields)
    block = b"Photoshop 3.0\08BIM\4\4\0\0" + struct.pack(">I", len(records)) + records + b"\0" * (len(records) % 2)
    return jpeg[:2] + b"\xff\xed" + struct.pack(">H", len(block) + 2) + block + jpeg[2:]


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_exif_is_read_from_every_format(format_name):
    data = encode_image(IMAGE, format_name, exif=build_exif(latitude=48.5, Make="Canon", Model="Canon EOS 5D"))
    assert read_metadata(data) == ImageMetadata("2020-05-01T12:00:00", "Canon EOS 5D", 48.5, 2.25)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "HEIF"])
def test_xmp_keywords_and_dates_are_read(format_name):
    packet, text = (
        build_xmp("Zürich", " old   town ", "Zürich", date="2019-07-04T09:30:00+02:00"),
        PngImagePlugin.PngInfo(),
    )
    text.add_itxt("XML:com.adobe.xmp", packet.decode())
    metadata = read_metadata(encode_image(IMAGE, format_name, xmp=packet, pnginfo=text))
    assert (metadata.taken, metadata.keywords) == ("2019-07-04T09:30:00", ("Zürich", "old town"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_iptc_is_read_in_utf8_and_cp1252(encoding):
    data = insert_iptc(encode_image(IMAGE), (25, "café".encode(encoding)), (25, b"dog"), (55, b"20011224"))
    assert read_metadata(data) == ImageMetadata("2001-12-24T00:00:00", keywords=("café", "dog"))


def test_south_and_west_are_negative_and_zero_date_is_ignored():
    tags = Image.Exif()
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "0000:00:00 00:00:00"
    tags.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (33.0, 30.0, 0.0), 3: "W", 4: (70.0, 45.0, 0.0)})
    tags[ExifTags.Base.DateTime] = "2024:01:01 00:00:00"  # the modification time
    assert read_metadata(encode_image(IMAGE, exif=tags)) == ImageMetadata(None, None, -33.5, -70.75)


EXIF_BLOCK, XMP_PACKET = build_exif(latitude=1.0, Make="Acme"), build_xmp("cat", "dog")
INTACT_JPEG = encode_image(IMAGE, exif=EXIF_BLOCK, xmp=XMP_PACKET)
EXIF_FIELDS, KEYWORDS = ("2020-05-01T12:00:00", "Acme", 1.0, 2.25), ("cat", "dog")
BYTE_EDITS = st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 255)), min_size=1, max_size=12)


def corrupt_block(block, edits):
    """Return `INTACT_JPEG` with each (offset, value) of `edits` written into `block`."""
    data, start = bytearray(INTACT_JPEG), INTACT_JPEG.index(block)
    for offset, value in edits:
        data[start + offset % len(block)] = value
    return bytes(data)


@given(BYTE_EDITS)
def test_damaged_exif_leaves_xmp_keywords_readable(edits):
    metadata = read_metadata(corrupt_block(EXIF_BLOCK.removeprefix(b"Exif\0\0"), edits))
    assert metadata.keywords == KEYWORDS
    assert metadata.camera is None or metadata.camera.encode()
    assert metadata.latitude is None or (abs(metadata.latitude) <= 90 and abs(metadata.longitude) <= 180)


@given(BYTE_EDITS)
def test_damaged_xmp_leaves_exif_fields_readable(edits):
    assert read_metadata(corrupt_block(XMP_PACKET, edits))[:4] == EXIF_FIELDS


@pytest.mark.parametrize(
    ("original", "replacement", "expected"),
    [
        (b"Acme", b"Acme", ImageMetadata(*EXIF_FIELDS, KEYWORDS)),
        (b"MM\0*", b"XX\0*", ImageMetadata(keywords=KEYWORDS)),
        (b"2020:05", b"2020:13", ImageMetadata(None, *EXIF_FIELDS[1:], KEYWORDS)),
        (struct.pack(">II", 15, 1), struct.pack(">II", 15, 0), ImageMetadata(*EXIF_FIELDS[:2], keywords=KEYWORDS)),
        (b"</rdf:Bag>", b"</rdf:Bug>", ImageMetadata(*EXIF_FIELDS)),
    ],
    ids=["intact", "exif header", "month", "gps denominator", "xml"],
)
def test_only_damaged_fields_are_omitted(original, replacement, expected):
    assert INTACT_JPEG.count(original) == 1
    assert read_metadata(INTACT_JPEG.replace(original, replacement)) == expected


@given(st.lists(st.tuples(st.integers(2, 700), st.integers(0, 255)), min_size=1, max_size=12))
def test_damaged_jpeg_header_gives_storable_metadata(edits):
    metadata = read_metadata(corrupt_block(INTACT_JPEG, edits))
    assert all(text.encode() for text in (*metadata.keywords, metadata.camera, metadata.taken) if text is not None)


def test_exif_after_png_pixels_is_read():
    data, chunk = encode_image(IMAGE, "PNG"), b"eXIf" + EXIF_BLOCK.removeprefix(b"Exif\0\0")
    data = data[:-12] + (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + data[-12:]
    assert (read_metadata(data), read_capture_time(data)) == (ImageMetadata(*EXIF_FIELDS), "2020:05:01 12:00:00")


@pytest.mark.parametrize(
    ("block", "expected"), [(EXIF_BLOCK, ImageMetadata(*EXIF_FIELDS)), (b"", ImageMetadata())], ids=["exif", "none"]
)
def test_png_without_trailing_metadata_is_not_decoded(block, expected, monkeypatch):
    data, load_calls = encode_image(IMAGE, "PNG", exif=block), []
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", lambda image: load_calls.append(image))
    assert (read_metadata(data), bool(read_capture_time(data)), load_calls) == (expected, bool(block), [])
