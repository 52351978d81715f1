"""The result types of `Recognizer` and `Detector`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from PIL import Image
from pydantic.json_schema import SkipJsonSchema

from ..media.encoding import build_data_url, encode_image
from ..results import SerializableResult

Label = str | int | float | bool


@dataclass(frozen=True)
class Candidate:
    """A class's `label`, and the estimated probability that it is correct."""

    label: Label
    confidence: float


@dataclass(frozen=True)
class Evidence:
    """A training example near the query. `source` is its parent directory and file name, if it came from a file."""

    label: Label
    similarity: float
    source: str | None
    pixels: SkipJsonSchema[Any] = field(repr=False, compare=False)

    @property
    def thumbnail(self) -> Image.Image:
        """The example as an RGB image of at most 64 x 64 pixels."""
        return Image.fromarray(self.pixels)

    def to_dict(self, thumbnails: bool = False) -> dict[str, Any]:
        """Return JSON-serializable values. With `thumbnails`, include the thumbnail as a PNG data URL."""
        result: dict[str, Any] = {"label": self.label, "similarity": self.similarity, "source": self.source}
        if thumbnails:
            result["thumbnail"] = build_data_url(encode_image(self.thumbnail, "PNG"), "png")
        return result


@dataclass(frozen=True)
class Recognition:
    """The top class's `label` and `confidence`, the top `candidates`, and the nearest examples as `evidence`.

    `similarity` is the top class's score: near 1 for an image like its examples, and near 0 for an unrelated one.
    `confidence` is 0.5 at `threshold`. At or below it, `unknown` is true and `label` is None.
    """

    label: Label | None
    unknown: bool
    confidence: float
    similarity: float
    threshold: float
    candidates: tuple[Candidate, ...]
    evidence: tuple[Evidence, ...]

    def to_dict(self, thumbnails: bool = False) -> dict[str, Any]:
        """Return JSON-serializable values. With `thumbnails`, each entry of `evidence` has a PNG data URL."""
        return vars(self) | {
            "candidates": [asdict(candidate) for candidate in self.candidates],
            "evidence": [example.to_dict(thumbnails) for example in self.evidence],
        }


@dataclass(frozen=True)
class Verification(SerializableResult):
    """Whether two images show the `same` subject, which is also this object's truth value.

    If both images are recognized, their `labels` are compared. Otherwise `similarity` must exceed `threshold`.
    """

    same: bool
    similarity: float
    threshold: float
    labels: tuple[Label | None, Label | None]

    def __bool__(self) -> bool:
        return self.same


@dataclass(frozen=True)
class Detection(SerializableResult):
    """An object's `label`, the estimated probability that it is correct, and its (left, top, right, bottom) `box`."""

    label: Label
    confidence: float
    box: tuple[float, float, float, float]
