"""The parts of a feature space: how descriptors are extracted, how they are indexed, and how a model is loaded."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..pca.basis import Basis
from ..results import ProgressCallback
from ..utils.arrays import Floats, l2_normalize
from .descriptors import Descriptors, DescriptorSet
from .preview import MIN_PREVIEW_AREA, open_preview

MAX_EXACT_SEARCH_SIZE = 20_000  # up to this many images, a global index has one inverted list and is exact
_EXTRACTION_BATCH_SIZE = 32


class ImageBatch:
    """A batch of images in each form that extractors start from. A form is computed once, on first use.

    Args:
        previews: The preview JPEG of each image.
        originals: The decoded original of each image. Only a `ModelExtractor` reads them.
    """

    def __init__(self, previews: Sequence[bytes], originals: Sequence[Image.Image]) -> None:
        self._previews, self.originals = previews, originals

    @cached_property
    def rgb_images(self) -> list[Image.Image]:
        """The decoded previews."""
        return [open_preview(preview) for preview in self._previews]

    @cached_property
    def gray_images(self) -> list[Image.Image]:
        """The decoded previews in mode L."""
        return [image.convert("L") for image in self.rgb_images]

    @cached_property
    def rgb_squares(self) -> NDArray[np.uint8]:
        """The previews resized to shape (n, 64, 64, 3)."""
        data = b"".join(image.resize((64, 64), Image.Resampling.BOX).tobytes() for image in self.rgb_images)
        return np.frombuffer(data, np.uint8).reshape(-1, 64, 64, 3)

    @cached_property
    def gray_squares(self) -> NDArray[np.float32]:
        """The luminance of `rgb_squares`, of shape (n, 64, 64) and from 0 to 255."""
        stacked = Image.fromarray(self.rgb_squares.reshape(-1, 64, 3)).convert("L")
        return np.asarray(stacked).astype(np.float32).reshape(-1, 64, 64)


class FeatureExtractor(ABC):
    """Computes the descriptors of one feature space.

    Attributes:
        recipe: The stored name of these exact descriptors. Any change to their values needs a new name.
        decode_area: The smallest area, in pixels, at which an original must be decoded for this extractor.
    """

    recipe: str
    decode_area: int = MIN_PREVIEW_AREA

    @abstractmethod
    def extract_descriptors(self, batch: ImageBatch) -> list[Descriptors]:
        """Return the descriptors of each image of `batch`."""


class ModelReference(NamedTuple):
    """A pretrained model. A `name` of None selects the space's default, and a `revision` of None the newest."""

    name: str | None
    revision: str | None = None


class TextEmbedding(NamedTuple):
    """A text as a unit `vector` of shape (d,).

    `compute_relevance` maps its cosines with image embeddings to 0..1, where a value above 0.5 is a match.
    """

    vector: Floats
    compute_relevance: Callable[[Floats], Floats]


class ModelExtractor(FeatureExtractor):
    """An extractor that runs a pretrained model on originals. Its methods raise `ModelError` if that fails."""

    @abstractmethod
    def __init__(self, model: ModelReference, device: str, *, in_process: bool = False) -> None:
        """Select `model` and `device` without loading anything.

        With `in_process`, the model runs in the process that calls it, which is meant for workers. Otherwise
        the extractor starts a process of its own if the model needs torch.
        """

    @abstractmethod
    def download_model(self, progress: ProgressCallback) -> ModelReference:
        """Download the model unless it is cached, calling `progress`, and return its exact name and revision."""

    @abstractmethod
    def load_model(self) -> None:
        """Load the model, so that a failure is reported before any image is read."""

    def prepare_model(self) -> None:
        """Load a newly selected model, and build everything that is built only once."""
        self.load_model()

    @abstractmethod
    def close(self) -> None:
        """End the model's process, if it has one."""


class TextImageExtractor(ModelExtractor):
    """A model that embeds text in the same space as images."""

    @abstractmethod
    def embed_text(self, text: str) -> TextEmbedding:
        """Return the embedding of `text`."""


@dataclass(frozen=True)
class ProjectionConfig:
    """How descriptors become the vectors of a FAISS index. It is stored with each basis.

    Attributes:
        rank: The number of principal components.
        whiten: The whitening exponent, from 0 (none) to 1 (unit variance).
        normalize: Whether vectors are scaled to unit length.
        is_local: Whether an image has many descriptors, each with a keypoint geometry, instead of one.
    """

    rank: int
    whiten: float
    normalize: bool = True
    is_local: bool = False

    def project_descriptors(self, basis: Basis, descriptors: NDArray[Any]) -> Floats:
        """Project (n, d) `descriptors` on `basis`, giving (n, `rank`) vectors that are zero beyond its last axis."""
        vectors = np.zeros((len(descriptors), self.rank), np.float32)
        vectors[:, : basis.rank] = basis.project_vectors(descriptors, whiten=self.whiten)
        return l2_normalize(vectors) if self.normalize else vectors


