"""Encoding of images as file bytes and data URLs."""

import base64
import io
from typing import Any

from PIL import Image


def encode_image(image: Image.Image, format_name: str, **options: Any) -> bytes:
    """Return `image` as a file in Pillow's format `format_name`. `options` are passed to `Image.save`."""
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()


def build_data_url(data: bytes, subtype: str = "jpeg") -> str:
    """Return a base64 URL of the image file `data`, with the media type image/`subtype`."""
    return f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"
