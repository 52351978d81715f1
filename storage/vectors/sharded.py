"""The vector store of a library whose images are spread over shards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ...errors import LibraryError
from ...features.base import FeatureSpace
from ...features.descriptors import DescriptorSet, Neighbors
from ...features.preview import PreviewRecord
from ...utils.arrays import Floats, Ids
from ...utils.progress import ProgressReporter
from ...utils.workers import WorkerPool
from ..catalog import Catalog
from . import shard
from .base import DescribedImage, NeighborRequest, VectorStore
from .faiss_index import merge_neighbors
from .local import LocalVectorStore
from .shard import ReadContext, Shard, ShardConfig, get_shard_directory, get_shard_index
from .snapshot import IdFilter, IndexSnapshot
from .tables import VectorTables
from .transport import ShardCalls, ShardTransport

T = TypeVar("T")


class ShardedVectorStore(VectorStore):
    """Implements `VectorStore` by calling each shard's `LocalVectorStore` and merging the results.

    A shard receives an image before the catalog does and loses it afterwards; in between, the catalog has a tombstone.

    Args:
        catalog: The session's catalog, which holds the codecs.
        transport: Reaches the shards.
        shard_count: The number of shards.
        snapshot: The catalog's codecs, in a read session.
        id_filter: The images that `search_neighbors` may return. The default is all of them.
        workers: Processes for shards that run in this process, in a write session.
        report: Receives the progress of those shards.
    """

    def __init__(
        self,
        catalog: Catalog,
        transport: ShardTransport,
        shard_count: int,
        *,
        snapshot: IndexSnapshot | None = None,
        id_filter: IdFilter | None = None,
        workers: WorkerPool | None = None,
        report: ProgressReporter | None = None,
    ) -> None:
        self._catalog, self._tables, self._transport = catalog, VectorTables(catalog), transport
        self._shard_count, self._snapshot, self._id_filter = shard_count, snapshot, id_filter
        self._workers = None if transport.is_remote else workers
        self._report = report if report and not transport.is_remote else ProgressReporter()
        self._applied_config: ShardConfig | None = None

    @property
    def is_remote(self) -> bool:
        return self._transport.is_remote

    def search_neighbors(self, requests: Sequence[NeighborRequest]) -> list[Neighbors]:
        calls = dict.fromkeys(range(self._shard_count), (requests,))
        results = self._read_shards(
            LocalVectorStore.search_neighbors, calls, self._id_filter.bitmap if self._id_filter else None
        )
        return [merge_neighbors(parts, request.k) for request, *parts in zip(requests, *results, strict=True)]

    def read_vectors(self, space_names: Sequence[str], image_ids: Iterable[int]) -> list[tuple[Floats, Ids]]:
        results = []
        for parts in zip(*self.call_owners(LocalVectorStore.read_vectors, image_ids, space_names), strict=True):
            vectors, ids = map(np.concatenate, zip(*parts, strict=True))
            ids, positions = np.unique(ids, return_index=True)
            results.append((vectors[positions], ids))
        return results

    def read_previews(self, image_ids: Iterable[int]) -> dict[int, PreviewRecord]:
        return merge_by_id(self.call_owners(LocalVectorStore.read_previews, image_ids))

    def read_descriptors(self, spaces: Sequence[FeatureSpace], image_ids: Sequence[int]) -> dict[int, DescriptorSet]:
        return merge_by_id(self.call_owners(LocalVectorStore.read_descriptors, image_ids, spaces))

    def add_images(self, images: Mapping[int, DescribedImage]) -> None:
        if not images:
            return
        self._purge_tombstones()
        self._tables.reserve_image_ids(list(images))
        self.distribute_images(shard.add_images, images)
        self._tables.delete_tombstones(images)
        self._tables.insert_images(images)
        for space in self._read_model_spaces():
            self._tables.record_sharded_embeddings(space, images)

    def add_embeddings(self, space: FeatureSpace, descriptor_sets: Mapping[int, DescriptorSet]) -> None:
        self._call_all(shard.add_embeddings, space, descriptor_sets)
        with self._catalog.open_transaction():
            self._tables.record_sharded_embeddings(space, descriptor_sets)

    def replace_previews(self, images: Mapping[int, DescribedImage]) -> None:
        self.distribute_images(shard.replace_previews, images)

    def project_pending(self) -> None:
        self._call_all(LocalVectorStore.project_pending)

    def apply_codec_changes(self) -> None:
        self.configure_shards(range(self._shard_count))

    def delete_damaged_codecs(self) -> list[str]:
        # The shards are not configured first, because that would copy damaged codecs.
        space_names = set(LocalVectorStore(self._catalog).delete_damaged_codecs())
        calls = dict.fromkeys(range(self._shard_count), ())
        self._applied_config = None
        return sorted(space_names.union(*self._write_shards(LocalVectorStore.delete_damaged_codecs, calls)))

    def publish_segments(self, added_count: int | None = None, min_pending_count: int = 1) -> None:
        if added_count is not None:  # during a run, a shard publishes as it stores
            self._call_all(LocalVectorStore.publish_segments, -(-added_count // self._shard_count), min_pending_count)

    def compact_segments(self, force: bool = False) -> None:
        self._purge_tombstones()
        self._call_all(LocalVectorStore.compact_segments, force)

    def repair_segments(self, verify_checksums: bool = False) -> list[str]:
        return [name for names in self._call_all(LocalVectorStore.repair_segments, verify_checksums) for name in names]

    def find_damaged_previews(self) -> list[int]:
        missing_ids = self._reconcile_with_catalog()
        return sorted(missing_ids.union(*self._call_all(LocalVectorStore.find_damaged_previews)))

    def find_incomplete_spaces(self) -> set[str]:
        return set[str]().union(*self._call_all(LocalVectorStore.find_incomplete_spaces))

    def reclaim_space(self) -> bool:
        return all([*self._call_all(LocalVectorStore.reclaim_space), self._catalog.reclaim_space()])

    def configure_shards(self, shard_indexes: Iterable[int]) -> None:
        """Bring `shard_indexes` in line with the catalog's features, models and codecs, if those have changed."""
        config = ShardConfig.from_catalog(self._catalog, self._shard_count)
        if config != self._applied_config:
            calls = dict.fromkeys(shard_indexes, (config,))
            missing_ids = set[int]().union(*self._write_shards(shard.find_missing_codecs, calls))
            codec_rows = self._catalog.codecs.export_rows(missing_ids)
            self._write_shards(shard.apply_config, {index: (index, config, codec_rows) for index in calls})
            self._applied_config = config

    def call_shards(self, operation: Callable[..., T], calls: ShardCalls) -> list[T]:
        """Return `operation(store, *arguments)` for each of `calls`. A write session configures the shards first."""
        if self._snapshot:
            return self._read_shards(operation, calls)
        self.apply_codec_changes()
        return self._write_shards(operation, calls)

    def call_owners(self, operation: Callable[..., T], image_ids: Iterable[int], *arguments: Any) -> list[T]:
        """Call `operation` on each shard that holds any of `image_ids`, with `arguments` and then its own ids."""
        ids_by_shard: dict[int, list[int]] = defaultdict(list)
        for image_id, digest in self._catalog.images.read_digests(image_ids).items():
            ids_by_shard[get_shard_index(digest, self._shard_count)].append(image_id)
        calls = {index: (*arguments, ids) for index, ids in (ids_by_shard or {0: []}).items()}
        return self.call_shards(operation, calls)

    def distribute_images(self, operation: Callable[..., None], images: Mapping[int, DescribedImage]) -> None:
        """Call `operation` on each shard that any of `images`, keyed by id, belongs to, with its own images."""
        images_by_shard: dict[int, dict[int, DescribedImage]] = defaultdict(dict)
        for image_id, image in images.items():
            images_by_shard[get_shard_index(image.digest, self._shard_count)][image_id] = image
        self.call_shards(operation, {index: (subset,) for index, subset in images_by_shard.items()})

    def _call_all(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        return self.call_shards(operation, dict.fromkeys(range(self._shard_count), arguments))

    def _read_shards(self, operation: Callable[..., T], calls: ShardCalls, bitmap: bytes | None = None) -> list[T]:
        assert self._snapshot
        context = ReadContext(self._shard_count, {index.codec.id for index in self._snapshot.indexes.values()}, bitmap)
        wrapped = {index: (context, operation, arguments) for index, arguments in calls.items()}
        return self._transport.call_shards(Shard.run_read, wrapped)

    def _write_shards(self, operation: Callable[..., T], calls: ShardCalls) -> list[T]:
        wrapped = {index: (self._workers, self._report, operation, arguments) for index, arguments in calls.items()}
        return self._transport.call_shards(Shard.run_write, wrapped, is_long=True)

    def _read_model_spaces(self) -> list[FeatureSpace]:
        return [space for space in self._catalog.settings.read_spaces() if space.requires_model]

    def _purge_tombstones(self) -> None:
        """Delete from the shards the images that the catalog has lost, or never received."""
        if deleted_ids := self._tables.read_tombstones().tolist():
            self._call_all(shard.delete_images, deleted_ids)
            with self._catalog.open_transaction():
                self._tables.delete_tombstones(deleted_ids)

    def _reconcile_with_catalog(self) -> set[int]:
        """Return the ids that no shard has. Embeddings that no shard has are left for the next `index` to compute."""
        expected_digests, stored_ids = self._catalog.images.read_digests(), set[int]()
        for shard_index, digests in enumerate(self._call_all(shard.read_digests)):
            if any(
                expected_digests.get(image_id, digest) != digest
                or get_shard_index(digest, self._shard_count) != shard_index
                for image_id, digest in digests.items()
            ):
                raise LibraryError(
                    f"{get_shard_directory(self._catalog.directory, shard_index)} holds images of another library or "
                    "shard; attach the right disk, or replace it with an empty directory and run `eigenlens check`"
                )
            stored_ids |= digests.keys()
        if extra_ids := stored_ids - expected_digests.keys():  # a restored, older catalog will assign these ids again
            self._call_all(shard.delete_images, sorted(extra_ids))
        for space in self._read_model_spaces():
            embedded_ids = [image_id for ids in self._call_all(shard.read_embedded_ids, space) for image_id in ids]
            with self._catalog.open_transaction():
                self._tables.retain_embeddings(space, embedded_ids)
        return expected_digests.keys() - stored_ids


def merge_by_id(parts: Iterable[Mapping[int, T]]) -> dict[int, T]:
    """Return the union of `parts`, which are keyed by image id, in ascending id order."""
    merged = {image_id: value for part in parts for image_id, value in part.items()}
    return {image_id: merged[image_id] for image_id in sorted(merged)}
