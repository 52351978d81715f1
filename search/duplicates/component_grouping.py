"""Forms the groups of each connected component, from cached relations if possible and else from the files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ...media.original import OriginalImage
from ...results import DuplicateGroup, PathProblem, Progress, ProgressCallback, WorkerFailure
from ...storage.duplicate_cache import DuplicateCache
from ...utils.threads import limit_blas_threads
from ...utils.workers import WorkerPool
from .groups import LinkedImage, form_groups
from .relation import Relation, create_relation_function

MIN_PARALLEL_ITEM_COUNT = 4  # components; fewer finish before workers would have started

Relations = dict[tuple[bytes, bytes], Relation]


class _CacheMissError(Exception):
    """A pair's relation is not in the cache."""


@dataclass(frozen=True)
class _Job:
    images: dict[int, LinkedImage]
    cached_relations: Relations

    def get_cached_relation(self, kept: LinkedImage, other: LinkedImage) -> Relation:
        if (relation := self.cached_relations.get((kept.digest, other.digest))) is None:
            raise _CacheMissError
        return relation

    @property
    def size(self) -> int:
        """The cost of the job. The worker pool's timeout is one second for each million."""
        return sum(10_000_000 + 20 * image.pixels for image in self.images.values())


def group_components(
    components: Sequence[dict[int, LinkedImage]], cache: DuplicateCache, workers: WorkerPool, report: ProgressCallback
) -> tuple[list[DuplicateGroup], list[PathProblem]]:
    """Compare the images of each component, and store the new relations in `cache`.

    Args:
        components: The connected components of the link graph, each keyed by image id.
        cache: Holds the relations of earlier runs.
        workers: The process pool, used for large jobs.
        report: Receives the progress.

    Returns:
        The groups, and the files of any component that crashed its worker or timed out.
    """
    cached_relations: dict[bytes, Relations] = {}
    for pair, fields in cache.read_relations().items():
        cached_relations.setdefault(pair[0], {})[pair] = Relation(*fields)
    groups, jobs, problems = list[DuplicateGroup](), list[_Job](), list[PathProblem]()
    for images in components:
        job = _Job(
            images,
            {
                pair: relation
                for image in images.values()
                for pair, relation in cached_relations.get(image.digest, {}).items()
            },
        )
        try:
            groups += form_groups(images, job.get_cached_relation)
        except _CacheMissError:
            jobs.append(job)
    jobs.sort(key=lambda job: -job.size)
    results: Iterable[tuple[_Job, tuple[list[DuplicateGroup], Relations] | WorkerFailure]]
    if len(jobs) < MIN_PARALLEL_ITEM_COUNT:
        results = ((job, _group_batch([job])[0]) for job in jobs)
    else:
        results = workers.map(_group_batch, ([job] for job in jobs))
    for done_count, (job, result) in enumerate(results, 1):
        if isinstance(result, WorkerFailure):
            reason = "comparing it with its copies crashed or hung"
            problems += [PathProblem(file.path, reason) for image in job.images.values() for file in image.files]
        else:
            groups += result[0]
            cache.add_relations(result[1])
        report(Progress("Comparing originals", done_count, len(jobs)))
    return groups, problems


@limit_blas_threads()
def _group_batch(jobs: Sequence[_Job]) -> list[tuple[list[DuplicateGroup], Relations]]:
    return [_group_component(job) for job in jobs]


def _group_component(job: _Job) -> tuple[list[DuplicateGroup], Relations]:
    compute_relation, relations = create_relation_function(), dict(job.cached_relations)
    read_source = lru_cache(2)(
        lambda image: OriginalImage.find_by_digest([file.path for file in image.files], image.digest)
    )

    def get_relation(kept: LinkedImage, other: LinkedImage) -> Relation:
        if (pair := (kept.digest, other.digest)) not in relations:
            kept_source, other_source = read_source(kept), read_source(other)
            if not (kept_source and other_source):  # A file has just changed.
                return Relation()
            relations[pair] = compute_relation(kept_source, other_source)
        return relations[pair]

    return form_groups(job.images, get_relation), relations
