"""A query image, and the parameters of a search."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from ..errors import InputError
from ..features.preview import DECODE_AREA, make_preview, open_preview
from ..media.boxes import Box, clip_box
from ..media.image import DecodedImage, ImageLike
from ..media.original import OriginalImage
from ..results import VERDICTS, Corners, Verdict, parse_verdicts
from ..storage.sessions import ReadSession

MAX_RESULTS = 100_000
MAX_TEXT_LENGTH = 1000


@dataclass(frozen=True)
class SearchParameters:
    """Asks for the `k` best matches that have one of the `verdicts`. `text` takes part in ranking `similar` ones."""

    k: int = 10
    verdicts: tuple[Verdict, ...] = VERDICTS
    text: str | None = None

    @classmethod
    def from_arguments(cls, k: int | None, verdicts: str | Iterable[str] | None, text: str | None = None) -> Self:
        """Validate `k`, `verdicts` and `text`. A `k` of None means 10, or all matches if `similar` is excluded.

        Raises:
            InputError: An argument is out of range.
        """
        selected = VERDICTS if verdicts is None else parse_verdicts(verdicts)
        if k is None:
            k = 10 if "similar" in selected else MAX_RESULTS
        if not isinstance(k, Integral) or not 1 <= k <= MAX_RESULTS:
            raise InputError(f"k is a whole number from 1 to {MAX_RESULTS:,}, not {k!r}")
        if text is not None and not (isinstance(text, str) and text.strip() and len(text) <= MAX_TEXT_LENGTH):
            raise InputError(f"the words to search for are a text of 1 to {MAX_TEXT_LENGTH:,} characters")
        return cls(int(k), selected, text)


@dataclass(frozen=True)
class Query:
    """An image to search for.

    Attributes:
        decoded: Its pixels, cropped to `box`, and its full size.
        preview: The preview of those pixels.
        digest: The content digest of the whole image.
        box: The region to search for, if any.
        original: Its content, or None for a stored image that is offline.
    """

    decoded: DecodedImage
    preview: bytes
    digest: bytes
    box: Box | None
    original: OriginalImage | None

    @classmethod
    def from_image(cls, image: ImageLike | OriginalImage, box: Box | None = None) -> Self:
        """Decode `image`, or its region `box`. Raises `ImageError` if it cannot be read."""
        original = image if isinstance(image, OriginalImage) else OriginalImage(image)
        decoded = original.decode_pixels(DECODE_AREA, box)
        return cls(decoded, make_preview(decoded.image), original.digest, box, original)

    @classmethod
    def from_library(cls, session: ReadSession, image_id: int, box: Box | None = None) -> Self:
        """Use the image `image_id` of `session`, or its region `box`; while it is offline, its preview.

        Raises:
            NotFoundError: There is no such image.
        """
        if original := session.catalog.listing.read_original(image_id):
            return cls.from_image(original, box)
        details = session.catalog.listing.require_details(image_id)
        preview = session.vectors.read_previews([image_id])[image_id].preview
        image = open_preview(preview)
        if box is not None:
            left, top, right, bottom = clip_box(box, details.width, details.height)
            scale_x, scale_y = image.width / details.width, image.height / details.height
            bounds = int(left * scale_x), int(top * scale_y), math.ceil(right * scale_x), math.ceil(bottom * scale_y)
            preview = make_preview(image := image.crop(bounds))
        return cls(
            DecodedImage(image, details.width, details.height), preview, bytes.fromhex(details.digest), box, None
        )

    def map_to_full_image(self, corners: Corners) -> Corners:
        """Convert `corners` from fractions of the box to fractions of the whole image."""
        if self.box is None:
            return corners
        width, height = self.decoded.width, self.decoded.height
        left, top, right, bottom = clip_box(self.box, width, height)
        return tuple(
            (round((left + x * (right - left)) / width, 4), round((top + y * (bottom - top)) / height, 4))
            for x, y in corners
        )
