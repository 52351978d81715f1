"""A decoding worker's connection to the inference backend."""

import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextvars import ContextVar
from multiprocessing.connection import Client, Connection
from typing import Any, NamedTuple, Self, TypeVar

from ...errors import ModelError
from ...utils.arrays import Floats, Pixels
from ...utils.timings import add_stage_timings, measure_stage
from .network import NetworkSpec

Result = TypeVar("Result")

_CONNECT_ATTEMPTS, _RETRY_INTERVAL_SECONDS = 3000, 0.02

backend_connection: ContextVar[Connection | None] = ContextVar("backend_connection", default=None)


class BackendCrashError(BrokenExecutor):
    """The backend process ended before it answered."""


class Endpoint(NamedTuple):
    """The `address` of a Unix socket or a Windows named pipe, and the `key` that authenticates both of its ends."""

    address: str
    key: bytes

    @classmethod
    def generate_random(cls) -> Self:
        """Return an endpoint with a random address and key."""
        prefixes = {"linux": "\0", "win32": "\\\\.\\pipe\\"}  # neither leaves a file behind
        prefix = prefixes.get(sys.platform) or f"{tempfile.gettempdir()}/"
        return cls(f"{prefix}eigenlens-{secrets.token_hex(8)}", secrets.token_bytes(32))


def call_with_backend(endpoint: Endpoint, function: Callable[..., Result], *arguments: object) -> Result:
    """Return `function(*arguments)`, during which in-process `ImageEncoder`s use the backend at `endpoint`.

    Raises:
        BackendCrashError: The backend did not start, or ended during the call.
    """
    with _connect_to_backend(endpoint) as connection:
        token = backend_connection.set(connection)
        try:
            return function(*arguments)
        finally:
            backend_connection.reset(token)


class RemoteNetwork:
    """The model of `spec`, loaded in the backend at the other end of `connection`.

    Raises:
        ModelError: The backend cannot load the model.
        BackendCrashError: The backend ended.
    """

    def __init__(self, connection: Connection, spec: NetworkSpec) -> None:
        self._connection, self._spec = connection, spec
        self.preprocessor, self.dimension = self._send_request(None)

    def embed_pixels(self, images: Sequence[Pixels]) -> list[Floats]:
        """Return a (dimension,) unit embedding for each of the (height, width, 3) uint8 `images`."""
        return list(self._send_request(images))

    def _send_request(self, images: Sequence[Pixels] | None) -> Any:
        try:
            with measure_stage(None):
                self._connection.send((self._spec, images))
                response, timings = self._connection.recv()
        except (EOFError, OSError):
            raise BackendCrashError from None
        add_stage_timings(timings)
        if isinstance(response, ModelError):
            raise response
        return response


def _connect_to_backend(endpoint: Endpoint) -> Any:
    """Retry while the backend process starts."""
    for _ in range(_CONNECT_ATTEMPTS):
        try:
            return Client(endpoint.address, authkey=endpoint.key)
        except (EOFError, OSError):
            time.sleep(_RETRY_INTERVAL_SECONDS)
    raise BackendCrashError
