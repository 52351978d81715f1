"""Resolves image ids to their items and details, and lists images by filter."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection, func, select

from ...errors import NotFoundError
from ...media.original import OriginalImage, ProxyImage
from ...results import Details
from ...sources.base import Asset, AssetRecord
from ...sources.indexed import IndexedContent
from ...sources.local.files import FileAsset
from ...sources.registry import open_source
from ...utils.arrays import Ids, build_id_mask
from ...utils.paths import is_within, is_within_any, join_path
from ..filters import Filter, Predicate, UnderPath
from ..schema import directories, files, image_metadata, images, items, offline_paths, proxy_images, sources, tags
from ..sql import bind_ids, build_in_clause, read_id_array
from .files import FileRepository

IMAGE_NOT_FOUND = "that image is not in the library, or has been removed"

_SELECT_IMAGES = (
    select(images, *list(image_metadata.c)[1:], func.length(proxy_images.c.data).label("proxy_size"))
    .select_from(images.outerjoin(image_metadata).outerjoin(proxy_images))
    .where(build_in_clause(images.c.id))
)
_SELECT_FILES = (
    select(files.c.image_id, directories.c.path, files.c.name, files.c.size, files.c.mtime_ns)
    .join_from(files, directories)
    .where(build_in_clause(files.c.image_id))
    .order_by(files.c.mtime_ns, directories.c.path, files.c.name)
)
_SELECT_ITEMS = (
    select(items.c.image_id, *list(items.c)[1:6], sources.c.uri, sources.c.is_offline)
    .outerjoin_from(items, sources, items.c.source_id == sources.c.id)
    .where(build_in_clause(items.c.image_id))
    .order_by(sources.c.uri, items.c.name)
)
_SELECT_TAGS = (
    select(images.c.id, tags.c.name, tags.c.is_user_tag)
    .join_from(images, tags, tags.c.digest == images.c.digest)
    .where(build_in_clause(images.c.id))
    .order_by(tags.c.folded_name)
)
_SELECT_OFFLINE_PATHS = select(offline_paths.c.path)


@dataclass(frozen=True)
class Item:
    """What a match names.

    Attributes:
        asset: Where its content can be read. It is None for an in-memory asset, which left only a proxy image.
        key: The name that the program or the source gave it, if any.
        is_offline: Whether its directory or source was offline in the latest run.
    """

    asset: Asset | None
    key: str | None = None
    is_offline: bool = False

    @property
    def path(self) -> str | None:
        """The path, if the asset is a local file."""
        return self.asset.label if isinstance(self.asset, FileAsset) else None

    @property
    def uri(self) -> str | None:
        """The asset's URI, unless it was in memory."""
        return Path(self.path).as_uri() if self.path else self.asset.label if self.asset else None


@dataclass(frozen=True)
class ImageRecord:
    """An image's `details`, and its `items`: online files, oldest first, then offline files, then all others."""

    details: Details
    items: tuple[Item, ...]


