"""Any image model of transformers, on any device. This module imports torch, so only workers may import it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from ...errors import ModelError
from ...utils.devices import translate_torch_errors
from ...utils.timings import measure_stage
from .preprocessing import Preprocessor
from .weights import ModelWeights

# By model type. Loading only the image tower of SigLIP 2 skips three quarters of its weights.
_IMAGE_TOWER_CLASSES = {"siglip": "SiglipVisionModel"}
_OPTIONAL_WEIGHTS = ("pooler.", "mask_token", "num_batches_tracked")  # weights that a checkpoint may lack


class TorchNetwork:
    """An image model loaded with transformers.

    Args:
        weights: The model's files.
        device: "cpu", "cuda" or "mps".
        use_float32: Compute in float32 on a GPU too, instead of float16.
        input_side: As for `Preprocessor.from_model`.

    Raises:
        ModelError: Weights are missing, or the model does not map an image to a deterministic embedding.
    """

    def __init__(self, weights: ModelWeights, device: str, *, use_float32: bool, input_side: int | None = None) -> None:
        self.preprocessor = preprocessor = Preprocessor.from_model(weights, input_side)
        self._weights, self._device = weights, device
        self._batch_size = 256 if device == "cuda" else 32
        self._mean, self._std = (
            torch.tensor(values, device=device)[:, None, None] for values in (preprocessor.mean, preprocessor.std)
        )
        self._load_model(torch.float32 if use_float32 or device == "cpu" else torch.float16)
        example = np.random.default_rng(0).integers(0, 256, (*preprocessor.size[::-1], 3), np.uint8)
        try:
            first, second = self._embed_batch(np.stack([example, example]))
        except Exception as error:  # a non-image model can raise any exception type
            raise ModelError(f"it does not map an image to an embedding ({error})") from error
        if first @ second < 0.999:
            raise ModelError("it returns different embeddings for the same image")
        self.dimension = len(first)

    @measure_stage("infer")
    def embed_pixels(self, images: Sequence[NDArray[np.uint8]]) -> list[NDArray[np.float32]]:
        """Return a (dimension,) unit embedding for each of the (height, width, 3) uint8 `images`.

        The batch size is permanently halved whenever the device runs out of memory.

        Raises:
            ModelError: The model failed, or one image does not fit in the device's memory.
        """
        embeddings: list[NDArray[np.float32]] = []
        with translate_torch_errors("torch failed"):
            while batch := images[len(embeddings) : len(embeddings) + self._batch_size]:
                try:
                    embeddings.extend(self._embed_batch(np.stack(batch)))
                except torch.OutOfMemoryError:
                    if len(batch) == 1:
                        raise
                    self._batch_size = len(batch) // 2
        return embeddings

    def _embed_batch(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Map (n, height, width, 3) uint8 `pixels` to (n, dimension) unit embeddings."""
        with torch.inference_mode():
            values = (torch.tensor(pixels, device=self._device).permute(0, 3, 1, 2) - self._mean) / self._std
            pooled = self._pool_output(self._forward(pixel_values=values.to(self._dtype))).float()
            embeddings: NDArray[np.float32] = torch.nn.functional.normalize(pooled).cpu().numpy()
        if np.isfinite(embeddings).all():
            return embeddings
        if self._dtype != torch.float16:
            raise ModelError("the model's embeddings contain NaN or infinity")
        self._load_model(torch.float32)  # some models overflow float16
        return self._embed_batch(pixels)

    def _load_model(self, dtype: Any) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        class_name = self._weights.projection_class_name or _IMAGE_TOWER_CLASSES.get(
            self._weights.config.get("model_type", ""), ""
        )
        model_class = getattr(transformers, class_name, transformers.AutoModel)
        model, loading_info = model_class.from_pretrained(
            self._weights.directory,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
        # transformers fills missing weights with random ones, which would differ on every load.
        missing_keys = loading_info["missing_keys"]
        if required_keys := [key for key in missing_keys if not any(part in key for part in _OPTIONAL_WEIGHTS)]:
            raise ModelError(f"its weights lack {min(required_keys)}")
        self._has_trained_pooler = not any("pooler." in key for key in missing_keys)
        model = model.to(self._device).eval()
        self._forward = getattr(model, "get_image_features", model)  # the image tower of a CLIP-style model
        self._dtype = dtype

    def _pool_output(self, output: Any) -> Any:
        if getattr(output, "image_embeds", None) is not None:
            return output.image_embeds
        if self._has_trained_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.flatten(2).mean(2)