class IndexLayout(NamedTuple):
    """The number of inverted lists of a FAISS index, and the bytes of its product codes if it uses those."""

    list_count: int
    code_size: int | None = None


def choose_global_layout(image_count: int) -> IndexLayout:
    """Return the layout of an index with one vector for each of `image_count` images."""
    return IndexLayout(1 if image_count <= MAX_EXACT_SEARCH_SIZE else round(math.sqrt(image_count) / 2))


@dataclass(frozen=True)
class IndexConfig:
    """How a space's basis and FAISS index are trained.

    Attributes:
        projection: The projection of newly trained bases.
        choose_layout: Maps the planned number of images to the index layout.
        min_training_size: With fewer images than this, synthetic descriptors are added to the training sample.
    """

    projection: ProjectionConfig
    choose_layout: Callable[[int], IndexLayout] = choose_global_layout
    min_training_size: int = 256


def compute_squared_cosine(query: Floats, candidates: Floats) -> Floats:
    """Score unit (n, k) `candidates` against a unit (k,) `query`, from 0 to 1.

    Squaring lets one closely matching space outweigh several loosely matching ones.
    """
    return np.asarray((candidates @ query).clip(0, 1) ** 2)


@dataclass(frozen=True)
class RankingConfig:
    """How a global space contributes to a search.

    Attributes:
        weight: Its share of the appearance score.
        is_semantic: Whether it ranks by subject, which outweighs appearance.
        compute_similarity: Scores (n, k) stored vectors against a (k,) query vector, from 0 to 1.
        enumerate_orientations: Maps a descriptor to its versions in the leading `ORIENTATIONS`, if the space
            proposes whole-image copies.
    """

    weight: float = 0.0
    is_semantic: bool = False
    compute_similarity: Callable[[Floats, Floats], Floats] = compute_squared_cosine
    enumerate_orientations: Callable[[Floats], Floats] | None = None


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """One way to describe images.

    Attributes:
        name: The name that users and the database know it by.
        extractor: An extractor that reads previews; or the class of one that runs a model on originals.
        index: How its vectors are indexed.
        ranking: How it is scored.
        image_shape: The (height, width) of a descriptor, if that is a grayscale image.
    """

    name: str
    extractor: FeatureExtractor | type[ModelExtractor]
    index: IndexConfig
    ranking: RankingConfig = RankingConfig()
    image_shape: tuple[int, int] | None = None

    @property
    def recipe(self) -> str:
        """The stored name of its descriptors."""
        return self.extractor.recipe

    @property
    def requires_model(self) -> bool:
        """Whether its descriptors are a model's embeddings, which are stored because previews cannot supply them."""
        return isinstance(self.extractor, type)

    @property
    def supports_text(self) -> bool:
        """Whether it can be searched by text."""
        return isinstance(self.extractor, type) and issubclass(self.extractor, TextImageExtractor)

    def create_model_extractor(self, model: ModelReference, device: str, *, in_process: bool = False) -> ModelExtractor:
        """Return the extractor of a space that `requires_model`; `model`, `device` and `in_process` are passed on."""
        assert isinstance(self.extractor, type)
        return self.extractor(model, device, in_process=in_process)


def select_preview_extractors(spaces: Sequence[FeatureSpace]) -> list[FeatureExtractor]:
    """Return the extractors of those `spaces` that require no model."""
    return [space.extractor for space in spaces if isinstance(space.extractor, FeatureExtractor)]


def run_extractors(
    extractors: Sequence[FeatureExtractor], previews: Sequence[bytes], originals: Sequence[Image.Image] = ()
) -> list[DescriptorSet]:
    """Run every extractor on every image.

    Args:
        extractors: The extractors to run.
        previews: The preview JPEG of each image.
        originals: The decoded original of each image; needed only if an extractor runs a model.

    Returns:
        For each image, its descriptors by recipe.
    """
    descriptor_sets: list[DescriptorSet] = [{} for _ in previews]
    for start in range(0, len(previews), _EXTRACTION_BATCH_SIZE):
        window = slice(start, start + _EXTRACTION_BATCH_SIZE)
        batch = ImageBatch(previews[window], originals[window])
        for extractor in extractors:
            for descriptor_set, descriptors in zip(
                descriptor_sets[window], extractor.extract_descriptors(batch), strict=True
            ):
                descriptor_set[extractor.recipe] = descriptors
    return descriptor_sets
