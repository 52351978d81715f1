"""The `neural` space: a pretrained model's embedding of the original."""

import numpy as np

from ..results import ProgressCallback
from ..utils.arrays import Floats, l2_normalize
from .base import FeatureSpace, ImageBatch, IndexConfig, ModelExtractor, ModelReference, ProjectionConfig, RankingConfig
from .choices import DEFAULT_MODELS
from .descriptors import Descriptors, split_global_descriptors
from .preview import DECODE_AREA

_EXPANSION_NEIGHBOR_COUNT = 2
_EXPANSION_EXPONENT = 3
_DUPLICATE_COSINE = 0.98  # a candidate above this is a copy of the query, and adds no information


class EmbeddingExtractor(ModelExtractor):
    """Extracts the global embedding of an image model. The arguments are those of `ModelExtractor`."""

    recipe, decode_area = "neural/1", DECODE_AREA
    default_model = DEFAULT_MODELS["neural"]

    def __init__(self, model: ModelReference, device: str, *, in_process: bool = False) -> None:
        from .inference.encoder import ImageEncoder

        name = model.name or self.default_model
        self.encoder = ImageEncoder(name, revision=model.revision, device=device, in_process=in_process)

    def extract_descriptors(self, batch: ImageBatch) -> list[Descriptors]:
        """Return the embedding of each original in `batch`, rounded to float16 as stored, so refits reproduce it."""
        return split_global_descriptors(
            self.encoder.embed_images(batch.originals).astype(np.float16).astype(np.float32)
        )

    def download_model(self, progress: ProgressCallback) -> ModelReference:
        """Download the model unless it is cached, calling `progress`, and return its exact name and revision."""
        return ModelReference(*self.encoder.download_model(progress))

    def load_model(self) -> None:
        """Load the image model."""
        self.encoder.load_model()

    def close(self) -> None:
        """End the model's process, if it has one."""
        self.encoder.close()


def expand_query(query: Floats, candidates: Floats) -> Floats:
    """Alpha-weighted query expansion: move the unit (k,) `query` toward the nearest unit (n, k) `candidates`."""
    cosines = candidates @ query
    weights = np.where(cosines < _DUPLICATE_COSINE, cosines.clip(min=0) ** _EXPANSION_EXPONENT, 0)
    nearest = np.argsort(-weights, kind="stable")[:_EXPANSION_NEIGHBOR_COUNT]
    return l2_normalize(query + weights[nearest] @ candidates[nearest])


def compute_similarity(query: Floats, candidates: Floats) -> Floats:
    """Return the cosines of unit (n, k) `candidates` with the expanded (k,) `query`, mapped to 0..1."""
    return np.asarray((candidates @ expand_query(query, candidates) + 1) / 2, np.float32)


SEMANTIC_RANKING = RankingConfig(is_semantic=True, compute_similarity=compute_similarity)
SPACE = FeatureSpace(
    "neural", EmbeddingExtractor, IndexConfig(ProjectionConfig(rank=128, whiten=0.0)), SEMANTIC_RANKING
)
