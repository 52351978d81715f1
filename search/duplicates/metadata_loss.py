"""What removing a file would lose, apart from its pixels."""

from .original import DecodedFile

_MAX_REPORTED_KINDS = 3


def find_metadata_loss(source: DecodedFile, target: DecodedFile) -> str | None:
    """Check that `source` holds all that `target` holds besides pixels, except what is allow-listed as droppable.

    Args:
        source: The file that would remain.
        target: The file that would be removed.

    Returns:
        A predicate about `target` ("has a date that the kept file lacks"), or None if nothing would be lost.

    Raises:
        ImageError: The first frame of either file cannot be decoded.
    """
    if source.is_truncated and not target.is_truncated:
        return "is whole, and the kept file is cut short"
    if target.first_frame.alpha and not source.first_frame.alpha:
        return "has transparency that the kept file lacks"
    source_values = {fact.value for fact in source.metadata_items}
    kinds = sorted({fact.kind for fact in target.metadata_items if fact.value not in source_values})[
        :_MAX_REPORTED_KINDS
    ]
    return f"has {', '.join(kinds)} that the kept file lacks" if kinds else None
