"""Erases images so that no library file still contains them. `forget`, `remove` and `add` share this mechanism."""

import os
import time
from collections.abc import Sequence

from ..errors import LibraryError, NotFoundError
from ..sources.local.exclusions import ExcludedPath
from ..storage.catalog import Catalog
from ..storage.codec import TrainedCodec
from ..storage.duplicate_cache import CACHE_FILE_NAME, open_cache
from ..storage.review import ReviewStore
from ..storage.schema import MEMORY_SOURCE_ID
from ..storage.sessions import WriteSession
from ..utils.paths import StrPath, is_within, is_within_any, resolve_path
from .refit import SMALL_SAMPLE_SIZE, count_recent_erasures, refit_spaces, synchronize_codecs

READER_TIMEOUT_SECONDS = 120
MAX_IMAGES_FOR_EAGER_COMPACTION = 5000
MAX_REFITS_PER_BURST = 2
_REWRITE_FACTOR = 20  # images whose rows may be rewritten for each one erased


def forget_path(session: WriteSession, user_path: StrPath) -> int:
    """Erase the files and sources at or below `user_path` from `session`, and exclude that path from later runs.

    Returns:
        The number of erased items.

    Raises:
        NotFoundError: The library has nothing there, and a crawl would find nothing there either.
    """
    catalog, files = session.catalog, session.catalog.files
    path, roots = files.normalize_path(user_path), files.read_roots()
    records, sources = files.read_files(path), catalog.items.read_sources(path)
    is_crawled = os.path.lexists(path) and is_within_any(path, roots)
    remaining_roots = [root for root in roots if not is_within(root, path)]
    if not (records or sources or is_crawled or remaining_roots != roots or catalog.tags.read_origins(path)):
        raise NotFoundError(f"the library holds nothing at {os.fsdecode(path)}")
    catalog.excluded_pairs.store_pending_labels()
    with catalog.open_transaction():
        files.delete_files(records)
        item_count = sum(record.image_id is not None for record in records)
        item_count += sum(catalog.items.delete_source(source.id) for source in sources)
        catalog.images.delete_orphans(erase_user_data=True)
        catalog.tags.erase_orphaned_tags(path)
        files.delete_empty_directories()
        files.replace_roots(remaining_roots)
        files.update_offline_paths([offline for offline in files.read_offline_paths() if is_within(offline, path)], {})
        files.add_excluded_paths([ExcludedPath(path).with_current_status(resolve_path(catalog.directory))])
    ReviewStore(catalog.directory).erase_paths(path)
    _prune_duplicate_cache(catalog)
    purge_deleted_data(session, item_count, force=True)
    return item_count


def remove_keys(session: WriteSession, keys: Sequence[str]) -> int:
    """Erase `keys` from `session`, with the images that nothing else refers to. Returns how many keys existed."""
    catalog = session.catalog
    catalog.excluded_pairs.store_pending_labels()
    with catalog.open_transaction():
        key_count = catalog.items.delete_items(MEMORY_SOURCE_ID, keys)
        catalog.images.delete_orphans(erase_user_data=True)
    if key_count:
        purge_deleted_data(session, key_count)
    return key_count


def purge_deleted_data(session: WriteSession, erased_count: int, *, force: bool = False) -> None:
    """Remove what committed deletions have left in the codecs, the FAISS files, the shards and the write-ahead logs.

    Args:
        session: The write session.
        erased_count: The number of erased items.
        force: Rewrite the affected FAISS files and the text tables whatever the library's size. Otherwise a library
            above `MAX_IMAGES_FOR_EAGER_COMPACTION` does so only if the cost is proportional to `erased_count`.

    Raises:
        LibraryError: Another connection kept a read transaction open for `READER_TIMEOUT_SECONDS`.
    """
    catalog, vectors = session.catalog, session.vectors
    vectors.compact_segments()  # deletes from the shards, which must precede projecting them on a new codec
    _refit_revealing_codecs(session)
    limit = max(MAX_IMAGES_FOR_EAGER_COMPACTION, _REWRITE_FACTOR * erased_count)
    if force or catalog.images.count_images(limit=limit + 1) <= limit:
        vectors.compact_segments(force=True)
        catalog.rewrite_text_tables()
        if not force:
            _prune_duplicate_cache(catalog)
    # The database file keeps the deleted pages until the write-ahead log is checkpointed and truncated.
    deadline = time.monotonic() + READER_TIMEOUT_SECONDS
    while not vectors.reclaim_space():
        session.report("Waiting for searches to end")
        if time.monotonic() > deadline:
            raise LibraryError(
                "the images have left all results, but their data will stay on disk while another program is "
                "reading the library; close that program, then run `eigenlens check`"
            )


def _prune_duplicate_cache(catalog: Catalog) -> None:
    if (catalog.directory / CACHE_FILE_NAME).exists():
        with open_cache(catalog.directory) as cache:
            cache.retain_digests(set(catalog.images.read_digests().values()))


def _refit_revealing_codecs(session: WriteSession) -> None:
    """Replace each codec from whose basis a deleted image could be reconstructed.

    A loop of erasures in a small library would refit on every call. After `MAX_REFITS_PER_BURST`, the spaces that have
    a prior are trained on it alone, which no later erasure invalidates. `refit_if_outgrown` replaces that codec later.
    """
    catalog = session.catalog
    synchronize_codecs(session)  # an interrupted refit has a codec too
    if not (revealing := [codec for codec in catalog.codecs.read_codecs() if _reveals_deleted_images(catalog, codec)]):
        return
    image_count, erasure_count = catalog.images.count_images(), max(map(count_recent_erasures, revealing)) + 1
    is_burst = erasure_count > MAX_REFITS_PER_BURST and image_count < SMALL_SAMPLE_SIZE
    spaces = [codec.space for codec in revealing]
    prior_spaces = [
        space
        for space in spaces
        if is_burst and not space.requires_model and space.index.min_training_size >= SMALL_SAMPLE_SIZE
    ]
    refit_spaces(session, prior_spaces, image_count, prior_only=True, erasure_count=erasure_count)
    refit_spaces(
        session, [space for space in spaces if space not in prior_spaces], image_count, erasure_count=erasure_count
    )
    with catalog.open_transaction(changes_index=True):  # a model's space with no embedding left gets no new codec
        catalog.codecs.delete_codecs([codec.id for codec in revealing])
    session.vectors.apply_codec_changes()


def _reveals_deleted_images(catalog: Catalog, codec: TrainedCodec) -> bool:
    """A basis of fewer than `SMALL_SAMPLE_SIZE` images nearly spans each; a larger one describes the majority."""
    survivor_count = catalog.images.count_images(limit=codec.training_size, last_id=codec.last_image_id)
    if codec.training_size >= SMALL_SAMPLE_SIZE:
        return 2 * survivor_count < codec.training_size
    # The count proves nothing if the sample is unknown, or was only the images that a model had reached.
    return survivor_count < codec.training_size or codec.last_image_id is None
