"""Upload limits. An upload stays in memory for one request, and concurrent uploads share a byte budget."""

import io
import threading
from typing import IO, Any

from flask import Flask, Request, g, request
from PIL import Image
from werkzeug.exceptions import RequestEntityTooLarge

MAX_UPLOAD_BYTES = 100_000_000
MAX_BODY_BYTES = MAX_UPLOAD_BYTES + 16_384  # allows for the multipart headers and the other fields
SMALL_BODY_BYTES = 1_000_000  # a body up to this size never waits for the budget
# glibc returns blocks over 32 MB to the system when freed. Smaller ones stay with the thread that used them, so
# each thread would eventually retain the memory of one large image.
_PIXEL_BLOCK_BYTES = 64 * 2**20
TOO_LARGE_MESSAGE = f"the upload is past the limit of {MAX_UPLOAD_BYTES // 10**6} MB"


class _InMemoryRequest(Request):
    def _get_file_stream(self, *args: Any, **kwargs: Any) -> IO[bytes]:
        return io.BytesIO()


class _UploadBudget:
    """Counts received bytes, not `Content-Length`, so that a slow upload uses little of the budget.

    When the budget is exhausted, one upload at a time may continue to its end, which prevents a deadlock.
    """

    def __init__(self) -> None:
        self._bytes_by_upload: dict[object, int] = {}
        self._priority_upload: object = None
        self._condition = threading.Condition()

    def acquire(self, upload: object, byte_count: int) -> None:
        with self._condition:
            upload_bytes = self._bytes_by_upload[upload] = self._bytes_by_upload.get(upload, 0) + byte_count
            if upload_bytes > SMALL_BODY_BYTES:
                self._condition.wait_for(lambda: not self._is_full() or self._priority_upload in (None, upload))
                if self._is_full():
                    self._priority_upload = upload

    def release(self, upload: object) -> None:
        with self._condition:
            self._bytes_by_upload.pop(upload, None)
            self._priority_upload = None if self._priority_upload is upload else self._priority_upload
            self._condition.notify_all()

    def _is_full(self) -> bool:
        return sum(self._bytes_by_upload.values()) > MAX_BODY_BYTES


class _MeteredStream(io.RawIOBase):
    def __init__(self, body: IO[bytes], budget: _UploadBudget) -> None:
        self._body, self._budget = body, budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._body.read(min(len(buffer), SMALL_BODY_BYTES))
        self._budget.acquire(self, len(data))
        buffer[: len(data)] = data
        return len(data)


def limit_uploads(app: Flask) -> None:
    """Make `app` keep uploads in memory, reject bodies over `MAX_BODY_BYTES`, and share one budget among them."""
    app.request_class = _InMemoryRequest
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    Image.core.set_block_size(max(Image.core.get_block_size(), _PIXEL_BLOCK_BYTES))  # type: ignore[attr-defined]
    budget = _UploadBudget()

    @app.before_request
    def meter_request_body() -> None:
        if request.method != "POST" or request.endpoint == "sign_in":
            return
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise RequestEntityTooLarge(TOO_LARGE_MESSAGE)
        g.body = request.environ["wsgi.input"] = _MeteredStream(request.environ["wsgi.input"], budget)

    @app.teardown_request
    def release_budget(error: BaseException | None) -> None:
        if body := g.pop("body", None):
            request.close()
            budget.release(body)
