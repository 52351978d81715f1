"""Image embeddings from a pretrained model, computed without importing torch in the caller's process."""

import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, Self

import numpy as np
from PIL import Image

from ...results import ProgressCallback, ignore_progress
from ...utils.arrays import Floats, Pixels
from ...utils.devices import (
    check_device,
    choose_device,
    may_have_gpu,
    require_torch,
    translate_torch_errors,
    unwrap_worker_result,
)
from ...utils.timings import measure_stage
from ...utils.workers import WorkerPool
from .. import prior
from ..choices import DEFAULT_MODELS
from ..preview import open_preview
from .client import RemoteNetwork, backend_connection
from .network import Network, NetworkSpec
from .onnx_runtime import OnnxTower, find_image_tower
from .preprocessing import Preprocessor
from .weights import ModelWeights, find_weights

_BATCH_SIZE = 32


class ImageEncoder:
    """Embeds images with a pretrained model, which is loaded on first use. It is thread-safe.

    Args:
        model: A hub name or a directory. None is the default model of the `neural` features.
        revision: A commit, or the digest of the directory. None is the cached revision, else the newest.
        device: One of `DEVICES`.
        use_float32: Compute in float32, instead of int8 on ONNX Runtime or float16 on a GPU.
        in_process: For workers: load the model in the calling process, or in the backend during a task of an
            `InferenceWorkerPool`. Otherwise torch runs in a child process, because it can crash beside FAISS.
        input_side: As for `Preprocessor.from_model`.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        revision: str | None = None,
        device: str = "auto",
        use_float32: bool = False,
        in_process: bool = False,
        input_side: int | None = None,
    ) -> None:
        self.model, self.revision = str(model or DEFAULT_MODELS["neural"]), revision
        self._device, self._use_float32, self._in_process, self._input_side = (
            device,
            use_float32,
            in_process,
            input_side,
        )
        self._load_lock = threading.Lock()
        self._network: Network | _TorchProcess | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the settings only: an unpickled encoder loads the model again."""
        create_encoder = partial(
            ImageEncoder,
            self.model,
            revision=self.revision,
            device=self._device,
            use_float32=self._use_float32,
            in_process=self._in_process,
            input_side=self._input_side,
        )
        return create_encoder, ()

    def download_model(
        self, progress: ProgressCallback = ignore_progress, extra_files: Sequence[str] = ()
    ) -> tuple[str, str]:
        """Download the files that are not cached, and pin the attributes `model` and `revision`.

        Args:
            progress: Receives the download's progress.
            extra_files: Names of further files to download, such as a tokenizer.

        Returns:
            The resolved model and revision.

        Raises:
            InputError: The device is unknown.
            ModelError: The model cannot be found or downloaded, or has another revision.
        """
        check_device(self._device)
        weights = find_weights(self.model, self.revision, progress=progress, extra_files=extra_files)
        self.model, self.revision = weights.model, weights.revision
        return self.model, self.revision

    def load_model(self) -> "Network | _TorchProcess":
        """Load the model unless it is loaded, and return it.

        Raises:
            ModelError: The model or the device cannot be used.
        """
        with self._load_lock:
            if self._network is None:
                if self.revision is None:
                    self.download_model()
                spec = NetworkSpec(self.model, self.revision, self._device, self._use_float32, self._input_side)
                if self._in_process:
                    connection = backend_connection.get()
                    self._network = RemoteNetwork(connection, spec) if connection else _load_cached_network(spec)
                elif _needs_torch(weights := find_weights(self.model, self.revision), self._device):
                    self._network = _TorchProcess(spec)
                else:
                    self._network = OnnxNetwork(weights, self._use_float32, self._input_side)
            return self._network

    def embed_images(self, images: Iterable[Image.Image]) -> Floats:
        """Return the (n, dimension) float32 unit embeddings of `images`, which are consumed lazily.

        Raises:
            ModelError: The model cannot be loaded, or failed.
        """
        network = self.load_model()
        pixel_arrays = map(measure_stage("preprocess")(network.preprocessor.resize_image), images)
        batches = iter(lambda: list(islice(pixel_arrays, _BATCH_SIZE)), [])
        embeddings = (
            network.embed_batches(batches)
            if isinstance(network, _TorchProcess)
            else (embedding for batch in batches for embedding in network.embed_pixels(batch))
        )
        return np.array(list(embeddings), np.float32).reshape(-1, network.dimension)

    def close(self) -> None:
        """Unload the model. The next `embed_images` loads it again."""
        if isinstance(self._network, _TorchProcess):
            self._network.pool.close()
        self._network = None

    def __enter__(self) -> Self:
        self.load_model()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


