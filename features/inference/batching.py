"""Scheduling of concurrent requests on one model: dynamic batching for torch, a thread pool for ONNX Runtime."""

import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ...utils.arrays import Floats, Pixels
from ...utils.threads import count_usable_cores
from .network import Network

MAX_BATCH_SIZE = 256

Response = tuple[Floats, float]  # (n, width) embeddings, and the seconds that they took


class DynamicBatcher:
    """Runs `network` on one thread. Requests that arrive while it is busy are merged into its next batch."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._requests = queue.SimpleQueue[tuple[Sequence[Pixels], Future[Response]]]()
        threading.Thread(target=self._run_batches, daemon=True).start()

    def embed_images(self, images: Sequence[Pixels]) -> Response:
        """Return the embeddings of (height, width, 3) uint8 `images`, and their share of the batch's seconds."""
        future = Future[Response]()
        self._requests.put((images, future))
        return future.result()

    def _run_batches(self) -> None:
        while True:
            requests = [self._requests.get()]
            while not self._requests.empty() and sum(len(images) for images, _ in requests) < MAX_BATCH_SIZE:
                requests.append(self._requests.get())
            start_time = time.perf_counter()
            try:
                embeddings = np.stack(self.network.embed_pixels([image for images, _ in requests for image in images]))
            except Exception as error:
                for _, future in requests:
                    future.set_exception(error)
                continue
            seconds_per_image, offset = (time.perf_counter() - start_time) / len(embeddings), 0
            for images, future in requests:
                future.set_result((embeddings[offset : offset + len(images)], seconds_per_image * len(images)))
                offset += len(images)


class ParallelRunner:
    """Runs a single-threaded `network` on every core, one image per call: ONNX Runtime is no faster on a batch."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._threads = ThreadPoolExecutor(count_usable_cores())

    def embed_images(self, images: Sequence[Pixels]) -> Response:
        """Return the embeddings of (height, width, 3) uint8 `images`, and the sum of the threads' seconds."""
        embeddings, seconds = zip(*self._threads.map(self._embed_image, images), strict=True)
        return np.stack(embeddings), sum(seconds)

    def _embed_image(self, image: Pixels) -> tuple[Floats, float]:
        start_time = time.perf_counter()
        return self.network.embed_pixels([image])[0], time.perf_counter() - start_time
