"""The in-memory FAISS indexes of one committed library state, and the cache that keeps them current."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ...features.base import ModelReference
from ...utils.arrays import Ids, build_id_mask
from ...utils.threads import map_in_threads
from ..catalog import Catalog
from ..codec import TrainedCodec
from ..database import Database
from ..filters import Filter
from .faiss_index import ImageSelector, VectorIndex
from .segments import Segment, add_codes, read_file_stamp, read_segments
from .tables import VectorTables
from .training import TRAINING_SAMPLE_SIZE, train_codec

_MAX_CACHED_FILTERS = 16
_MIN_LIVE_FRACTION = 0.9  # compaction keeps deleted images below a tenth of an index
_LOAD_ATTEMPTS = 3


class DamagedIndexError(Exception):
    """A FAISS file is missing or altered, through damage or because a writer has just replaced it."""


@dataclass(frozen=True)
class SpaceIndex:
    """The index of one `codec`: its `published` segments, then the `pending` images up to `last_id`."""

    codec: TrainedCodec
    published: tuple[VectorIndex, ...]
    pending: VectorIndex
    last_id: int


@dataclass(frozen=True, eq=False)
class IdFilter:
    """The images that a search may return.

    Attributes:
        ids: The included ids, ascending; or with `is_inverted`, the excluded ones.
        is_inverted: See `ids`.
        selectivity: The fraction of the library that is included.
        subset_indexes: A cache, by space name, of indexes that hold only the included images.
    """

    ids: Ids
    is_inverted: bool = False
    selectivity: float = 1.0
    subset_indexes: dict[str, VectorIndex] = field(default_factory=dict)

    def __contains__(self, image_id: int) -> bool:
        position = np.searchsorted(self.ids, image_id)
        return (image_id in self.ids[position : position + 1]) != self.is_inverted

    @cached_property
    def bitmap(self) -> bytes | None:
        """One bit for each id, to send to a shard; None if inverted, because a shard knows its own deletions."""
        return None if self.is_inverted else np.packbits(build_id_mask(self.ids)).tobytes()

    @cached_property
    def selector(self) -> ImageSelector | None:
        """The FAISS form of the filter, or None if it includes every image."""
        if self.is_inverted and not len(self.ids):
            return None
        return ImageSelector(self.ids, is_inverted=self.is_inverted, selectivity=self.selectivity)


@dataclass(frozen=True)
class IndexSnapshot:
    """The indexes of one library version. Those of a sharded library are empty, and only supply its codecs.

    Attributes:
        version: The library's version.
        index_version: The version of its active codecs and segments.
        shard_count: Its number of shards, or 0.
        parent_shard_count: In a shard, the number of shards of its library.
        models: The pretrained models, by space name.
        indexes: The indexes, by space name.
        live_images: The filter that excludes only deleted images.
        max_image_count: An upper bound on the number of images.
    """

    version: int
    index_version: int
    shard_count: int
    parent_shard_count: int
    models: dict[str, ModelReference]
    indexes: dict[str, SpaceIndex]
    live_images: IdFilter
    max_image_count: int
    _filters: dict[object, IdFilter] = field(default_factory=dict)

    def evaluate_filter(self, catalog: Catalog, image_filter: Filter) -> IdFilter:
        """Return the ids that the normalized `image_filter` matches in `catalog`. The result is cached."""
        if not image_filter.predicates:
            return self.live_images
        return self._get_filter(image_filter, lambda: catalog.listing.select_matching_ids(image_filter))

    def unpack_filter(self, bitmap: bytes | None) -> IdFilter:
        """Return the filter whose `IdFilter.bitmap` is `bitmap`. The result is cached."""
        if bitmap is None:
            return self.live_images
        return self._get_filter(bitmap, lambda: np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8))))

    def _get_filter(self, key: object, compute_ids: Callable[[], Ids]) -> IdFilter:
        if (id_filter := self._filters.get(key)) is None:
            ids = compute_ids()
            id_filter = IdFilter(ids, selectivity=min(len(ids) / max(self.max_image_count, 1), 1))
            if len(self._filters) >= _MAX_CACHED_FILTERS:
                self._filters.clear()
            self._filters[key] = id_filter
        return id_filter


class IndexCache:
    """Loads the indexes of `database` and reloads what a writer changes. Threads may share it."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._snapshot: IndexSnapshot | None = None
        self._files: dict[str, tuple[str, VectorIndex]] = {}  # by file name, with the file's stamp

    @contextmanager
    def open_snapshot(self, *, rebuild_damaged: bool = True) -> Iterator[tuple[Catalog, IndexSnapshot]]:
        """Open a read transaction, together with the snapshot of the same version.

        Args:
            rebuild_damaged: Rebuild a damaged FAISS file in memory, instead of raising `DamagedIndexError`.
        """
        for attempt in range(1, _LOAD_ATTEMPTS + 1):
            with self._database.open_catalog() as catalog:
                try:
                    with self._lock:  # the transaction begins inside, so versions only increase
                        snapshot = self._refresh_snapshot(catalog, rebuild_damaged and attempt == _LOAD_ATTEMPTS)
                except DamagedIndexError:
                    continue
                yield catalog, snapshot
                return
        raise DamagedIndexError

    def clear(self) -> None:
        """Release the loaded indexes."""
        with self._lock:
            self._snapshot, self._files = None, {}

    def _refresh_snapshot(self, catalog: Catalog, rebuild_damaged: bool) -> IndexSnapshot:
        state, previous = catalog.settings.read_state(), self._snapshot
        if any(read_file_stamp(catalog.directory / name) != stamp for name, (stamp, _) in self._files.items()):
            previous = None
        if previous and previous.version == state.version:
            return previous
        tables = VectorTables(catalog)
        if previous and previous.index_version == state.index_version:
            indexes = list(previous.indexes.values())
        else:
            indexes = self._load_indexes(catalog, tables, rebuild_damaged)
        self._snapshot = IndexSnapshot(
            state.version,
            state.index_version,
            state.shard_count,
            state.parent_shard_count,
            catalog.settings.read_models(),
            {index.codec.space.name: _add_pending_codes(tables, index) for index in indexes},
            IdFilter(tables.read_tombstones(), is_inverted=True, selectivity=_MIN_LIVE_FRACTION),
            len(catalog.images.read_id_range()),
        )
        return self._snapshot

    def _load_indexes(self, catalog: Catalog, tables: VectorTables, rebuild_damaged: bool) -> list[SpaceIndex]:
        indexes, files = [], {}
        for codec in (*catalog.codecs.read_codecs(), *_train_temporary_codecs(catalog, tables)):
            segments = read_segments(catalog, codec)
            loaded = map_in_threads(partial(self._load_segment, codec), segments)
            for segment, (stamp, index) in zip(segments, loaded, strict=True):
                if index is None:
                    if not rebuild_damaged:
                        raise DamagedIndexError
                    index = VectorIndex.from_codebook(codec.codebook)
                    add_codes(index, codec, tables.iter_codes(codec, segment.after_id, segment.last_id))
                files[segment.name] = stamp, index
            published = tuple(files[segment.name][1] for segment in segments)
            last_id = segments[-1].last_id if segments else 0
            indexes.append(SpaceIndex(codec, published, VectorIndex.from_codebook(codec.codebook), last_id))
        self._files = files
        return indexes

    def _load_segment(self, codec: TrainedCodec, segment: Segment) -> tuple[str, VectorIndex | None]:
        path = self._database.directory / segment.name
        stamp, cached = read_file_stamp(path), self._files.get(segment.name)
        if cached and cached[0] == stamp:
            return cached
        with suppress(FileNotFoundError):
            if segment.is_intact(self._database.directory):
                # FAISS copies product codes out of a memory map, which would only double their memory.
                return stamp, VectorIndex.load(path, memory_map=not codec.projection.is_local)
        return stamp, None


def _train_temporary_codecs(catalog: Catalog, tables: VectorTables) -> list[TrainedCodec]:
    """Train in-memory codecs for the stale spaces of a library that could not be upgraded on disk."""
    if not (stale_spaces := catalog.codecs.find_stale_spaces()):
        return []
    sample = tables.compute_descriptors(stale_spaces, sorted(catalog.images.sample_ids(TRAINING_SAMPLE_SIZE))).values()
    return [codec for space in stale_spaces if (codec := train_codec(space, sample, catalog.images.count_images()))]


def _add_pending_codes(tables: VectorTables, index: SpaceIndex) -> SpaceIndex:
    iter_codes = tables.iter_stored_codes if index.codec.id else tables.iter_codes
    if not (batches := list(iter_codes(index.codec, index.last_id))):
        return index
    pending = index.pending.copy()
    return replace(index, pending=pending, last_id=add_codes(pending, index.codec, batches)[1])
