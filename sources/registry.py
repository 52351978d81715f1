"""Finds the kind of source that a URI names."""

from .archive import TarSource, ZipSource
from .base import PersistentSource

SOURCE_TYPES: tuple[type[PersistentSource], ...] = (TarSource, ZipSource)


def open_source(uri: str) -> PersistentSource | None:
    """Return the source that `uri` names, or None if no kind accepts it. Nothing is accessed."""
    return next((source_type(uri) for source_type in SOURCE_TYPES if source_type.accepts_uri(uri)), None)
