"""The descriptors of an image, and the neighbors that an index returns for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

GEOMETRY_BITS = 28  # a FAISS id is `image_id << GEOMETRY_BITS | geometry`
ORIENTATIONS: tuple[Image.Transpose | None, ...] = (None, *Image.Transpose)
_NO_GEOMETRY = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Descriptors:
    """The descriptors of one image in one feature space.

    Attributes:
        values: Shape (n, d). A global space has n = 1.
        geometry: Shape (n,): the position, scale and angle of each keypoint, packed into `GEOMETRY_BITS` bits.
    """

    values: NDArray[Any]
    geometry: NDArray[np.int64]


DescriptorSet = dict[str, Descriptors]  # one image's descriptors, by recipe


def split_global_descriptors(values: NDArray[Any]) -> list[Descriptors]:
    """Wrap each row of the (n, d) array `values` as the global descriptor of one image."""
    return [Descriptors(descriptor, _NO_GEOMETRY) for descriptor in values[:, None]]


@dataclass(frozen=True)
class Neighbors:
    """The k nearest stored vectors of each of n query vectors, nearest first. Each array has shape (n, k).

    Attributes:
        image_ids: The image of each neighbor, or -1 where there are fewer than k.
        geometry: The packed keypoint geometry of each neighbor.
        distances: Squared Euclidean distances.
    """

    image_ids: NDArray[np.int64]
    geometry: NDArray[np.int64]
    distances: NDArray[np.float32]
