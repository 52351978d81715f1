"""An image file in full: every frame at its own size, its compression settings, and its metadata."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from PIL import Image, ImageSequence, JpegImagePlugin

from ...media import color
from ...media.codecs.exif import ORIENTATION_TRANSPOSES, read_orientation
from ...media.codecs.registry import open_image
from ...media.containers import is_truncated, read_facts
from ...media.encoding import encode_image
from ...media.image import translate_decoder_errors

_SINGLE_FRAME_FORMATS = ("MPO", "PSD")  # whose further frames are extras
_AXIS_SWAPPING_TRANSPOSES = [ORIENTATION_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)]
_INVERSE: dict[Image.Transpose | None, Image.Transpose] = {
    ORIENTATION_TRANSPOSES[6]: ORIENTATION_TRANSPOSES[8],
    ORIENTATION_TRANSPOSES[8]: ORIENTATION_TRANSPOSES[6],
}


@dataclass(frozen=True)
class DecodedFrame:
    """One frame as its file stores it.

    Attributes:
        image: The pixels, in L, RGB or CMYK.
        alpha: The alpha channel, or None if the frame is opaque.
        transpose_method: Sets `image` upright; None if it is upright already.
        icc_profile: The embedded color profile, if any.
        duration_ms: How long an animation shows the frame.
        has_palette: Whether the file stores the frame in at most 256 colors.
    """

    image: Image.Image
    alpha: Image.Image | None
    transpose_method: Image.Transpose | None
    icc_profile: bytes | None
    duration_ms: float
    has_palette: bool

    @property
    def upright_size(self) -> tuple[int, int]:
        """The (width, height) after `transpose_method`."""
        return self.image.size[::-1] if self.transpose_method in _AXIS_SWAPPING_TRANSPOSES else self.image.size

    def orient_like(self, other: "DecodedFrame") -> "DecodedFrame":
        """Return this frame in the stored orientation of `other`, so that it aligns with that file's block grid."""
        transpose_methods = (
            []
            if self.transpose_method == other.transpose_method
            else [self.transpose_method, _INVERSE.get(other.transpose_method, other.transpose_method)]
        )
        pixels, alpha = self.image, self.alpha
        for transpose_method in transpose_methods:
            if transpose_method is not None:
                pixels, alpha = pixels.transpose(transpose_method), alpha and alpha.transpose(transpose_method)
        return replace(self, image=pixels, alpha=alpha, transpose_method=other.transpose_method)

    def render_rgb(self, background: str, *, to_srgb: bool) -> Image.Image:
        """Return RGB pixels composited on the color `background`: the stored values, or with `to_srgb` in sRGB."""
        pixels = color.convert_to_srgb(self.image, self.icc_profile if to_srgb else None)
        return color.composite_on_background(pixels, self.alpha, background) if self.alpha else pixels


class DecodedFile:
    """An opened image file. Embedded thumbnails are never read.

    Args:
        data: The file's bytes.

    Attributes:
        byte_count: The length of `data`.
        pixel_count: The width times the height.
        format: Pillow's name for the format, with MPO as JPEG.
        frame_count: The number of frames or pages.
        is_truncated: Whether the end of the file is missing.
        metadata_items: The contents other than pixels that a copy may not lose.
        jpeg_settings: Pillow's options that compress another image in the same way, or None if it is not a JPEG.
        is_lossy: Whether the encoding loses information.

    Raises:
        ImageError: The file is damaged. Decoding a frame can raise it too.
    """

    @translate_decoder_errors()
    def __init__(self, data: bytes) -> None:
        self._data, self.byte_count, image = data, len(data), open_image(data)
        self.pixel_count = image.width * image.height
        self.format = "JPEG" if image.format == "MPO" else image.format
        self.frame_count = 1 if image.format in _SINGLE_FRAME_FORMATS else getattr(image, "n_frames", 1)
        self.is_truncated = is_truncated(data, image)
        self.metadata_items = read_facts(data, image)
        self.jpeg_settings: dict[str, Any] | None = None
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            self.jpeg_settings = {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
        self.is_lossy = (
            self.format in ("JPEG", "HEIF", "AVIF")
            or (self.format == "WEBP" and b"VP8L" not in data)
            or "jpeg" in str(image.info.get("compression"))
        )

    @cached_property
    def first_frame(self) -> DecodedFrame:
        """The first frame, decoded once."""
        return next(self._decode_frames())

    def iterate_frames(self) -> Iterator[DecodedFrame]:
        """Decode the frames one at a time, as an animation may not fit in memory."""
        return iter([self.first_frame]) if self.frame_count == 1 else self._decode_frames()

    def _decode_frames(self) -> Iterator[DecodedFrame]:
        with translate_decoder_errors():
            for image in ImageSequence.Iterator(open_image(self._data)):
                image.load()
                pixels, alpha = color.convert_to_resizable_mode(image if self.frame_count == 1 else image.copy()), None
                if pixels.mode in ("LA", "RGBA"):
                    pixels, alpha = pixels.convert(pixels.mode[:-1]), pixels.getchannel("A")
                    alpha = None if alpha.histogram()[255] == alpha.width * alpha.height else alpha
                transpose_method, info = ORIENTATION_TRANSPOSES.get(read_orientation(image)), image.info
                has_palette = self.format == "GIF" or image.mode == "P"
                yield DecodedFrame(
                    pixels, alpha, transpose_method, info.get("icc_profile"), info.get("duration", 0), has_palette
                )


def recompress_jpeg(image: Image.Image, settings: dict[str, Any]) -> Image.Image:
    """Return `image` after encoding it as JPEG with Pillow's `settings` and decoding it again."""
    result = JpegImagePlugin.JpegImageFile(io.BytesIO(encode_image(image, "JPEG", **settings)))
    result.load()
    return result
