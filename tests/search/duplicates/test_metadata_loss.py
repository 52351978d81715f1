"""Any metadata that only one file holds is a loss, unless it is allow-listed."""

import struct

import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin
from synthetic_images import encode_image, make_scene

from eigenlens.search.duplicates.metadata_loss import find_metadata_loss
from eigenlens.search.duplicates.original import DecodedFile

pillow_heif.register_heif_opener()
IMAGE = make_scene(1, (96, 80))
NAMESPACES = {
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpMM": "http://ns.adobe.com/xap/1.0/mm/",
}


def build_xmp(attributes="", elements=""):
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    description = f'<rdf:Description rdf:about="" {attributes}>{elements}</rdf:Description>'
    packet = (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="1" {declarations}><rdf:RDF>{description}</rdf:RDF></x:xmpmeta>'
    )
    return {"xmp": packet.encode()}


def build_exif(main=(), details=(), gps=()):
    tags = Image.Exif()
    tags.update(main)
    tags.get_ifd(ExifTags.IFD.Exif).update({36867: "2020:05:01 12:00:00", 33434: 0.01, **dict(details)})
    tags.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (10.0, 30.0, 0.0), **dict(gps)})
    return {"exif": tags.tobytes()}


def build_segment(marker, content):
    return {"extra": struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content}


def build_resource(resource_id, value):
    resource = b"8BIM" + struct.pack(">HHI", resource_id, 0, len(value)) + value + bytes(len(value) % 2)
    return build_segment(0xED, b"Photoshop 3.0\0" + resource)


def build_iptc(fields):
    datasets = (struct.pack(">BBBH", 0x1C, 2, field, len(value)) + value for field, value in fields.items())
    return build_resource(0x404, b"".join(datasets))


def find_loss(target_options, source_options=None, format_name="JPEG"):
    source = encode_image(IMAGE, **(source_options or build_exif()))
    return find_metadata_loss(DecodedFile(source), DecodedFile(encode_image(IMAGE, format_name, **target_options)))


LOSSES = {
    "Lightroom edits": (build_xmp('crs:Exposure2012="+0.50"'), "editing settings"),
    "clipping path": (build_resource(0x7D0, bytes(range(52))), "a clipping path"),
    "Photoshop guides": (build_resource(0x408, bytes(12) + b"\0\0\0\1\0\0\1\0\0"), "Photoshop data"),
    "GPS altitude": (build_exif(gps={6: 812.0}), "a location"),
    "GPS hemisphere": (build_exif(gps={1: "S"}), "a location"),
    "EXIF time zone": (build_exif(details={36881: "+02:00"}), "a time zone"),
    "XMP time zone": (build_xmp('xmp:CreateDate="2020-05-01T12:00:00+02:00"'), "a time zone"),
    "IPTC time zone": (build_iptc({55: b"20200501", 60: b"120000+0200"}), "a time zone"),
    "scan date": (build_exif(details={36868: "2021:01:01 08:00:00"}), "a date"),
    "tiff caption": (build_xmp('tiff:ImageDescription="the harbor"'), "a caption or tags"),
    "original name": (build_xmp('xmpMM:PreservedFileName="a.CR3"'), "other metadata"),
    "comment": ({"comment": "Created with love"}, "a caption or tags"),
    "comment after a signature": ({"comment": "Created with GIMP at the lake"}, "a caption or tags"),
    "first of two comments": ({"comment": "Lavc58.1"} | build_segment(0xFE, b"the lake"), "a caption or tags"),
    "unknown EXIF tag": (build_exif(main={65000: "x"}), "other metadata"),
    "short unknown segment": (build_segment(0xE9, b"42"), "embedded data"),
    "damaged EXIF": (build_segment(0xE1, b"Exif\0\0II*\0\xff\xff\0\0"), "metadata that cannot be read"),
}
DROPPABLE = {
    "encoder signature": {"comment": "CREATOR: gd-jpeg v1.0 (using IJG JPEG v80), quality = 82\n"},
    "editor signature": {"comment": "Created with GIMP"},
    "software and dimensions": build_exif(main={305: "editor", 306: "2024:01:01 00:00:00"}, details={40962: 96}),
    "XMP bookkeeping": build_xmp('xmp:CreatorTool="editor" xmpMM:InstanceID="1" tiff:Orientation="1" xmp:Rating="0"'),
    "EXIF restated in XMP": build_xmp(
        'exif:DateTimeOriginal="2020-05-01T12:00:00" exif:ExposureTime="1/100" exif:GPSLatitude="10,30.0N"'
    ),
    "EXIF restated in IPTC": build_iptc({0: b"\0\4", 55: b"20200501", 60: b"120000"}),
    "Photoshop resolution": build_resource(0x3ED, bytes(range(16))),
}


