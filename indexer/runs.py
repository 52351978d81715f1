"""The two kinds of index run: `index_paths` for directories and archives, and `add_from_stream` for `Library.add`."""

import logging
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

from ..errors import ImageError
from ..features.base import FeatureExtractor, FeatureSpace, ModelReference
from ..features.model_cache import ModelCache
from ..results import IndexReport
from ..sources.base import Source
from ..sources.registry import open_source
from ..storage.sessions import WriteSession
from ..storage.vectors.segments import MAX_PENDING_AFTER_RUN
from ..utils.text import escape_unprintable
from ..utils.threads import limit_blas_threads
from ..utils.timings import measure_stage
from ..utils.workers import WorkerPool
from .backfill import backfill_embeddings, refresh_stale_images
from .decoding import AssetDecoder
from .directory_plan import DirectoryPlan
from .erasure import purge_deleted_data
from .options import IndexOptions, activate_models, is_source_path, store_options
from .pipeline import IndexPipeline, RunTotals
from .refit import synchronize_codecs
from .source_plan import SourcePlan

log = logging.getLogger("eigenlens")


class ModelRuntime(NamedTuple):
    """Where models run: on `workers`, or from `cache` in this process. `paused` suspends only the backfill."""

    workers: WorkerPool
    cache: ModelCache
    paused: threading.Event


def index_paths(
    session: WriteSession, runtime: ModelRuntime, paths: Sequence[bytes] | None, options: IndexOptions | None
) -> IndexReport:
    """Bring the library in line with the directories and sources at or below some paths.

    Args:
        session: The write session.
        runtime: Where models run.
        paths: Normalized paths, or None for every root and source.
        options: Given when a user named `paths`, which then become roots or sources. None when a watcher did.

    Returns:
        What changed.
    """
    catalog, vectors, totals = session.catalog, session.vectors, RunTotals()
    if options:
        activate_models(session, options, runtime.workers, runtime.cache.device)
        store_options(catalog, paths or (), options)
    spaces, decoder = catalog.settings.read_spaces(), _build_decoder(session, runtime)
    directory_paths = None if paths is None else [path for path in paths if not is_source_path(path)]
    scopes: Sequence[bytes | None] = [None] if paths is None else paths
    source_uris = {source.uri for scope in scopes for source in catalog.items.read_sources(scope)}
    with limit_blas_threads(), ExitStack() as stack:
        vectors.repair_segments()
        with measure_stage("plan"):
            directory_plan = DirectoryPlan(session, directory_paths, totals)
        if options and options.scheduler:
            from .cluster import ClusterWorkers

            cluster = ClusterWorkers(options.scheduler, decoder.workers, direct=vectors.is_remote)
            decoder = replace(decoder, workers=stack.enter_context(closing(cluster)))
        elif directory_plan.task_count:
            decoder.start_workers()
        synchronize_codecs(session, directory_plan.task_count)

        pipeline = IndexPipeline(session, decoder)
        pipeline.run_plan(directory_plan)
        for source in filter(None, map(open_source, sorted(source_uris, key=os.fsencode))):
            with measure_stage("plan"):
                source_plan = SourcePlan(session, source, totals)
            pipeline.run_plan(source_plan)

        refresh_stale_images(session)
        for space, extractor in zip(spaces, decoder.extractors, strict=True):
            if space.requires_model:
                model_decoder = AssetDecoder(decoder.workers, [extractor])
                totals.skipped += backfill_embeddings(session, space, model_decoder, runtime.paused)
    pipeline.finish_run(totals.counts["added"] + totals.counts["updated"])
    with measure_stage("publish"):
        vectors.compact_segments()
        vectors.reclaim_space()
    totals.skipped.sort(key=lambda problem: problem.path)
    return totals.build_report()


def add_from_stream(session: WriteSession, runtime: ModelRuntime, source: Source) -> IndexReport:
    """Store the assets of the stream `source` in `session`, running any models on `runtime`.

    If the stream raises, what came before is stored, and then that exception is raised.

    Raises:
        ImageError: No asset could be read.
    """
    settings, totals = session.catalog.settings, RunTotals()
    models = settings.read_models()
    inline_extractors = [runtime.cache.get_extractor(space, models.get(space.name)) for space in settings.read_spaces()]
    synchronize_codecs(session)
    plan = SourcePlan(session, source, totals)
    pipeline = IndexPipeline(session, replace(_build_decoder(session, runtime), inline_extractors=inline_extractors))
    with limit_blas_threads():
        pipeline.run_plan(plan)
    pipeline.finish_run(totals.counts.total(), MAX_PENDING_AFTER_RUN)
    if totals.counts["updated"]:
        purge_deleted_data(session, totals.counts["updated"])
    if plan.listing_error:
        raise plan.listing_error
    if totals.skipped and not totals.counts.total():
        raise ImageError(f"{totals.skipped[0].path}: {totals.skipped[0].reason}")
    for problem in totals.skipped:
        log.warning("Skipped %s: %s", escape_unprintable(problem.path), escape_unprintable(problem.reason))
    return totals.build_report()


def _build_decoder(session: WriteSession, runtime: ModelRuntime) -> AssetDecoder:
    """Return a decoder with one extractor for each of the library's spaces, in their order."""
    spaces, models = session.catalog.settings.read_spaces(), session.catalog.settings.read_models()

    def create_extractor(space: FeatureSpace) -> FeatureExtractor:
        if isinstance(space.extractor, FeatureExtractor):
            return space.extractor
        model = models.get(space.name, ModelReference(None))
        return space.create_model_extractor(model, runtime.cache.device, in_process=True)

    workers = runtime.workers if any(space.requires_model for space in spaces) else session.workers
    return AssetDecoder(workers, list(map(create_extractor, spaces)), serialize=session.vectors.is_remote)
