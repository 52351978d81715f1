"""Relocates and checks a library."""

import os

from ..errors import InputError, NotFoundError
from ..results import CheckReport, Details
from ..storage.catalog import Catalog
from ..storage.review import ReviewStore
from ..storage.sessions import WriteSession
from ..storage.vectors.resharding import recreate_empty_shards
from ..utils.paths import StrPath, is_within, resolve_path
from .backfill import rebuild_previews
from .options import store_roots
from .refit import refit_spaces, synchronize_codecs

_RELOCATION_SAMPLE_SIZE = 200


def relocate_directory(catalog: Catalog, old: StrPath, new: StrPath) -> int:
    """Rewrite the paths in `catalog` below the directory `old` to lie below `new`. No file is read.

    Returns:
        The number of items below `new`.

    Raises:
        NotFoundError: The library has nothing below `old`.
        InputError: `new` is not a directory, is already indexed, or contains none of the files.
    """
    files, old_path, new_path = catalog.files, catalog.files.normalize_path(old), resolve_path(new)

    def translate_path(path: bytes) -> bytes:
        return new_path + path[len(old_path) :] if is_within(path, old_path) else path

    directories, sources = files.read_directories(old_path), catalog.items.read_sources(old_path)
    if not directories and not sources:
        raise NotFoundError(f"the library holds no directory {os.fsdecode(old_path)}")
    if not os.path.isdir(new_path):
        raise InputError(f"there is no directory {os.fsdecode(new_path)}")
    existing_paths = [directory.path for directory in files.read_directories(new_path)]
    existing_paths += [os.fsencode(source.uri) for source in catalog.items.read_sources(new_path)]
    if not all(is_within(path, old_path) for path in existing_paths):
        raise InputError(f"the library already holds {os.fsdecode(new_path)}; forget one of the two instead")
    sample = [record.path for record in files.iter_image_files(old_path, _RELOCATION_SAMPLE_SIZE)]
    sample += [os.fsencode(source.uri) for source in sources]
    if sample and not any(os.path.exists(translate_path(path)) for path in sample):
        raise InputError(f"{os.fsdecode(new_path)} holds none of the images that were in {os.fsdecode(old_path)}")
    with catalog.open_transaction():
        for source in sources:
            uri = os.fsdecode(translate_path(os.fsencode(source.uri)))
            catalog.items.update_source(source._replace(uri=uri, version=None, problem=None, is_offline=False))
        if directories:
            files.move_directories({directory.id: translate_path(directory.path) for directory in directories})
            files.set_boundaries({new_path: None})
            files.update_offline_paths([path for path in files.read_offline_paths() if is_within(path, old_path)], {})
            files.add_excluded_paths(
                [trace._replace(path=translate_path(trace.path)) for trace in files.read_excluded_paths()]
            )
            files.delete_excluded_paths([new_path])
            catalog.tags.delete_origins(origins := catalog.tags.read_origins(old_path))
            catalog.tags.add_origins([origin._replace(path=translate_path(origin.path)) for origin in origins])
            store_roots(catalog, [new_path, *map(translate_path, files.read_roots())])
            files.ensure_directories([os.path.dirname(new_path)])
            files.delete_empty_directories()
    ReviewStore(catalog.directory).relocate_paths(old_path, new_path)
    return files.count_image_files(new_path) + sum(catalog.items.count_items(source.id) for source in sources)


def check_library(session: WriteSession) -> CheckReport:
    """Verify the database, codecs, previews, shards and FAISS files of `session`, and rebuild what has a source.

    Nothing that an item refers to is deleted.

    Returns:
        What was repaired, and the problems that remain.

    Raises:
        LibraryError: A shard's directory is missing, or holds another library's shard.
    """
    catalog, vectors = session.catalog, session.vectors
    session.report("Checking the database")
    if faults := catalog.check_integrity():
        remedy = "restore a backup, or index into a new library"
        return CheckReport((), tuple(f"the database is damaged ({fault}); {remedy}" for fault in faults))
    recreate_empty_shards(catalog)
    repairs = [f"fitted the damaged components of the {name} space again" for name in vectors.delete_damaged_codecs()]
    with catalog.open_transaction():  # images that an interrupted run left without an item; their user tags stay
        catalog.images.add_orphan_candidates()
        catalog.images.delete_orphans()
    damaged_ids = vectors.find_damaged_previews()
    unreadable = rebuild_previews(session, damaged_ids)
    if rebuilt_count := len(damaged_ids) - len(unreadable):
        repairs.append(f"rebuilt {rebuilt_count:,} missing or damaged previews from the originals")
    repairs += [f"rebuilt {name}" for name in vectors.repair_segments(verify_checksums=True)]
    if catalog.codecs.read_codecs(is_active=False):
        repairs.append("finished an interrupted refit")
    synchronize_codecs(session)
    incomplete_names = vectors.find_incomplete_spaces()
    for space in catalog.settings.read_spaces():
        if space.name in incomplete_names:
            refit_spaces(session, [space], catalog.images.count_images())
            repairs.append(f"projected the images that the {space.name} space lacked")
    vectors.publish_segments(rebuilt_count)
    vectors.compact_segments(force=True)
    catalog.rewrite_text_tables()
    vectors.reclaim_space()
    return CheckReport(tuple(repairs), tuple(map(_describe_lost_preview, unreadable)))


def _describe_lost_preview(details: Details) -> str:
    remedy = "make the file available" if details.uri else "add that key again"
    return (
        f"the preview of {details.name} is missing or damaged, and its original cannot be read; "
        f"{remedy}, then run `eigenlens check`"
    )