@pytest.mark.parametrize("name", LOSSES)
def test_metadata_that_only_target_holds_is_a_loss(name):
    options, kind = LOSSES[name]
    assert find_loss(options) == f"has {kind} that the kept file lacks"
    assert find_loss(options, options) is None


@pytest.mark.parametrize("name", DROPPABLE)
def test_allow_listed_metadata_is_no_loss(name):
    assert find_loss(DROPPABLE[name]) is None


@pytest.mark.parametrize("format_name", ["PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_exif_is_compared_across_formats(format_name):
    assert find_loss(build_exif(), format_name=format_name) is None
    assert "a location" in find_loss(build_exif(gps={6: 812.0}), format_name=format_name)


@pytest.mark.parametrize("format_name", ["GIF", "BMP", "QOI", "PNG", "WEBP", "TIFF"])
def test_appended_data_is_a_loss(format_name):
    source, target = DecodedFile(encode_image(IMAGE)), encode_image(IMAGE, format_name)
    assert find_metadata_loss(source, DecodedFile(target)) is None
    assert find_metadata_loss(source, DecodedFile(target + b"note")) is not None


@pytest.mark.parametrize("is_compressed", [False, True])
def test_png_text_is_a_loss_unless_allow_listed(is_compressed):
    for key, is_loss in {"Software": False, "date:modify": False, "Software notes": True, "exif:Artist": True}.items():
        for method_name in ("add_text", "add_itxt"):
            getattr(info := PngImagePlugin.PngInfo(), method_name)(key, "text", zip=is_compressed)
            assert bool(find_loss({"pnginfo": info}, format_name="PNG")) == is_loss


def test_maker_note_is_compared_by_its_tags_wherever_it_is_stored():
    def build_note(offset, lens_name):
        return build_exif(details={37500: struct.pack(">HHHIII", 1, 149, 2, 8, offset, 0) + lens_name})

    assert find_loss(build_note(200, b"50 mm f2"), build_note(900, b"50 mm f2")) is None
    assert "camera details" in find_loss(build_note(200, b"50 mm f2"), build_note(200, b"85 mm f2"))
    assert "camera details" in find_loss(*(build_exif(details={37500: note}) for note in (b"first", b"second")))


def test_field_names_and_list_order_count():
    def build_curve(*points):
        items = "".join(f"<rdf:li>{point}</rdf:li>" for point in points)
        return build_xmp(elements=f"<crs:ToneCurve><rdf:Seq>{items}</rdf:Seq></crs:ToneCurve>")

    assert find_loss(build_curve(1, 2, 3), build_curve(1, 3, 2))
    assert find_loss(build_xmp('crs:HasCrop="True"'), build_xmp('crs:HasSettings="True"'))


@given(st.sampled_from(list(LOSSES)), st.integers(0, 10**6), st.integers(1, 255))
def test_damaged_metadata_raises_nothing_and_matches_itself(name, offset, mask):
    options = dict(LOSSES[name][0])
    key = next(reversed(options))
    content = bytearray(options[key].encode() if isinstance(options[key], str) else options[key])
    content[4 + offset % (len(content) - 4)] ^= mask
    options[key] = bytes(content)
    assert find_loss(options, options) is None
