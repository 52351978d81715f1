"""One shard: an ordinary library below `shards/` that holds some images' previews and vectors, under the same ids.

Its images are keyed by their digests, so it can also be opened by itself. Every operation here is idempotent, because
a transport repeats a call whose worker has died.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...errors import LibraryError
from ...features.base import FeatureSpace, ModelReference
from ...features.descriptors import DescriptorSet
from ...features.registry import get_spaces_by_recipe
from ...sources.base import AssetRecord
from ...utils.progress import ProgressReporter
from ...utils.threads import limit_blas_threads
from ...utils.workers import WorkerPool
from ..catalog import Catalog
from ..catalog.codecs import CodecRow
from ..catalog.items import ItemRecord
from ..database import Database
from ..schema import MEMORY_SOURCE_ID
from ..writer import open_for_writing
from .base import DescribedImage
from .local import LocalVectorStore
from .snapshot import IndexCache

T = TypeVar("T")
MAX_SHARD_COUNT = 4096


class ShardVersionMismatchError(LibraryError):
    """A shard's codecs or shard count differ from the catalog's, as they do for a moment during a change."""


class ShardConfig(NamedTuple):
    """What a shard shares with its catalog. `codec_states` says whether each codec, by id, is active."""

    features: str
    models: dict[str, ModelReference]
    codec_states: dict[int, bool]
    shard_count: int

    @classmethod
    def from_catalog(cls, catalog: Catalog, shard_count: int) -> "ShardConfig":
        """Return the configuration that `catalog` has, for `shard_count` shards."""
        settings = catalog.settings
        return cls(settings.read_state().features, settings.read_models(), catalog.codecs.read_states(), shard_count)


class ReadContext(NamedTuple):
    """What a query expects of a shard: the `shard_count`, its `codec_ids`, and the bitmap of its `IdFilter`."""

    shard_count: int
    codec_ids: set[int]
    filter_bitmap: bytes | None


def get_shard_directory(library_directory: Path, shard_index: int) -> Path:
    """Return the directory of shard number `shard_index` of the library in `library_directory`."""
    return library_directory / "shards" / f"{shard_index:04}"


def get_shard_index(digest: bytes, shard_count: int) -> int:
    """Return which of `shard_count` shards holds the image with `digest`.

    This is Lamping and Veach's jump hash: when shards are added, an image either stays or moves to a new one.
    """
    key, shard_index, candidate = int.from_bytes(digest[:8]), 0, 0
    while candidate < shard_count:
        shard_index, key = candidate, (key * 2862933555777941757 + 1) % 2**64
        candidate = (shard_index + 1) * 2**31 // ((key >> 33) + 1)
    return shard_index


class Shard:
    """The shard in `directory`, open in this process. An operation is a function of its `LocalVectorStore`."""

    def __init__(self, directory: Path) -> None:
        self._database = Database(directory)
        self._indexes = IndexCache(self._database)

    def run_read(self, context: ReadContext, operation: Callable[..., T], arguments: Sequence[Any]) -> T:
        """Return `operation(store, *arguments)` in a read transaction.

        Raises:
            ShardVersionMismatchError: The shard does not match `context`.
            LibraryError: The shard is missing.
        """
        self._require_database()
        with limit_blas_threads(), self._indexes.open_snapshot() as (catalog, snapshot):
            codec_ids = {index.codec.id for index in snapshot.indexes.values()}
            if snapshot.parent_shard_count != context.shard_count or not context.codec_ids <= codec_ids:
                raise ShardVersionMismatchError(
                    "the library's shards are being changed; try again, or run `eigenlens check`"
                )
            id_filter = snapshot.unpack_filter(context.filter_bitmap)
            return operation(LocalVectorStore(catalog, snapshot=snapshot, id_filter=id_filter), *arguments)

    def run_write(
        self,
        workers: WorkerPool | None,
        report: ProgressReporter,
        operation: Callable[..., T],
        arguments: Sequence[Any],
    ) -> T:
        """Return `operation(store, *arguments)` under the shard's writer lock; the store gets `workers` and `report`.

        Raises:
            LibraryError: The shard is missing or cannot be written.
        """
        self._require_database()
        with limit_blas_threads(), open_for_writing(self._database, report) as catalog:
            return operation(LocalVectorStore(catalog, workers=workers, report=report), *arguments)

    def run_pickled(self, call: bytes) -> bytes:
        """Run `call`, a pickled method and its arguments. Dask would serialize each part separately, and slowly."""
        method, arguments = pickle.loads(call)
        return pickle.dumps(method(self, *arguments))

    def close(self) -> None:
        """Release the shard's files."""
        self._indexes.clear()
        self._database.close()

    def _require_database(self) -> None:
        if not self._database.path.exists():
            raise LibraryError(
                f"the shard {self._database.directory} is missing. Attach its disk or restore it; or else make an "
                "empty directory of that name, and run `eigenlens check` and `eigenlens index`"
            )


def find_missing_codecs(store: LocalVectorStore, config: ShardConfig) -> set[int]:
    """Return the ids of the codecs of `config` that `store` does not have."""
    return config.codec_states.keys() - store.catalog.codecs.read_states().keys()


