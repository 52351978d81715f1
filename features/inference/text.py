"""SigLIP 2's text embeddings, which share a space with its image embeddings."""

import unicodedata

import numpy as np
from sentencepiece import SentencePieceProcessor

from ...errors import ModelError
from ...utils.arrays import Floats
from .onnx_runtime import OnnxTower, TensorReader, find_image_tower
from .weights import ModelWeights

TOKENIZER_FILE = "tokenizer.model"
_TOKEN_EMBEDDING_WEIGHT = "text_model.embeddings.token_embedding.weight"


class TextEncoder:
    """Embeds text with SigLIP 2's text tower on ONNX Runtime.

    Args:
        weights: The model's files, including `TOKENIZER_FILE`.
        use_float32: Do not quantize to int8.

    Raises:
        ModelError: The model is not a fixed-resolution SigLIP 2, or its tokenizer is missing.
    """

    def __init__(self, weights: ModelWeights, *, use_float32: bool = False) -> None:
        if find_image_tower(weights) != "siglip_pictures" or not (weights.directory / TOKENIZER_FILE).is_file():
            raise ModelError(
                f"text search needs a fixed-resolution SigLIP 2 model with its {TOKENIZER_FILE}, "
                f"and {weights.model} is not one"
            )
        self._tensors = tensors = TensorReader(weights)
        self._tokenizer = SentencePieceProcessor(model_proto=(weights.directory / TOKENIZER_FILE).read_bytes())
        self._context_length = tensors.open_slice("text_model.embeddings.position_embedding.weight").get_shape()[0]
        self._scale, self._bias = np.exp(tensors("logit_scale").item()), tensors("logit_bias").item()
        self._tower = OnnxTower(
            weights, "siglip_text", lambda: self._embed_tokens("a heron by an old mill"), use_float32=use_float32
        )

    def embed_text(self, text: str) -> Floats:
        """Return the (dimension,) unit embedding of `text`, lowercased and truncated to about fifty words."""
        return self._tower(self._embed_tokens(text))

    def compute_logits(self, cosines: Floats) -> Floats:
        """Convert text-to-image `cosines` to the model's log odds that the text is the image's caption."""
        return np.asarray(cosines * self._scale + self._bias, np.float32)

    def _embed_tokens(self, text: str) -> Floats:
        normalized_text = " ".join(unicodedata.normalize("NFC", text).lower().split()).encode(errors="replace")
        tokens = [*self._tokenizer.encode(normalized_text)[: self._context_length - 1], self._tokenizer.eos_id()]
        tokens += [self._tokenizer.pad_id()] * (self._context_length - len(tokens))
        # The table has a quarter of a million rows, so only those of these tokens are read.
        table = self._tensors.open_slice(_TOKEN_EMBEDDING_WEIGHT)
        token_embeddings = {token: table[token : token + 1] for token in set(tokens)}
        return np.concatenate([token_embeddings[token] for token in tokens], dtype=np.float32)
