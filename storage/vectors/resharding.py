"""Adds shards to a library, from what it stores.

Images are copied to the new shards, one commit then puts those in use, and only afterwards are the old copies deleted.
"""

from numbers import Integral
from pathlib import Path

from ...errors import InputError
from ...utils.progress import ProgressReporter
from ...utils.workers import WorkerPool
from ..catalog import Catalog
from ..database import Database
from ..writer import open_for_writing
from .base import BATCH_SIZE
from .local import LocalVectorStore
from .shard import MAX_SHARD_COUNT, export_images, get_shard_directory, get_shard_index, import_images
from .sharded import ShardedVectorStore, merge_by_id
from .tables import VectorTables
from .transport import ShardTransport


def validate_shard_count(requested_count: object, current_count: int) -> int | None:
    """Return `requested_count` if a library with `current_count` shards has to grow, and otherwise None.

    Raises:
        InputError: It is not an integer from 1 to `MAX_SHARD_COUNT`, or is less than `current_count`.
    """
    if not isinstance(requested_count, Integral) or not 1 <= int(requested_count) <= MAX_SHARD_COUNT:
        raise InputError(f"shards is a whole number from 1 to {MAX_SHARD_COUNT:,}, not {requested_count!r}")
    if int(requested_count) < current_count:
        raise InputError(f"the library has {current_count} shards, and they can only be added to")
    return int(requested_count) if int(requested_count) > max(current_count, 1) else None


def add_shards(
    catalog: Catalog, transport: ShardTransport, shard_count: int, workers: WorkerPool, report: ProgressReporter
) -> ShardedVectorStore:
    """Raise the number of shards of `catalog` to `shard_count`, and return the new store.

    `transport`, `workers` and `report` are as for `ShardedVectorStore`.
    """

    def open_store(count: int) -> ShardedVectorStore:
        return ShardedVectorStore(catalog, transport, count, workers=workers, report=report)

    old_count = catalog.settings.read_state().shard_count
    new_indexes, local_store = range(old_count, shard_count), LocalVectorStore(catalog)
    for shard_index in new_indexes:
        _reset_shard(get_shard_directory(catalog.directory, shard_index))
    source, target = open_store(old_count), open_store(shard_count)
    target.configure_shards(new_indexes)
    done_count, total_count = 0, catalog.images.count_images()
    for image_ids in catalog.images.iter_id_batches(BATCH_SIZE):
        report("Moving images to new shards", done_count, total_count)
        digests = catalog.images.read_digests(image_ids)
        moving_ids = [i for i in image_ids if get_shard_index(digests[i], shard_count) >= old_count]
        parts = source.call_owners(export_images, moving_ids) if old_count else [export_images(local_store, moving_ids)]
        target.distribute_images(import_images, merge_by_id(parts))
        done_count += len(image_ids)
    target.call_shards(LocalVectorStore.publish_segments, dict.fromkeys(new_indexes, (total_count,)))
    with catalog.open_transaction(changes_index=True):
        catalog.settings.update_state(shard_count=shard_count)
        if not old_count:
            local_store.tables.delete_exported_data()
    local_store.apply_codec_changes()
    store = open_store(shard_count)
    store.apply_codec_changes()
    return store


def recreate_empty_shards(catalog: Catalog) -> None:
    """Create a database in each shard directory of `catalog` that has none. A missing directory may be unmounted."""
    for shard_index in range(catalog.settings.read_state().shard_count):
        directory = get_shard_directory(catalog.directory, shard_index)
        if directory.is_dir() and not Database(directory).read_revision():
            _reset_shard(directory)


def _reset_shard(directory: Path) -> None:
    """Delete whatever an interrupted attempt has stored there. The directory may be a link to another disk."""
    database = Database(directory.resolve())
    if database.read_revision():
        with database.open_catalog() as catalog:
            if not catalog.settings.read_state().parent_shard_count and not catalog.images.is_empty():
                raise InputError(f"{directory} holds a library that is no shard; move it away")
    with open_for_writing(database, ProgressReporter()) as catalog, catalog.open_transaction(changes_index=True):
        VectorTables(catalog).delete_all()
    database.close()