class ImageListing:
    """Read-only queries on `connection` that join images with their items, metadata and tags."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def read_records(self, image_ids: Iterable[int], directory: bytes | None = None) -> dict[int, ImageRecord]:
        """Return the records of those `image_ids` that have an item, keyed by id.

        With `directory`, only the files and archives at or below it count, and an image needs one of them.
        """
        parameters = bind_ids(image_ids)
        file_rows, item_rows, tag_rows = (
            _group_by_image(self._connection.execute(query, parameters))
            for query in (_SELECT_FILES, _SELECT_ITEMS, _SELECT_TAGS)
        )
        offline_directories = self._connection.scalars(_SELECT_OFFLINE_PATHS).all() if file_rows else []
        records = {}
        for row in self._connection.execute(_SELECT_IMAGES, parameters):
            image_items = _build_file_items(file_rows[row.id], directory, offline_directories)
            image_items += _build_source_items(item_rows[row.id], directory)
            if any(item.asset or directory is None for item in image_items):
                records[row.id] = ImageRecord(_build_details(row, image_items, tag_rows[row.id]), tuple(image_items))
        return records

    def read_details(self, image_ids: Iterable[int], directory: bytes | None = None) -> list[Details]:
        """Return the details of `image_ids` in the same order, leaving out those that `read_records` does.

        `directory` is passed on to it.
        """
        records = self.read_records(image_ids := list(image_ids), directory)
        return [records[image_id].details for image_id in image_ids if image_id in records]

    def require_details(self, image_id: int) -> Details:
        """Return the details of `image_id`. Raises `NotFoundError` if it has no item."""
        if details := self.read_details([image_id]):
            return details[0]
        raise NotFoundError(IMAGE_NOT_FOUND)

    def get_content(self, record: ImageRecord, *, include_offline: bool = True) -> IndexedContent:
        """Return where the content of `record` may be read; without `include_offline`, only from online items."""
        details = record.details
        assets = tuple(item.asset for item in record.items if item.asset and (include_offline or not item.is_offline))
        query = select(proxy_images.c.data).filter_by(image_id=details.id)
        proxy = self._connection.scalar(query) if details.key else None
        return IndexedContent(details.name, bytes.fromhex(details.digest), details.size, assets, proxy)

    def read_original(self, image_id: int) -> OriginalImage | None:
        """Return the content of `image_id` from the first asset that still has it, or else its proxy image."""
        if (record := self.read_records([image_id]).get(image_id)) is None:
            return None
        content, size = self.get_content(record), (record.details.width, record.details.height)
        return content.find_original() or (ProxyImage(content.proxy, content.digest, size) if content.proxy else None)

    def normalize_filter(self, image_filter: Filter) -> Filter:
        """Return `image_filter` with its paths spelled as they are stored.

        Raises:
            NotFoundError: A path is neither a directory on disk nor in the library.
        """
        return Filter(tuple(map(self._normalize_predicate, image_filter.predicates)))

    def select_matching_ids(self, image_filter: Filter) -> Ids:
        """Return the ascending ids that match the normalized `image_filter`, which must have a predicate."""
        queries = (predicate.select_image_ids() for predicate in image_filter.predicates)
        masks = [build_id_mask(read_id_array(self._connection, query)) for query in queries]
        common_length = min(map(len, masks))
        return np.flatnonzero(np.logical_and.reduce([mask[:common_length] for mask in masks]))

    def list_by_date(self, image_filter: Filter, limit: int, offset: int) -> list[Details]:
        """Return `limit` images that match `image_filter`, after the first `offset`: newest first, undated last."""
        image_filter, columns = self.normalize_filter(image_filter), image_metadata.c
        query = select(columns.image_id).order_by(columns.taken.desc(), columns.image_id.desc())
        query = query.where(*(predicate.build_metadata_clause() for predicate in image_filter.predicates))
        return self.read_details(self._connection.scalars(query.limit(limit).offset(offset)), image_filter.directory)

    def count_by_month(self) -> dict[str, int]:
        """Return the number of images that were taken in each month, such as "2020-05", newest first."""
        month = func.substr(image_metadata.c.taken, 1, 7)
        query = select(month, func.count()).where(image_metadata.c.taken.is_not(None))
        return dict(self._connection.execute(query.group_by(month).order_by(month.desc())).all())

    def _normalize_predicate(self, predicate: Predicate) -> Predicate:
        if not isinstance(predicate, UnderPath):
            return predicate
        path = FileRepository(self._connection).normalize_path(predicate.path)
        normalized = replace(predicate, path=os.fsdecode(path))
        if not os.path.isdir(path) and not self._connection.execute(normalized.select_image_ids().limit(1)).first():
            raise NotFoundError(f"there is no directory {os.fspath(predicate.path)}, on disk or in the library")
        return normalized


def _group_by_image(rows: Iterable[Any]) -> defaultdict[int, list[Any]]:
    rows_by_image = defaultdict(list)
    for row in rows:
        rows_by_image[row[0]].append(row)
    return rows_by_image


def _build_file_items(rows: list[Any], directory: bytes | None, offline: Iterable[bytes]) -> list[Item]:
    file_items = []
    for _, parent, name, size, mtime_ns in rows:
        path = join_path(parent, name)
        if directory is None or is_within(path, directory):
            is_offline = is_within_any(path, offline)
            file_items.append(Item(FileAsset(path, size, mtime_ns), is_offline=is_offline))
    return sorted(file_items, key=lambda item: item.is_offline)


def _build_source_items(rows: list[Any], directory: bytes | None) -> Iterator[Item]:
    for _, name, size, version, offset, key, uri, is_offline in rows:
        if uri is None:
            yield Item(None, key)
        elif (directory is None or is_within(uri, directory)) and (source := open_source(os.fsdecode(uri))):
            yield Item(source.open_asset(AssetRecord(name, size, version, offset)), key, is_offline)


def _build_details(row: Any, image_items: list[Item], tag_rows: list[Any]) -> Details:
    paths = [path for item in image_items if (path := item.path)]
    keys = [item.key for item in image_items if item.key]
    first_readable = next((item for item in image_items if item.asset), Item(None))
    return Details(
        id=row.id,
        path=next(iter(paths), None),
        other_paths=tuple(paths[1:]),
        width=row.width,
        height=row.height,
        size=first_readable.asset.size if first_readable.asset else row.proxy_size or 0,
        digest=row.digest.hex(),
        key=next(iter(keys), None),
        other_keys=tuple(keys[1:]),
        taken=row.taken,
        camera=row.camera,
        place=None if row.latitude is None else (row.latitude, row.longitude),
        tags=tuple(name for _, name, _ in tag_rows),
        own_tags=tuple(name for _, name, is_user_tag in tag_rows if is_user_tag),
        uri=first_readable.uri,
    )
