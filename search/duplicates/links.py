"""Which stored images are copies or views of each other. Only images not searched before are searched."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ...errors import ImageError
from ...results import Progress, ProgressCallback, WorkerFailure
from ...storage.duplicate_cache import DuplicateCache, ImageLink
from ...storage.sessions import LibraryAddress, LibraryStorage, get_worker_storage
from ...utils.workers import WorkerPool, split_into_batches
from ..retrieval import Retriever
from ..verification.alignment import align_with_background_retry
from ..verification.copy_search import open_stored_pyramid
from ..verification.geometry import build_full_image_transform
from ..verification.verdict import verify_aligned_pair
from .candidates import CandidatePair, find_candidates

MIN_PARALLEL_ITEM_COUNT = 150  # images or pairs; fewer finish before workers would have started
MAX_THOROUGH_IMAGE_COUNT = 20_000  # new images in one run
_CHECKPOINT_IMAGE_COUNT = 20_000  # images whose links are saved at a time
_SEARCH_BATCH_SIZE = 128
_MIN_OVERLAP = 0.06  # of each image; one that contains the other as a small part is no version of it


def link_images(
    storage: LibraryStorage,
    workers: WorkerPool,
    cache: DuplicateCache,
    digests: dict[int, bytes],
    offline_ids: Container[int],
    report: ProgressCallback,
) -> None:
    """Search for copies and views of the library's new images, and store the links in `cache`.

    Args:
        storage: The library.
        workers: The process pool, used for large jobs.
        cache: Records the links and which images were searched.
        digests: The digest of every stored image, by id.
        offline_ids: The ids of images whose files are offline, which are left for a later run.
        report: Receives the progress.
    """
    with storage.open_read_session() as session:
        by_patches = Retriever(session).local_codec is not None
    searched_digests, present_digests = cache.read_searched_digests(by_patches), set(digests.values())
    if searched_digests - present_digests:
        cache.retain_digests(present_digests)
    new_ids = sorted(
        image_id
        for image_id, digest in digests.items()
        if digest not in searched_digests and image_id not in offline_ids
    )
    linked_pairs = {frozenset(link[:2]) for link in cache.read_links()}
    search = partial(_search_batch, thorough=len(new_ids) <= MAX_THOROUGH_IMAGE_COUNT)
    for start in range(0, len(new_ids), _CHECKPOINT_IMAGE_COUNT):
        ids, pairs = (
            new_ids[start : start + _CHECKPOINT_IMAGE_COUNT],
            defaultdict[frozenset[bytes], list[CandidatePair]](list),
        )
        for done_count, candidates in enumerate(
            _map_batches(storage, workers, search, ids, _SEARCH_BATCH_SIZE), start + 1
        ):
            for candidate in candidates:
                if candidate.other_id in digests:
                    pairs[frozenset((digests[candidate.image_id], digests[candidate.other_id]))].append(candidate)
            if done_count % 16 == 0 or done_count == len(new_ids):
                report(Progress("Looking for copies", done_count, len(new_ids)))
        unlinked_pairs = [candidates for pair, candidates in pairs.items() if pair not in linked_pairs]
        links = []
        for done_count, verified in enumerate(_map_batches(storage, workers, _verify_pairs, unlinked_pairs, 16), 1):
            links += [ImageLink(digests[image_id], digests[other_id], *rest) for image_id, other_id, *rest in verified]
            report(Progress("Aligning pairs", done_count, len(unlinked_pairs)))
        linked_pairs |= {frozenset(link[:2]) for link in links}
        cache.add_links(links, [digests[image_id] for image_id in ids], by_patches)


def _search_batch(retriever: Retriever, ids: Sequence[int], *, thorough: bool) -> list[list[CandidatePair]]:
    candidates_by_id: dict[int, list[CandidatePair]] = {image_id: [] for image_id in ids}
    for candidate in find_candidates(retriever, ids, thorough=thorough):
        candidates_by_id[candidate.image_id].append(candidate)
    return list(candidates_by_id.values())


def _verify_pairs(retriever: Retriever, pairs: Sequence[list[CandidatePair]]) -> list[list[tuple[Any, ...]]]:
    return [list(_verify_pair(retriever, candidates)) for candidates in pairs]


def _verify_pair(
    retriever: Retriever, candidates: list[CandidatePair]
) -> Iterator[tuple[int, int, bool, float, float]]:
    """Yield the fields of a `Link`, with ids for digests, if one of the `candidates` for a pair aligns."""
    stored = retriever.read_previews(candidates[0][:2])
    if len(stored) < 2:  # one has just been removed
        return
    views = {image_id: open_stored_pyramid(image_id, record, retriever) for image_id, record in stored.items()}
    # From each side, as a verdict near its threshold depends on that: whole on whole, and the best proposal.
    distinct = {
        (candidate.transform is None, candidate[:2]): candidate
        for candidate in sorted(candidates, key=lambda candidate: candidate.weight)
    }
    for candidate in sorted(distinct.values(), key=lambda candidate: -candidate.weight):
        query, other = views[candidate.image_id], views[candidate.other_id]
        start = (
            build_full_image_transform(other.extent, query.extent, None)
            if candidate.transform is None
            else candidate.transform
        )
        with suppress(ImageError):  # an original that cannot be decoded
            aligned = align_with_background_retry(
                query, other, start, 0 if candidate.transform is None else candidate.weight
            )
            if aligned and (verdict := verify_aligned_pair(*aligned)).label != "similar":
                other_share, share = verdict.overlap.area_fractions
                if min(share, other_share) > _MIN_OVERLAP:
                    yield candidate.image_id, candidate.other_id, verdict.label == "copy", share, other_share
                return


def _map_batches(
    storage: LibraryStorage,
    workers: WorkerPool,
    function: Callable[[Retriever, Any], list[Any]],
    items: Sequence[Any],
    max_batch_size: int,
) -> Iterable[list[Any]]:
    """Yield the list that `function` returns for each of `items`; an empty one if the item crashes its worker."""
    if len(items) < MIN_PARALLEL_ITEM_COUNT:
        with storage.open_read_session() as session:
            return function(Retriever(session), items) if items else []
    results = workers.map(
        partial(_run_in_worker, storage.address, function), split_into_batches(items, workers, max_batch_size)
    )
    return ([] if isinstance(result, WorkerFailure) else result for _, result in results)


def _run_in_worker(
    address: LibraryAddress, function: Callable[[Retriever, Any], list[Any]], items: Sequence[Any]
) -> list[Any]:
    with get_worker_storage(address).open_read_session() as session:
        return function(Retriever(session), items) if items else []
