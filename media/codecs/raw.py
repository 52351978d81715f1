"""Camera RAW files, decoded by LibRaw."""

import io

from PIL import Image

from ..color import array_to_image
from .base import ExternalImageFile

TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_MAX_EXIF_OFFSET = 1 << 20  # bytes from the start of a RAW file


class RawFile(ExternalImageFile):
    """Sensor data, developed with the camera's white balance. Opening raises `ValueError` if LibRaw rejects it."""

    format = "RAW"
    _is_half_size = False

    def _open(self) -> None:
        import rawpy

        self._raw = rawpy.RawPy()
        try:
            self._raw.open_buffer(io.BytesIO(self._data))
        except rawpy.LibRawError as error:
            raise ValueError("the file is not in a RAW format that LibRaw supports, or is truncated") from error
        sizes = self._raw.sizes
        self._mode, self._size = "RGB", (sizes.height, sizes.width) if sizes.flip & 4 else (sizes.width, sizes.height)
        header = self._data[:_MAX_EXIF_OFFSET]
        if header.startswith(TIFF_SIGNATURES):
            self._exif_data = self._data
        elif header.startswith((b"IIR", b"MMOR", b"IIU")):  # TIFF under another signature
            self._exif_data = (b"II*\0" if header.startswith(b"II") else b"MM\0*") + self._data[4:]
        elif b"Exif\0\0" in header:  # in the embedded JPEG
            self._exif_data = header[header.index(b"Exif\0\0") :]
        elif b"CMT1" in header:  # Canon's CR3
            self._exif_data = header[header.index(b"CMT1") + 4 :]

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> None:
        """Decode at half size, without demosaicing, if that is at least `size`. `mode` is ignored."""
        if size and 2 * max(size) <= max(self.size):
            self._is_half_size, self._size = True, (self.width // 2, self.height // 2)

    def _decode_pixels(self) -> Image.Image:
        with self._raw as raw:
            return array_to_image(raw.postprocess(half_size=self._is_half_size, use_camera_wb=True))
