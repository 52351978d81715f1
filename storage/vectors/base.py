"""The `VectorStore` protocol, and the values that pass through it."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...features.base import FeatureSpace
from ...features.descriptors import Descriptors, DescriptorSet, Neighbors
from ...features.preview import PreviewRecord
from ...utils.arrays import Floats, Ids

BATCH_SIZE = 2048  # images that a bulk operation holds in memory and commits at a time


class NeighborRequest(NamedTuple):
    """Asks for the `k` nearest neighbors of each of the (n, rank) `queries`, in `nprobe` lists of a space's index."""

    space_name: str
    queries: Floats
    k: int
    nprobe: int


class DescribedImage(NamedTuple):
    """An image as a vector store receives it: its content `digest`, full upright size, `preview` and `descriptors`.

    `descriptors` may be serialized, so that a process that only forwards it does not pay for unpickling arrays.
    """

    digest: bytes
    width: int
    height: int
    preview: bytes
    descriptors: DescriptorSet | bytes

    def load_descriptors(self) -> DescriptorSet:
        """Return the descriptors, deserializing them if necessary."""
        if not isinstance(self.descriptors, bytes):
            return self.descriptors
        arrays = pickle.loads(self.descriptors).items()
        return {recipe: Descriptors(values.astype(np.float32), geometry) for recipe, (values, geometry) in arrays}

    def serialize_descriptors(self) -> "DescribedImage":
        """Return a copy whose descriptors are serialized, in float16."""
        arrays = {
            recipe: (descriptors.values.astype(np.float16), descriptors.geometry)
            for recipe, descriptors in self.load_descriptors().items()
        }
        return self._replace(descriptors=pickle.dumps(arrays))


class VectorStore(Protocol):
    """Holds the previews, embeddings, projected codes and FAISS indexes of a library's images, by image id.

    A store belongs to one session. Searching needs a read session, and modifying needs a write session. Methods
    that modify commit by themselves, except for `add_images`. A missing shard raises `LibraryError`.
    """

    @property
    def is_remote(self) -> bool:
        """Whether images are sent to other machines, so their descriptors are best passed in serialized."""

    def search_neighbors(self, requests: Sequence[NeighborRequest]) -> list[Neighbors]:
        """Return the neighbors for each of `requests`, among the images that the session's filter matches."""

    def read_vectors(self, space_names: Sequence[str], image_ids: Iterable[int]) -> list[tuple[Floats, Ids]]:
        """For each global space of `space_names`, return the (n, rank) vectors of `image_ids` and their sorted ids."""

    def read_previews(self, image_ids: Iterable[int]) -> dict[int, PreviewRecord]:
        """Return the previews of those `image_ids` that exist, keyed by id."""

    def read_descriptors(self, spaces: Sequence[FeatureSpace], image_ids: Sequence[int]) -> dict[int, DescriptorSet]:
        """Return the descriptors in `spaces` of those `image_ids` that have any, from previews and embeddings."""

    def add_images(self, images: Mapping[int, DescribedImage]) -> None:
        """Store `images` under ids above all earlier ones. It must be the first write of the caller's transaction."""

    def add_embeddings(self, space: FeatureSpace, descriptor_sets: Mapping[int, DescriptorSet]) -> None:
        """Store the embeddings in `space` of existing images, from `descriptor_sets`, which is keyed by id."""

    def replace_previews(self, images: Mapping[int, DescribedImage]) -> None:
        """Replace the previews of `images`, keyed by id, and project them again. `repair_segments` must follow."""

    def project_pending(self) -> None:
        """Project every image on the inactive codecs. An interrupted call resumes where it stopped."""

    def apply_codec_changes(self) -> None:
        """Follow the catalog after codecs were added, activated or deleted."""

    def delete_damaged_codecs(self) -> list[str]:
        """Delete the codecs that fail their checksum, and return the names of their spaces."""

    def publish_segments(self, added_count: int | None = None, min_pending_count: int = 1) -> None:
        """Write pending codes to FAISS files if there are enough, and at least `min_pending_count`.

        `added_count` is the size of a run that has ended, and None in the middle of one.
        """

    def compact_segments(self, force: bool = False) -> None:
        """Remove deleted images from the FAISS files, if they are a tenth of the library or with `force`."""

    def repair_segments(self, verify_checksums: bool = False) -> list[str]:
        """Rebuild missing or altered FAISS files and return their names. `verify_checksums` reads large files too."""

    def find_damaged_previews(self) -> list[int]:
        """Return the ids of the images whose preview is missing, undecodable or a placeholder."""

    def find_incomplete_spaces(self) -> set[str]:
        """Return the names of the global spaces in which some image has no vector."""

    def reclaim_space(self) -> bool:
        """Release free pages and truncate the write-ahead logs. Returns False if a reader still uses one."""
