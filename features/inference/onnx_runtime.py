"""Inference on ONNX Runtime. A model's int8 graph is built once from its published weights, and cached."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock
from safetensors import safe_open

from ...errors import ModelError
from ...utils.arrays import Floats, l2_normalize
from ...utils.files import write_atomically
from .weights import ModelWeights

log = logging.getLogger("eigenlens")

_GRAPH_VERSION = 1  # part of the cache key: increment it with any change to the graphs
_MIN_INT8_COSINE = 0.98  # to float32; a processor with inaccurate int8 arithmetic falls far below it
# For each model type: its image tower's key in `GRAPH_BUILDERS`, a required weight, and the required config values.
_IMAGE_TOWERS: dict[str, tuple[str, str, dict[str, object]]] = {
    "dinov2": (
        "dinov2",
        "encoder.layer.0.attention.attention.key.bias",
        {"hidden_act": "gelu", "use_swiglu_ffn": False},
    ),
    "siglip": ("siglip_pictures", "vision_model.head.probe", {"hidden_act": "gelu_pytorch_tanh"}),
}


class TensorReader:
    """Reads the safetensors files of `weights` on demand.

    Raises:
        ModelError: A file is truncated or damaged.
    """

    def __init__(self, weights: ModelWeights) -> None:
        try:
            files = [safe_open(path, "np") for path in weights.tensor_files]
        except Exception as error:  # safetensors' exception type derives directly from Exception
            raise ModelError(
                f"the weights in {weights.directory} are truncated or damaged ({error}); download them again"
            ) from None
        self._files = {name: file for file in files for name in file.keys()}  # noqa: SIM118

    def has_float_tensor(self, name: str) -> bool:
        """Return whether the tensor `name` exists and is float32 or float16."""
        return name in self._files and self.open_slice(name).get_dtype() in ("F32", "F16")

    def open_slice(self, name: str) -> Any:
        """Return a view of the tensor `name` that reads only what is sliced from it.

        Raises:
            KeyError: There is no such tensor.
        """
        return self._files[name].get_slice(name)

    def __call__(self, name: str) -> Floats:
        """Return the tensor `name` as float32, or raise `ModelError` if there is none."""
        if name not in self._files:
            raise ModelError(f"the model's weights lack {name}")
        return np.asarray(self._files[name].get_tensor(name), np.float32)


def find_image_tower(weights: ModelWeights) -> str | None:
    """Return the key in `GRAPH_BUILDERS` of the image tower of `weights`, or None if the model needs torch."""
    name, required_weight, required_config = _IMAGE_TOWERS.get(weights.config.get("model_type", ""), (None, "", {}))
    settings = weights.config.get("vision_config", weights.config)
    is_supported = name and all(settings.get(key, value) == value for key, value in required_config.items())
    return name if is_supported and TensorReader(weights).has_float_tensor(required_weight) else None


class OnnxTower:
    """One tower of a model in an ONNX Runtime session. It is thread-safe.

    On loading, the int8 graph is compared with float32 on this processor, and float32 is used if they disagree.

    Args:
        weights: The model's files.
        name: A key of `GRAPH_BUILDERS`.
        make_example: Returns a typical input, without the batch axis. It fixes the input shape.
        use_float32: Do not quantize.
        cache_suffix: Distinguishes the cache files of graphs that differ in input shape.
        thread_count: As for `open_session`.

    Raises:
        ModelError: The weights or the cached graph cannot be loaded.
    """

    def __init__(
        self,
        weights: ModelWeights,
        name: str,
        make_example: Callable[[], Floats],
        *,
        use_float32: bool = False,
        cache_suffix: str = "",
        thread_count: int | None = None,
    ) -> None:
        self._weights, self._name, self._cache_suffix, self.quantized = weights, name, cache_suffix, not use_float32
        if self.quantized:
            graph_path, example, expected = self._ensure_cached_graph(make_example)
            self._session = open_session(graph_path, thread_count)
            if not self(example) @ expected > _MIN_INT8_COSINE:
                log.warning(
                    "In int8, %s is inaccurate on this processor; using float32, which is slower.", weights.model
                )
                self.quantized = False
        if not self.quantized:
            self._session = open_session(self._build_graph(make_example(), quantized=False), thread_count)

    def __call__(self, values: Floats) -> Floats:
        """Return the (dimension,) unit embedding of one input."""
        return l2_normalize(self._session.run(None, {"input": values[None]})[0].ravel())

    def _ensure_cached_graph(self, make_example: Callable[[], Floats]) -> tuple[Path, Floats, Floats]:
        """Return the int8 graph's path, an example input and its float32 embedding, building them if not cached."""
        cache_directory = Path(os.environ.get("EIGENLENS_CACHE") or platformdirs.user_cache_path("eigenlens", False))
        graph_path = (
            cache_directory / f"{self._name}{self._cache_suffix}-{self._weights.revision}-{_GRAPH_VERSION}.onnx"
        )
        reference_path = graph_path.with_suffix(".npz")
        if not (graph_path.exists() and reference_path.exists()):
            cache_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(graph_path.with_suffix(".lock")):
                if not (graph_path.exists() and reference_path.exists()):
                    self._session = open_session(self._build_graph(example := make_example(), quantized=False))
                    with write_atomically(reference_path) as file:
                        np.savez(file, example=example, expected=self(example))
                    del self._session
                    with write_atomically(graph_path) as file:
                        file.write(self._build_graph(example, quantized=True))
        with np.load(reference_path) as saved:
            return graph_path, saved["example"], saved["expected"]

    def _build_graph(self, example: Floats, *, quantized: bool) -> bytes:
        from .graph_builder import GraphBuilder
        from .graphs import GRAPH_BUILDERS

        graph, shape = GraphBuilder(TensorReader(self._weights), quantized=quantized), (1, *example.shape)
        return graph.serialize_model([GRAPH_BUILDERS[self._name](graph, self._weights.config, shape)], shape)


def open_session(graph: Path | bytes, thread_count: int | None = None) -> Any:
    """Return an ONNX Runtime session. Every graph is opened here, so only this function names an execution provider.

    Args:
        graph: The graph's file, or its serialized bytes.
        thread_count: Threads per call. None is the process's share of the cores.

    Raises:
        ModelError: The graph cannot be loaded.
    """
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")  # set for workers by their pool
    options.intra_op_num_threads = thread_count or (int(thread_limit) if thread_limit.isdecimal() else 0)
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exception types have no other common base
        remedy = f"; delete {graph} to have it rebuilt" if isinstance(graph, Path) else ""
        raise ModelError(f"the model cannot be run ({str(error).partition(chr(10))[0]}){remedy}") from None