def apply_config(store: LocalVectorStore, shard_index: int, config: ShardConfig, codec_rows: list[CodecRow]) -> None:
    """Make `store`, which is shard number `shard_index`, match `config`. `codec_rows` are the codecs that it lacks.

    The commit that records a higher shard count also deletes the images that have moved to the new shards.
    """
    catalog, codecs = store.catalog, store.catalog.codecs
    current = ShardConfig.from_catalog(catalog, catalog.settings.read_state().parent_shard_count)
    if current == config:
        return
    is_resharded = current.shard_count != config.shard_count
    obsolete_ids = current.codec_states.keys() - config.codec_states.keys()
    with catalog.open_transaction(changes_index=True):
        catalog.settings.update_state(features=config.features, parent_shard_count=config.shard_count)
        if is_resharded:
            digests = catalog.images.read_digests().values()
            _delete_digests(catalog, [d for d in digests if get_shard_index(d, config.shard_count) != shard_index])
        for space_name, model in config.models.items():
            catalog.settings.set_model(space_name, model)
        codecs.delete_codecs([codec_id for codec_id in obsolete_ids if not current.codec_states[codec_id]])
        codecs.import_rows(codec_rows)
    active_ids = [codec_id for codec_id, is_active in config.codec_states.items() if is_active]
    if not all(map(current.codec_states.get, active_ids)):
        store.project_pending()
    with catalog.open_transaction(changes_index=True):
        codecs.delete_codecs(obsolete_ids)
        codecs.activate_codecs(active_ids)
    store.apply_codec_changes()
    if is_resharded:
        store.compact_segments(force=True)
        store.reclaim_space()


def add_images(store: LocalVectorStore, images: Mapping[int, DescribedImage]) -> None:
    """Add to `store` those `images`, keyed by id, that it does not have yet."""
    existing_ids = store.catalog.images.read_digests(images)
    new_images = {image_id: image for image_id, image in images.items() if image_id not in existing_ids}
    with store.catalog.open_transaction():
        store.add_images(new_images)
        _key_by_digest(store.catalog, new_images)
    store.publish_segments()


def add_embeddings(store: LocalVectorStore, space: FeatureSpace, descriptor_sets: Mapping[int, DescriptorSet]) -> None:
    """Add to `store` the embeddings in `space` of those `descriptor_sets`, keyed by id, whose image it has."""
    if existing_ids := store.catalog.images.read_digests(descriptor_sets):
        store.add_embeddings(space, {image_id: descriptor_sets[image_id] for image_id in existing_ids})


def replace_previews(store: LocalVectorStore, images: Mapping[int, DescribedImage]) -> None:
    """Replace the previews of `images`, keyed by id, in `store`, adding the images that it has lost."""
    store.replace_previews(images)
    with store.catalog.open_transaction():
        _key_by_digest(store.catalog, images)


def delete_images(store: LocalVectorStore, image_ids: Sequence[int]) -> None:
    """Delete those `image_ids` that `store` has."""
    with store.catalog.open_transaction():
        _delete_digests(store.catalog, list(store.catalog.images.read_digests(image_ids).values()))


def read_digests(store: LocalVectorStore) -> dict[int, bytes]:
    """Return the digest of each image of `store`, keyed by id."""
    return store.catalog.images.read_digests()


def read_embedded_ids(store: LocalVectorStore, space: FeatureSpace) -> list[int]:
    """Return the ids of the images of `store` that have an embedding in `space`."""
    return store.tables.read_embedded_ids(space)


def import_images(store: LocalVectorStore, images: Mapping[int, DescribedImage]) -> None:
    """Add `images`, keyed by id, that come from another shard with only their embeddings, to `store`."""
    spaces = store.catalog.settings.read_spaces()
    descriptor_sets = store.tables.describe_previews(spaces, [image.preview for image in images.values()])
    pairs = zip(images.items(), descriptor_sets, strict=True)
    add_images(store, {i: image._replace(descriptors=image.load_descriptors() | extra) for (i, image), extra in pairs})


def export_images(store: LocalVectorStore, image_ids: Sequence[int]) -> dict[int, DescribedImage]:
    """Return the digest, preview and embeddings of each of `image_ids` that `store` has, keyed by id."""
    records, digests = store.read_previews(image_ids), store.catalog.images.read_digests(image_ids)
    model_spaces = [space for space in get_spaces_by_recipe().values() if space.requires_model]
    embeddings = store.tables.compute_descriptors(model_spaces, list(records))
    return {
        image_id: DescribedImage(digests[image_id], record.width, record.height, record.preview, embeddings[image_id])
        for image_id, record in records.items()
    }


def _key_by_digest(catalog: Catalog, images: Mapping[int, DescribedImage]) -> None:
    keys = {image_id: image.digest.hex() for image_id, image in images.items()}
    catalog.items.upsert_items(MEMORY_SOURCE_ID, [ItemRecord(AssetRecord(key, 0), key, i) for i, key in keys.items()])


def _delete_digests(catalog: Catalog, digests: Sequence[bytes]) -> None:
    catalog.items.delete_items(MEMORY_SOURCE_ID, [digest.hex() for digest in digests])
    catalog.images.add_orphan_candidates(catalog.images.find_ids(digests).values())
    catalog.images.delete_orphans()
