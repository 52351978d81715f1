"""The one indexing pipeline. A plan lists assets, workers decode and describe them, and the results are written."""

import random
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from ..results import IndexReport, PathProblem
from ..storage.catalog import Catalog
from ..storage.catalog.tags import TaggedImage
from ..storage.sessions import WriteSession
from ..storage.vectors.training import TRAINING_SAMPLE_SIZE
from ..utils.timings import measure_stage
from .decoding import AssetDecoder, DecodedAsset, DecodeResult, DecodeTask, DigestHit, SkippedAsset
from .refit import refit_if_outgrown, train_initial_codecs

Entry = TypeVar("Entry")
T = TypeVar("T")

COMMIT_INTERVAL_SECONDS = 1.0
FIRST_COMMIT_DELAY_SECONDS = 3.0  # an empty library waits for a larger training sample, which often spares a refit
MAX_UNCOMMITTED_RESULTS = TRAINING_SAMPLE_SIZE


@dataclass
class RunTotals:
    """What the plans of one run have done. `counts` is keyed by the count fields of `IndexReport`."""

    counts: Counter[str] = field(default_factory=Counter)
    skipped: list[PathProblem] = field(default_factory=list)
    offline: list[PathProblem] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)

    def build_report(self) -> IndexReport:
        """Return the totals as a report."""
        counts: dict[str, Any] = dict(self.counts)
        passed_over = dict(self.passed_over.most_common())
        return IndexReport(**counts, skipped=tuple(self.skipped), offline=tuple(self.offline), passed_over=passed_over)


class IndexPlan(Protocol[Entry]):
    """The work that brings the catalog in line with one source. `Entry` is the plan's own record of an asset."""

    @property
    def task_count(self) -> int | None:
        """The number of tasks, or None for a stream."""

    def iter_tasks(self) -> Iterable[tuple[Entry, DecodeTask]]:
        """Yield the assets that have to be read."""

    def record_results(self, results: Sequence[tuple[Entry, DecodeResult]], image_ids: Mapping[bytes, int]) -> None:
        """Store the items of `results`, in the transaction that stored their images. `image_ids` is by digest."""

    def reconcile_missing(self) -> None:
        """After the last result, remove the items that the source no longer has, unless it is offline."""


class IndexPipeline:
    """Runs plans in `session`, with `decoder`, and commits about once a second.

    An interrupted run loses only its last uncommitted results.
    """

    def __init__(self, session: WriteSession, decoder: AssetDecoder) -> None:
        self._session, self._decoder = session, decoder
        self._is_library_empty = session.catalog.images.is_empty()
        self._initial_sample_size = 0
        delay_seconds = FIRST_COMMIT_DELAY_SECONDS if self._is_library_empty else COMMIT_INTERVAL_SECONDS
        self._commit_time = time.monotonic() + delay_seconds

    def run_plan(self, plan: IndexPlan[Entry]) -> None:
        """Decode and store the assets of `plan`, then let it reconcile what is missing."""
        in_flight: deque[Entry] = deque()
        uncommitted: list[tuple[Entry, DecodeResult]] = []
        done_count = 0

        def submit_tasks() -> Iterator[DecodeTask]:
            for entry, task in plan.iter_tasks():
                in_flight.append(entry)
                yield task

        def commit_if_due() -> None:
            if time.monotonic() >= self._commit_time or len(uncommitted) >= MAX_UNCOMMITTED_RESULTS:
                # A stream of unknown length is assumed to be half over.
                pending_count = done_count if plan.task_count is None else plan.task_count - done_count
                if uncommitted:
                    self._write_results(plan, uncommitted)
                    uncommitted.clear()
                    if pending_count:
                        self._publish_progress(pending_count)
                self._commit_time = time.monotonic() + COMMIT_INTERVAL_SECONDS
            self._session.report("Reading images", done_count, plan.task_count)

        with closing(self._decoder.decode_tasks(submit_tasks(), plan.task_count, commit_if_due)) as results:
            for result in results:
                uncommitted.append((in_flight.popleft(), result))
                done_count += 1
                commit_if_due()
        if uncommitted:
            self._write_results(plan, uncommitted)
        plan.reconcile_missing()

    def finish_run(self, added_count: int, min_pending_count: int = 1) -> None:
        """Refit outgrown codecs, then call `publish_segments` with `added_count` and `min_pending_count`."""
        refit_if_outgrown(self._session, initial_sample_size=self._initial_sample_size)
        with measure_stage("publish"):
            self._session.vectors.publish_segments(added_count, min_pending_count)

    def _publish_progress(self, pending_count: int) -> None:
        refit_if_outgrown(self._session, pending_count, self._initial_sample_size)
        with measure_stage("publish"):
            self._session.vectors.publish_segments()

    @measure_stage("write")
    def _write_results(self, plan: IndexPlan[Entry], results: Sequence[tuple[Entry, DecodeResult]]) -> None:
        catalog = self._session.catalog
        readable = {result.digest: result for _, result in results if not isinstance(result, SkippedAsset)}
        decoded = {result.digest: result.image for _, result in results if isinstance(result, DecodedAsset)}
        if self._is_library_empty and decoded:
            sample = [image.load_descriptors() for image in decoded.values()]
            train_initial_codecs(self._session, sample, plan.task_count or len(results))
            self._is_library_empty, self._initial_sample_size = False, len(sample)
        with catalog.open_transaction():
            image_ids = catalog.images.find_ids(list(readable))
            new_digests = [digest for digest in decoded if digest not in image_ids]
            new_ids = {digest: i for i, digest in enumerate(new_digests, catalog.images.read_last_assigned_id() + 1)}
            self._session.vectors.add_images({image_id: decoded[digest] for digest, image_id in new_ids.items()})
            store_metadata(catalog, {image_id: readable[digest] for digest, image_id in new_ids.items()})
            plan.record_results(results, image_ids | new_ids)


def store_metadata(catalog: Catalog, results: Mapping[int, DecodedAsset | DigestHit]) -> None:
    """Store the metadata and keywords of `results`, which is keyed by image id, in `catalog`."""
    catalog.images.upsert_metadata({image_id: result.metadata for image_id, result in results.items()})
    keywords = [TaggedImage(image_id, result.digest, result.metadata.keywords) for image_id, result in results.items()]
    catalog.tags.add_tags(keywords, is_user_tag=False)
    catalog.tags.relink_user_tags(results)


def move_sample_to_front(entries: list[T]) -> list[T]:
    """Return `entries` with a random sample first, because a new library is trained on the first ones it reads."""
    if len(entries) <= TRAINING_SAMPLE_SIZE:
        return entries
    sampled = set(random.Random(0).sample(range(len(entries)), TRAINING_SAMPLE_SIZE))
    return [entries[i] for i in sorted(sampled)] + [entry for i, entry in enumerate(entries) if i not in sampled]
