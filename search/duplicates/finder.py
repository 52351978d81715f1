"""From a library to its duplicate groups: link the images, verify their files, and group each component."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from ...results import Details, DuplicateGroup, DuplicateGroups, ProgressCallback
from ...storage.catalog import Catalog
from ...storage.duplicate_cache import ImageLink, open_cache
from ...storage.sessions import LibraryStorage
from ...utils.workers import WorkerPool
from .component_grouping import group_components
from .file_verification import KeepPreferences, verify_files
from .files import DiskFile
from .groups import LinkedImage
from .links import link_images


def find_duplicates(
    storage: LibraryStorage,
    workers: WorkerPool,
    preferences: KeepPreferences,
    around: Collection[int] | None,
    report: ProgressCallback,
) -> DuplicateGroups:
    """Find the duplicate groups of a library, from its files as they are now.

    Args:
        storage: The library.
        workers: The process pool, used for large jobs.
        choices: The user's preferences, and the offline directories.
        around: If given, only the groups of these image ids are formed, and no new image is searched.
        report: Receives the progress.

    Returns:
        The groups, those with the most `spare_bytes` first.

    Raises:
        LibraryError: The cache cannot be written.
    """
    with storage.database.open_catalog() as catalog:
        digests = catalog.images.read_digests()
        offline_files = (
            catalog.files.iter_image_files(os.fsencode(problem.path)) for problem in preferences.offline_directories
        )
        offline_ids = {record.image_id for records in offline_files for record in records if record.image_id}
    ids = {digest: image_id for image_id, digest in digests.items()}
    with open_cache(storage.database.directory) as cache:
        if around is None:
            link_images(storage, workers, cache, digests, offline_ids, report)
        links = [link for link in cache.read_links() if link.digest in ids and link.other_digest in ids]
        with storage.database.open_catalog() as catalog:
            excluded_digests = catalog.excluded_pairs.read_pairs()
            involved_ids = _select_involved_ids(
                catalog, [(ids[link.digest], ids[link.other_digest]) for link in links], around
            )
            details = catalog.listing.read_details(sorted(involved_ids))
            roots = [os.fsdecode(root) for root in catalog.files.read_roots()]
        files_by_id, skipped = verify_files(details, roots, cache, preferences, report)
        excluded_pairs = {
            (ids[first], ids[second]) for first, second in excluded_digests if {first, second} <= ids.keys()
        }
        images = _build_link_graph(details, files_by_id, links, excluded_pairs)
        unsorted_groups, failures = group_components(list(_split_components(images)), cache, workers, report)
    groups = DuplicateGroups(sorted(unsorted_groups, key=DuplicateGroup.get_sort_key))
    groups.skipped, groups.offline = (*skipped, *failures), preferences.offline_directories
    return groups


def _select_involved_ids(catalog: Catalog, pairs: list[tuple[int, int]], around: Collection[int] | None) -> set[int]:
    """Return the ids that are linked or have several files; with `around`, the ids connected to those."""
    neighbors = defaultdict(list)
    for image_id, other_id in pairs:
        neighbors[image_id].append(other_id)
        neighbors[other_id].append(image_id)
    if around is not None:
        return _find_reachable_ids(around, neighbors.__getitem__)
    return {*neighbors, *catalog.files.find_repeated_image_ids()}


def _find_reachable_ids(start_ids: Iterable[int], get_neighbors: Callable[[int], Iterable[int]]) -> set[int]:
    reached_ids = set(pending_ids := list(start_ids))
    for image_id in pending_ids:
        new_ids = set(get_neighbors(image_id)) - reached_ids
        reached_ids |= new_ids
        pending_ids += new_ids
    return reached_ids


def _build_link_graph(
    details: Sequence[Details],
    files_by_id: dict[int, list[DiskFile]],
    links: Sequence[ImageLink],
    excluded_pairs: set[tuple[int, int]],
) -> dict[int, LinkedImage]:
    images = {
        bytes.fromhex(record.digest): LinkedImage(
            record.id, bytes.fromhex(record.digest), (record.width, record.height), files_by_id[record.id]
        )
        for record in details
        if record.id in files_by_id
    }
    for link in sorted(links, key=lambda link: -link.overlap_fraction * link.other_overlap_fraction):
        if (first := images.get(link.digest)) and (second := images.get(link.other_digest)):
            first.links[second.id] = second.links[first.id] = link.is_copy
            shared = (first, link.overlap_fraction), (second, link.other_overlap_fraction)
            for (whole, share), (part, part_share) in (shared, shared[::-1]):
                whole.contains_others |= share < 0.5 and part_share * part.pixels > 1.2 * share * whole.pixels
    by_id = {image.id: image for image in images.values()}
    for image_id, other_id in excluded_pairs | {pair[::-1] for pair in excluded_pairs}:
        if image_id in by_id:
            by_id[image_id].excluded_ids.add(other_id)
    return by_id


def _split_components(images: dict[int, LinkedImage]) -> Iterator[dict[int, LinkedImage]]:
    remaining_ids = set(images)
    for start_id in sorted(images):
        if start_id in remaining_ids:
            remaining_ids -= (component_ids := _find_reachable_ids([start_id], lambda image_id: images[image_id].links))
            yield {image_id: images[image_id] for image_id in sorted(component_ids)}
