"""HTTP responses that contain images: thumbnails, originals and differences."""

import io
import math
import threading
from pathlib import Path

from cachetools import LRUCache
from flask import Response, request, send_file
from PIL import Image

from ..errors import ImageError, NotFoundError
from ..library import Library
from ..media.encoding import encode_image
from ..media.image import DecodedImage, decode_image
from ..media.metadata import read_header
from ..media.original import OriginalImage
from ..results import Details
from ..search.duplicates.difference import draw_difference
from ..utils.text import escape_unprintable
from .schemas import ThumbnailSize

MAX_SIDE_PIXELS = {"small": 640, "large": 1600}
CACHE_BYTES = 64_000_000
_JPEG_QUALITY = 85
_MAX_CONCURRENT_READS = 4  # each original is read into memory
_INLINE_MEDIA_TYPES = {
    "JPEG": "image/jpeg", "MPO": "image/jpeg", "PNG": "image/png", "GIF": "image/gif", "WEBP": "image/webp",
    "AVIF": "image/avif", "BMP": "image/bmp",
}  # fmt: skip
_VIEWER_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"  # for a browser's image viewer


def create_thumbnail(data: bytes, max_side: int) -> tuple[bytes, DecodedImage]:
    """Downscale an encoded image.

    Args:
        data: The image file's bytes.
        max_side: The maximum width and height, in pixels.

    Returns:
        An upright sRGB JPEG, and the decoded image, whose `width` and `height` are those of the original.

    Raises:
        ImageError: `data` cannot be decoded.
    """
    decoded = decode_image(data, area=math.ceil(max_side * max_side * 0.6))
    decoded.image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    return encode_image(decoded.image, "JPEG", quality=_JPEG_QUALITY), decoded


class ImageResponder:
    """Serves stored images. Each request checks the library first, so a forgotten image is never served from the cache.

    Args:
        library: The source of the images.
        capacity: The size of the in-memory thumbnail cache, in bytes.
    """

    def __init__(self, library: Library, capacity: int = CACHE_BYTES) -> None:
        self._library = library
        self._cache: LRUCache[str, bytes] = LRUCache(capacity, getsizeof=len)
        self._lock = threading.Lock()
        self._read_semaphore = threading.Semaphore(_MAX_CONCURRENT_READS)

    @property
    def cached_bytes(self) -> int:
        """The total size of the cached thumbnails."""
        return int(self._cache.currsize)

    def send_thumbnail(self, image_id: int, size: ThumbnailSize) -> Response:
        """Return a JPEG of the image `image_id` at `size`, or its stored preview if the original cannot be read.

        The status is 304 if the request's ETag is current.

        Raises:
            NotFoundError: `image_id` is unknown.
        """
        digest = self._library.details(image_id).digest
        etag = f"{digest}-{size}"
        if request.if_none_match.contains(etag):
            return _set_cache_headers(Response(status=304), etag)
        if size != "preview" and (jpeg := self._get_thumbnail(image_id, etag, MAX_SIDE_PIXELS[size])):
            return _set_cache_headers(Response(jpeg, mimetype="image/jpeg"), etag)
        preview = Response(self._library.read_preview(image_id), mimetype="image/jpeg")
        return _set_cache_headers(preview, f"{digest}-preview")

    def send_original(self, details: Details) -> Response:
        """Return the file that `details` describes: inline if browsers can display its content, else as an attachment.

        Raises:
            NotFoundError: The file is offline or has changed.
        """
        name = escape_unprintable(Path(details.short_name).name) or "image"
        data = self._library.original(details.id)
        header = read_header(data)
        inline_type = _INLINE_MEDIA_TYPES.get(header.format) if header else None
        response = send_file(
            io.BytesIO(data),
            inline_type or "application/octet-stream",
            as_attachment=not inline_type,
            download_name=name,
        )
        response.headers.update({"Content-Security-Policy": _VIEWER_POLICY, "Cache-Control": "no-store"})
        return response

    def send_difference(self, image_id: int, other_id: int) -> Response:
        """Return a JPEG of the image `other_id` that marks where it differs from the image `image_id`.

        Raises:
            NotFoundError: An id is unknown, or its file is offline or has changed.
        """
        etag = "-".join(self._library.details(pair_id).digest for pair_id in (image_id, other_id))
        if request.if_none_match.contains(etag):
            return _set_cache_headers(Response(status=304), etag)
        with self._read_semaphore:
            image = draw_difference(
                *(OriginalImage(self._library.original(pair_id)) for pair_id in (image_id, other_id))
            )
        return _set_cache_headers(
            Response(encode_image(image, "JPEG", quality=_JPEG_QUALITY), mimetype="image/jpeg"), etag
        )

    def _get_thumbnail(self, image_id: int, etag: str, max_side: int) -> bytes | None:
        with self._lock:
            jpeg = self._cache.get(etag)
        if jpeg is None:
            try:
                with self._read_semaphore:
                    jpeg, _ = create_thumbnail(self._library.original(image_id), max_side)
            except (NotFoundError, ImageError):
                return None
            if len(jpeg) <= self._cache.maxsize:
                with self._lock:
                    self._cache[etag] = jpeg
        return jpeg


def _set_cache_headers(response: Response, etag: str) -> Response:
    response.set_etag(etag)
    response.headers["Cache-Control"] = "private, no-cache"
    return response
