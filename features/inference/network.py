"""The interface that the ONNX Runtime, torch and remote forms of an image model share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ...utils.arrays import Floats, Pixels

if TYPE_CHECKING:
    from .preprocessing import Preprocessor


class NetworkSpec(NamedTuple):
    """Identifies a loaded model. The fields are the arguments of `ImageEncoder` with the same names."""

    model: str
    revision: str | None
    device: str
    use_float32: bool
    input_side: int | None


class Network(Protocol):
    """A loaded image model.

    Attributes:
        preprocessor: Converts an image to the model's input.
        dimension: Length of an embedding.
    """

    preprocessor: "Preprocessor"
    dimension: int

    def embed_pixels(self, images: Sequence[Pixels]) -> list[Floats]:
        """Return a (dimension,) unit embedding for each of the (height, width, 3) uint8 `images`."""
