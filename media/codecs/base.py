"""The base class of formats that a library other than Pillow decodes."""

import io
from typing import Any

from PIL import ExifTags, Image, ImageFile


class ExternalImageFile(ImageFile.ImageFile):
    """A Pillow image of the file `data` that parses its header on opening, and decodes upright pixels on demand.

    A subclass sets the mode, the size and `_exif_data` in `_open`, and implements `_decode_pixels`.
    """

    _exif_data = b""
    _pixels: Image.Image | None = None

    def __init__(self, data: bytes) -> None:
        self._data = data
        super().__init__(io.BytesIO(data))

    def load(self) -> Any:
        """Decode the pixels on the first call, and return Pillow's pixel access object."""
        if self._pixels is None:
            self._pixels = pixels = self._decode_pixels()
            self.im, self._mode, self._size = pixels.im, pixels.mode, pixels.size
            if profile := pixels.info.get("icc_profile"):
                self.info["icc_profile"] = profile
        return Image.Image.load(self)

    def getexif(self) -> Image.Exif:
        """Return the EXIF tags without the orientation, which the decoder has already applied."""
        if self._exif is None:
            exif = Image.Exif()
            if self._exif_data:
                exif.load(self._exif_data)
            exif.pop(ExifTags.Base.Orientation, None)
            self._exif = exif
        return self._exif

    def _decode_pixels(self) -> Image.Image:
        raise NotImplementedError
