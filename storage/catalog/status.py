"""Summaries of a whole library."""

import os
from collections import Counter
from pathlib import Path

from ...features.base import ModelReference
from ...results import BasisSummary, DirectorySummary, PathProblem, RootSummary, Status, TextCoverage
from ...utils.paths import is_within
from ..codec import TrainedCodec
from ..schema import MEMORY_SOURCE_ID
from . import Catalog


def read_status(catalog: Catalog) -> Status:
    """Return the counts, roots, problems and bases of `catalog`."""
    state, models = catalog.settings.read_state(), catalog.settings.read_models()
    features = state.features.rpartition("+")[2]
    model = models.get(features) or next(iter(models.values()), ModelReference(None))
    offline_reasons, sources = catalog.files.read_offline_paths(), catalog.items.read_sources()
    directory_roots = [
        RootSummary(os.fsdecode(path), catalog.files.count_image_files(path), path in offline_reasons)
        for path in catalog.files.read_roots()
    ]
    source_roots = [
        RootSummary(source.uri, catalog.items.count_items(source.id), source.is_offline) for source in sources
    ]
    return Status(
        library=str(catalog.directory),
        images=catalog.files.count_image_files() + sum(root.images for root in source_roots),
        pictures=catalog.images.count_images(),
        features=features,
        model=model.name,
        revision=model.revision,
        models={space: f"{model.name} at {model.revision}" for space, model in models.items()},
        roots=(*directory_roots, *source_roots),
        offline=(
            *(PathProblem(os.fsdecode(path), reason) for path, reason in offline_reasons.items()),
            *(PathProblem(source.uri, source.problem or "") for source in sources if source.is_offline),
        ),
        skips=(
            *(
                PathProblem(os.fsdecode(file.path), file.skip_reason or "")
                for file in catalog.files.read_skipped_files()
            ),
            *(problem for source in sources for problem in catalog.items.read_problems(source)),
        ),
        bases=tuple(map(_summarize_codec, catalog.codecs.read_codecs())),
        exclude=tuple(state.exclude_patterns),
        forgotten=tuple(os.fsdecode(exclusion.path) for exclusion in catalog.files.read_excluded_paths()),
        keys=catalog.items.count_items(MEMORY_SOURCE_ID),
        shards=state.shard_count or 1,
    )


def read_text_coverage(catalog: Catalog) -> TextCoverage | None:
    """Return how many images of `catalog` a text query searches, or None if no space supports text."""
    for space in catalog.settings.read_spaces():
        if space.supports_text:
            return TextCoverage(catalog.images.count_described(space), catalog.images.count_images())
    return None


def read_directory_tree(catalog: Catalog) -> list[DirectorySummary]:
    """Return every directory of `catalog` that has images at or below it, parents first."""
    roots, totals, directory_ids = catalog.files.read_roots(), Counter[bytes](), {}
    for directory_id, path, file_count in catalog.files.count_by_directory():
        directory_ids[path] = directory_id
        top = next((root for root in roots if is_within(path, root)), path)
        totals[path] += file_count
        while path != top:
            path = os.path.dirname(path)
            totals[path] += file_count
    paths = sorted((path for path in directory_ids if totals[path]), key=lambda path: Path(os.fsdecode(path)).parts)
    return [DirectorySummary(directory_ids[path], os.fsdecode(path), totals[path]) for path in paths]


def _summarize_codec(codec: TrainedCodec) -> BasisSummary:
    space, basis = codec.space, codec.basis
    explained_variance = round(min(float(basis.variance_ratios.sum()), 1.0), 4)
    return BasisSummary(space.name, space.recipe, len(basis.mean), basis.rank, explained_variance, codec.training_size)
