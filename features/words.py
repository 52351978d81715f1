"""The `words` space: SigLIP 2's embedding of the original, which ranks by subject and answers text queries."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..results import ProgressCallback
from ..utils.arrays import Floats
from .base import FeatureSpace, IndexConfig, ModelReference, ProjectionConfig, TextEmbedding, TextImageExtractor
from .choices import DEFAULT_MODELS
from .neural import SEMANTIC_RANKING, EmbeddingExtractor

if TYPE_CHECKING:
    from .inference.text import TextEncoder

# The logit at which an image matches with probability 0.5, and the temperature of that sigmoid. The model was
# calibrated on whole captions among thousands, so a true match of a few words can have a negative logit.
_MATCH_LOGIT, _TEMPERATURE = -3.5, 2.0


class SiglipExtractor(EmbeddingExtractor, TextImageExtractor):
    """Embeds images and text with the two towers of a SigLIP model."""

    recipe, default_model = "words/1", DEFAULT_MODELS["words"]

    def download_model(self, progress: ProgressCallback) -> ModelReference:
        """Download the model and its tokenizer, calling `progress`, and return the exact name and revision."""
        from .inference.text import TOKENIZER_FILE

        return ModelReference(*self.encoder.download_model(progress, extra_files=[TOKENIZER_FILE]))

    def prepare_model(self) -> None:
        """Load the image tower, and build the text tower's graph now instead of in the first search."""
        self.embed_text("")
        super().prepare_model()

    def embed_text(self, text: str) -> TextEmbedding:
        """Return the embedding of `text`."""
        return TextEmbedding(self._text_encoder.embed_text(text), self._compute_relevance)

    def _compute_relevance(self, cosines: Floats) -> Floats:
        return np.asarray(
            (1 + np.tanh((self._text_encoder.compute_logits(cosines) - _MATCH_LOGIT) / _TEMPERATURE / 2)) / 2
        )

    @cached_property
    def _text_encoder(self) -> "TextEncoder":
        from .inference.text import TextEncoder
        from .inference.weights import find_weights

        return TextEncoder(find_weights(self.encoder.model, self.encoder.revision))


SPACE = FeatureSpace("words", SiglipExtractor, IndexConfig(ProjectionConfig(rank=256, whiten=0.0)), SEMANTIC_RANKING)
