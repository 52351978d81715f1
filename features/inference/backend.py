"""The inference backend: one process that holds each model once and embeds the images of all decoding workers.

A worker has one request outstanding at a time, so the number of workers bounds the request queue.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Listener, answer_challenge, deliver_challenge
from typing import Any

from ...errors import ModelError
from ...utils.arrays import Pixels
from ...utils.timings import add_stage_timings, call_with_timings, measure_stage
from .batching import DynamicBatcher, ParallelRunner
from .client import Endpoint
from .encoder import OnnxNetwork, load_network
from .network import NetworkSpec

_POLL_INTERVAL_SECONDS = 0.25


class _BackendServer:
    def __init__(self, endpoint: Endpoint) -> None:
        self.last_connection: object = None
        self.connections: set[object] = set()
        self._key, self._load_lock = endpoint.key, threading.Lock()
        self._runners: dict[NetworkSpec, DynamicBatcher | ParallelRunner] = {}
        self._listener = Listener(endpoint.address, backlog=128)
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self) -> None:
        while True:
            threading.Thread(target=self._serve_connection, args=[self._listener.accept()], daemon=True).start()

    def _serve_connection(self, connection: Any) -> None:
        with connection, suppress(EOFError, OSError, AuthenticationError):
            # Authenticating here, and not in `accept`, keeps a stalled client from blocking the others.
            deliver_challenge(connection, self._key)
            answer_challenge(connection, self._key)
            self.connections.add(connection)
            self.last_connection = connection
            try:
                while True:
                    connection.send(call_with_timings(self._handle_request, *connection.recv()))
            finally:
                self.connections.remove(connection)

    def _handle_request(self, spec: NetworkSpec, images: Sequence[Pixels] | None) -> object:
        """Return the embeddings of `images`, or the preprocessor and dimension if it is None, or a `ModelError`."""
        try:
            runner = self._runners.get(spec) or self._load_runner(spec)
            if images is None:
                return runner.network.preprocessor, runner.network.dimension
            embeddings, seconds = runner.embed_images(images)
        except ModelError as error:
            return error
        except Exception as error:  # the runtimes' exception types cannot be unpickled without importing them
            return ModelError(f"the model {spec.model} failed: {error!r}")
        add_stage_timings({"infer": seconds})
        return embeddings

    def _load_runner(self, spec: NetworkSpec) -> DynamicBatcher | ParallelRunner:
        with self._load_lock:
            if spec not in self._runners:
                with measure_stage("load model"):
                    network = load_network(spec, onnx_thread_count=1)
                self._runners[spec] = (ParallelRunner if isinstance(network, OnnxNetwork) else DynamicBatcher)(network)
            return self._runners[spec]


def serve_requests(endpoint: Endpoint, idle_seconds: float) -> None:
    """Serve decoding workers at `endpoint`, and return when none has been connected for `idle_seconds`."""
    server, idle_polls = _BackendServer(endpoint), 0
    while idle_polls * _POLL_INTERVAL_SECONDS < idle_seconds:
        previous_connection = server.last_connection
        time.sleep(_POLL_INTERVAL_SECONDS)
        idle_polls = 0 if server.connections or server.last_connection is not previous_connection else idle_polls + 1
