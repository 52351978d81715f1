"""How one image relates to the kept one, determined from their original files."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ...errors import ImageError
from ...media.original import OriginalImage
from ..verification.comparison import compare
from ..verification.geometry import compute_polygon_area, describe_geometric_edits
from .derivation import SOURCE_OF_ENLARGEMENT, infer_derivation
from .exact_copy import is_exact_content
from .original import DecodedFile


class Relation(NamedTuple):
    """The relation of another image to the kept one.

    Attributes:
        role: "version", "shot", or "" for none. It applies unless the other is a copy.
        reason: A predicate about the other image.
        is_other_redundant: Whether the other can be derived from the kept one with nothing lost.
        is_kept_redundant: The reverse.
        is_other_likelier_source: Whether the other probably came first, although neither is redundant.
        is_exact: Whether `is_exact_content` holds for the other.
    """

    role: str = ""
    reason: str = ""
    is_other_redundant: bool = False
    is_kept_redundant: bool = False
    is_other_likelier_source: bool = False
    is_exact: bool = False


def create_relation_function() -> Callable[[OriginalImage, OriginalImage], Relation]:
    """Return `compute_relation(kept, other)` for sources that hold bytes. It caches the last two decoded files."""
    open_file = lru_cache(2)(DecodedFile)

    def compute_relation(kept: OriginalImage, other: OriginalImage) -> Relation:
        assert isinstance(kept.content, bytes) and isinstance(other.content, bytes)
        try:
            match = compare(other.content, kept.content)
        except ImageError:
            return Relation()
        if match.verdict == "similar":
            return Relation()
        if (
            kept.capture_time
            and other.capture_time
            and not (
                kept.capture_time.startswith(other.capture_time) or other.capture_time.startswith(kept.capture_time)
            )
        ):
            return Relation("shot", f"taken at another time, {other.capture_time.replace(':', '-', 2)}")
        if match.verdict == "view":
            return Relation("shot", "another exposure of the scene")
        edits, is_likelier_source = describe_geometric_edits(match), bool(other.capture_time and not kept.capture_time)
        if match.query_region and compute_polygon_area(list(match.query_region)) < 0.9:
            edits.append("has more around it")
        if match.mirrored or abs(match.rotation or 0) > 1:
            return Relation("version", ", ".join(edits), is_other_likelier_source=is_likelier_source)
        try:
            is_other_redundant, is_kept_redundant, reason = infer_derivation(
                open_file(kept.content), open_file(other.content)
            )
        except ImageError:
            if _is_damaged(open_file, other.content):
                return Relation("version", "is damaged, and cannot be compared in full")
            return Relation("version", "is whole, and the kept file is damaged", is_other_likelier_source=True)
        is_likelier_source |= reason == SOURCE_OF_ENLARGEMENT
        reason = reason if is_other_redundant or is_kept_redundant or not edits else ", ".join(edits)
        return Relation(
            "version",
            reason,
            is_other_redundant,
            is_kept_redundant,
            is_likelier_source,
            is_other_redundant and is_exact_content(other.content, kept.content),
        )

    return compute_relation


def _is_damaged(open_file: Callable[[bytes], DecodedFile], content: bytes) -> bool:
    try:
        deque(open_file(content).iterate_frames(), maxlen=0)
    except ImageError:
        return True
    return False