class OnnxNetwork:
    """DINOv2 or SigLIP's image tower on ONNX Runtime.

    Args:
        weights: The model's files.
        use_float32: Do not quantize to int8.
        input_side: As for `Preprocessor.from_model`.
        thread_count: As for `open_session`.

    Raises:
        ModelError: The model's files are damaged or incomplete.
    """

    def __init__(
        self, weights: ModelWeights, use_float32: bool, input_side: int | None, thread_count: int | None = None
    ) -> None:
        self.preprocessor = preprocessor = Preprocessor.from_model(weights, input_side)

        def make_example() -> Floats:
            return preprocessor.normalize_pixels(
                preprocessor.resize_image(open_preview(prior.generate_prior_previews()[0]))
            )

        self._tower = OnnxTower(
            weights,
            find_image_tower(weights) or "",
            make_example,
            use_float32=use_float32,
            cache_suffix=f"-{input_side}" if input_side else "",
            thread_count=thread_count,
        )
        self.dimension = int(weights.config.get("vision_config", weights.config).get("hidden_size", 768))

    @measure_stage("infer")
    def embed_pixels(self, images: Sequence[Pixels]) -> list[Floats]:
        """Return a (dimension,) unit embedding for each of the (height, width, 3) uint8 `images`."""
        return [self._tower(self.preprocessor.normalize_pixels(pixels)) for pixels in images]


class _TorchProcess:
    def __init__(self, spec: NetworkSpec) -> None:
        self.pool, self._spec = WorkerPool(1, idle_seconds=None, runs_model=True), spec
        self.preprocessor, self.dimension = unwrap_worker_result(self.pool.run_task(_describe_worker_network, spec))

    def embed_batches(self, batches: Iterable[Sequence[Pixels]]) -> Iterable[Floats]:
        """Yield each image's embedding. The next of `batches` is prepared while the model runs."""
        return (
            unwrap_worker_result(embedding)
            for _, embedding in self.pool.map(partial(_embed_in_worker, self._spec), batches)
        )


def _needs_torch(weights: ModelWeights, device: str) -> bool:
    if find_image_tower(weights) and (device == "cpu" or (device == "auto" and not may_have_gpu())):
        return False
    require_torch(device)
    return True


def load_network(spec: NetworkSpec, onnx_thread_count: int | None = None) -> Network:
    """Choose the runtime and the device for `spec`, and load its model into this process, which may import torch.

    Args:
        spec: The model and its settings.
        onnx_thread_count: Threads per call, if the runtime is ONNX Runtime. None is the process's share of the cores.

    Raises:
        ModelError: The model or the device cannot be used.
    """
    model, revision, device, use_float32, input_side = spec
    weights = find_weights(model, revision)
    if _needs_torch(weights, device):
        with translate_torch_errors("the device cannot be used"):
            device = choose_device(device)
        if device != "cpu" or not find_image_tower(weights):
            with translate_torch_errors(f"the model {model} cannot be used"):
                from .torch_network import TorchNetwork

                return TorchNetwork(weights, device, use_float32=use_float32, input_side=input_side)
    return OnnxNetwork(weights, use_float32, input_side, onnx_thread_count)


_load_cached_network = lru_cache(maxsize=len(DEFAULT_MODELS))(load_network)


def _describe_worker_network(spec: NetworkSpec) -> tuple[Preprocessor, int]:
    return _load_cached_network(spec).preprocessor, _load_cached_network(spec).dimension


def _embed_in_worker(spec: NetworkSpec, images: Sequence[Pixels]) -> list[Floats]:
    return _load_cached_network(spec).embed_pixels(images)
