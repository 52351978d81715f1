"""Filters: which items a query may return. A filter is a conjunction of predicates, each of which compiles to SQL."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Self, TypedDict

from sqlalchemy import ColumnElement, CompoundSelect, Select, select, union_all

from ..errors import InputError
from ..utils.paths import StrPath
from ..utils.tags import casefold_tag, validate_tags
from .schema import directories, files, image_metadata, items, sources, tags
from .sql import build_subtree_clause

DateArgument = str | date | None


class FilterArguments(TypedDict, total=False):
    """The keyword arguments that restrict a query. An image must satisfy all that are given.

    Attributes:
        under: A directory that contains one of its files or archives.
        after: The earliest capture time.
        before: The capture time at which the range ends; it is not included.
        tags: Tags that it has, in any letter case.
        where: A `Filter` that was built earlier.
    """

    under: StrPath | None
    after: DateArgument
    before: DateArgument
    tags: str | Iterable[str] | None
    where: "Filter | None"


class Predicate(ABC):
    """One hashable, picklable condition."""

    @abstractmethod
    def select_image_ids(self) -> Select[Any] | CompoundSelect[Any]:
        """Return a query for the ids of the matching images. It may repeat ids and contain nulls."""

    def build_metadata_clause(self) -> ColumnElement[bool]:
        """Return the same condition on a row of `image_metadata`."""
        return image_metadata.c.image_id.in_(self.select_image_ids())


@dataclass(frozen=True)
class HasTag(Predicate):
    """The image has the tag whose case-folded name is `folded_name`."""

    folded_name: str

    def select_image_ids(self) -> Select[Any]:
        """Select from the tag index."""
        return select(tags.c.image_id).where(tags.c.folded_name == self.folded_name)


@dataclass(frozen=True)
class TakenBetween(Predicate):
    """The capture time is at least `start` and less than `end`, which are ISO 8601 times or None."""

    start: str | None
    end: str | None

    def select_image_ids(self) -> Select[Any]:
        """Select from the index of capture times."""
        return select(image_metadata.c.image_id).where(self.build_metadata_clause())

    def build_metadata_clause(self) -> ColumnElement[bool]:
        """Compare the row's own capture time, so that SQLite scans only that range."""
        return (image_metadata.c.taken >= (self.start or "")) & (image_metadata.c.taken < (self.end or "~"))


@dataclass(frozen=True)
class UnderPath(Predicate):
    """The image has a file or an archive at or below `path`."""

    path: StrPath

    def select_image_ids(self) -> CompoundSelect[Any]:
        """Select from files and items. `path` must be spelled as the catalog stores it."""
        path = os.fsencode(self.path)
        source_ids = select(sources.c.id).where(build_subtree_clause(sources.c.uri, path))
        return union_all(
            select_files_at(path).with_only_columns(files.c.image_id),
            select(items.c.image_id).where(items.c.source_id.in_(source_ids)),
        )


@dataclass(frozen=True)
class Filter:
    """The conjunction of `predicates`. With none, it matches every image."""

    predicates: tuple[Predicate, ...] = ()

    @classmethod
    def from_arguments(
        cls,
        *,
        under: StrPath | None = None,
        after: DateArgument = None,
        before: DateArgument = None,
        tags: str | Iterable[str] | None = None,
        where: "Filter | None" = None,
    ) -> Self:
        """Build a filter from `under`, `after`, `before`, `tags` and `where`, which `FilterArguments` describes.

        Raises:
            InputError: A date or a tag is invalid, or the date range is empty.
        """
        start, end = parse_date(after), parse_date(before)
        if start and end and start >= end:
            raise InputError(f"the date range is empty: after={start} is not earlier than before={end}")
        predicates = list(where.predicates if where else ())
        predicates += map(HasTag, sorted(set(map(casefold_tag, validate_tags(tags)))))
        if start or end:
            predicates.append(TakenBetween(start, end))
        if under is not None:
            predicates.append(UnderPath(under))
        return cls(tuple(predicates))

    @property
    def directory(self) -> bytes | None:
        """The path that results are restricted to, if any."""
        paths = (os.fsencode(predicate.path) for predicate in self.predicates if isinstance(predicate, UnderPath))
        return next(paths, None)


NO_FILTER = Filter()


def select_files_at(path: bytes) -> Select[Any]:
    """Return a query for the file at `path`, or all files below it, with the columns of a `FileRecord`."""
    parent, name = os.path.split(path)
    is_below = build_subtree_clause(directories.c.path, path)
    directory_ids = select(directories.c.id).where(is_below | (directories.c.path == parent)).correlate(None)
    query = select(directories.c.path, *list(files.c)[1:]).join_from(files, directories)
    return query.where(files.c.directory_id.in_(directory_ids), is_below | (files.c.name == name))


def parse_date(value: DateArgument) -> str | None:
    """Return `value` as an ISO 8601 time. A year, month or day means its start, and a time zone is dropped.

    Raises:
        InputError: `value` is not a date.
    """
    if value is None:
        return None
    text = str(value).strip()
    try:
        padded = text + "-01" * (2 - text.count("-")) if re.fullmatch(r"\d{4}(-\d\d)?", text) else text
        return datetime.fromisoformat(padded).replace(tzinfo=None).isoformat(timespec="seconds")
    except ValueError:
        raise InputError(f"write a date as 2020-05-31, 2020-05, 2020 or 2020-05-31T14:30, not {text!r:.60}") from None
