"""The catalog's record of the sources other than local directories, and of their items."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from ...results import PathProblem
from ...sources.base import AssetRecord
from ...sources.memory import MEMORY_URI
from ...sources.registry import open_source
from ..schema import MEMORY_SOURCE_ID, items, orphan_candidates, proxy_images, sources
from ..sql import bind_strings, build_in_clause, build_subtree_clause, upsert_rows


class SourceRecord(NamedTuple):
    """A source. It has a `version` once it is indexed completely; `problem` says why it was not, or `is_offline`."""

    id: int
    uri: str
    version: str | None = None
    problem: str | None = None
    is_offline: bool = False


class ItemRecord(NamedTuple):
    """The item of an `asset`. Without an `image_id`, the asset was skipped for `skip_reason`."""

    asset: AssetRecord
    key: str | None
    image_id: int | None
    skip_reason: str | None = None


class ItemRepository:
    """Reads and writes sources, items and proxy images on `connection`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def read_sources(self, path: bytes | None = None) -> list[SourceRecord]:
        """Return the persistent sources, sorted by URI; with `path`, only those at or below it."""
        query = select(sources).order_by(sources.c.uri)
        if path is not None:
            query = query.where(build_subtree_clause(sources.c.uri, path))
        return [SourceRecord(row.id, os.fsdecode(row.uri), *row[2:]) for row in self._connection.execute(query)]

    def ensure_source(self, uri: str) -> SourceRecord:
        """Return the source with `uri`, inserting it if it is new."""
        if uri == MEMORY_URI:
            return SourceRecord(MEMORY_SOURCE_ID, uri)
        self._connection.execute(
            insert(sources).prefix_with("OR IGNORE").values(uri=os.fsencode(uri), is_offline=False)
        )
        return self.read_sources(os.fsencode(uri))[0]

    def update_source(self, source: SourceRecord) -> None:
        """Store the fields of `source` under its id."""
        values = source._asdict() | {"uri": os.fsencode(source.uri)}
        self._connection.execute(update(sources).where(sources.c.id == source.id).values(values))

    def delete_source(self, source_id: int) -> int:
        """Delete the source `source_id` with its items, and return how many of them had an image."""
        self._connection.execute(delete(sources).where(sources.c.id == source_id))
        return self.delete_items(source_id, self.read_items(source_id))

    def read_items(self, source_id: int, names: Collection[str] | None = None) -> dict[str, ItemRecord]:
        """Return the items of the source `source_id`, or only those with `names`, keyed by name."""
        query = select(*list(items.c)[1:]).where(items.c.source_id == source_id)
        if names is not None:
            query = query.where(build_in_clause(items.c.name)).params(bind_strings(names))
        return {row.name: ItemRecord(AssetRecord(*row[:4]), *row[4:]) for row in self._connection.execute(query)}

    def upsert_items(self, source_id: int, records: Sequence[ItemRecord]) -> None:
        """Store `records` as items of the source `source_id`."""
        rows = [(source_id, asset.name, asset.size, asset.version, asset.offset, *rest) for asset, *rest in records]
        upsert_rows(self._connection, items, rows)

    def delete_items(self, source_id: int, names: Collection[str]) -> int:
        """Delete the items of the source `source_id` that have `names`, and return how many of them had an image.

        Those images become orphan candidates.
        """
        conditions, parameters = (items.c.source_id == source_id, build_in_clause(items.c.name)), bind_strings(names)
        query = select(items.c.image_id).where(*conditions, items.c.image_id.is_not(None))
        image_ids = self._connection.scalars(query, parameters).all()
        self._connection.execute(delete(items).where(*conditions), parameters)
        upsert_rows(self._connection, orphan_candidates, [(image_id,) for image_id in image_ids])
        return len(image_ids)

    def count_items(self, source_id: int | None = None) -> int:
        """Return the number of items that have an image, in the source `source_id` or in all sources."""
        query = select(func.count(items.c.image_id))
        if source_id is not None:
            query = query.where(items.c.source_id == source_id)
        return int(self._connection.execute(query).scalar_one())

    def read_problems(self, source: SourceRecord) -> list[PathProblem]:
        """Return the skipped assets of the persistent `source`, after the reason why its listing was incomplete."""
        problems = [PathProblem(source.uri, source.problem)] if source.problem and not source.is_offline else []
        if opened := open_source(source.uri):
            query = select(*list(items.c)[1:5], items.c.skip_reason)
            rows = self._connection.execute(query.where(items.c.source_id == source.id, items.c.image_id.is_(None)))
            problems += [PathProblem(opened.open_asset(AssetRecord(*row[:4])).label, row[4]) for row in rows]
        return problems

    def upsert_proxy_images(self, data: Mapping[int, bytes]) -> None:
        """Store the encoded proxy images in `data`, which is keyed by image id."""
        upsert_rows(self._connection, proxy_images, list(data.items()))
