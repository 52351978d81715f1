"""JPEG XL files, decoded by libjxl."""

import io
from collections.abc import Iterator
from contextlib import suppress

from PIL import Image, JpegImagePlugin

from ..color import array_to_image
from .base import ExternalImageFile
from .exif import ORIENTATION_TRANSPOSES, read_orientation
from .isobmff import iter_boxes, unwrap_exif_item

JPEG_XL_SIGNATURES = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_ASPECT_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_MAX_METADATA_BYTES = 1 << 24


class JpegXlFile(ExternalImageFile):
    """A JPEG XL file. A transcoded JPEG is reconstructed with its ICC profile; other pixels are taken as sRGB."""

    format = "JXL"

    def _open(self) -> None:
        boxes = (
            dict(reversed(list(_iter_box_contents(self._data)))) if self._data.startswith(JPEG_XL_SIGNATURES[1]) else {}
        )
        stream = boxes.get("jxlc") or boxes.get("jxlp", b"")[4:] or self._data
        self._mode, self._size, self._is_transcoded = "RGB", _parse_size_header(bytes(stream[2:16])), "jbrd" in boxes
        if exif := boxes.get("Exif"):
            self._exif_data = unwrap_exif_item(exif)
        if xmp := boxes.get("xml "):
            self.info["xmp"] = bytes(xmp)

    def _decode_pixels(self) -> Image.Image:
        import imagecodecs

        if not self._is_transcoded:
            return array_to_image(imagecodecs.jpegxl_decode(self._data, index=0, numthreads=1))
        image: Image.Image = JpegImagePlugin.JpegImageFile(io.BytesIO(imagecodecs.jpegxl_decode_jpeg(self._data)))
        image.load()
        return (
            image
            if (transpose := ORIENTATION_TRANSPOSES.get(read_orientation(image))) is None
            else image.transpose(transpose)
        )


def _iter_box_contents(data: bytes) -> Iterator[tuple[str, bytes | memoryview]]:
    """Yield each box's type and content. Compressed metadata is decompressed, or skipped if damaged or too large."""
    for box_type, _, start, end in iter_boxes(data, 0, len(data), strict=False):
        if box_type != "brob":
            yield box_type, memoryview(data)[start:end]
        elif (inner_type := data[start : start + 4]) in (b"Exif", b"xml "):
            import imagecodecs

            with suppress(RuntimeError):
                content = imagecodecs.brotli_decode(data[start + 4 : end], out=_MAX_METADATA_BYTES)
                yield inner_type.decode(), bytes(content)


def _parse_size_header(header: bytes) -> tuple[int, int]:
    """Return the (width, height) in the codestream's `header`, before the orientation is applied."""
    bits = int.from_bytes(header, "little")

    def read_bits(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def read_side() -> int:
        return (read_bits(5) + 1) * 8 if is_multiple_of_8 else read_bits((9, 13, 18, 30)[read_bits(2)]) + 1

    is_multiple_of_8 = read_bits(1)
    height, ratio = read_side(), _ASPECT_RATIOS[read_bits(3)]
    return height * ratio[0] // ratio[1] if ratio else read_side(), height
