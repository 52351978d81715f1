"""The options of an index run, and what the library remembers of them: sources, exclusions, features and models."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import InputError
from ..features.base import ModelReference
from ..features.choices import combine_features
from ..features.registry import get_spaces
from ..results import ProgressCallback
from ..sources.local.crawler import CrawlRules
from ..sources.local.exclusions import ExcludedPath, ExclusionSet
from ..sources.registry import open_source
from ..storage.catalog import Catalog
from ..storage.sessions import WriteSession
from ..utils.devices import unwrap_worker_result
from ..utils.paths import StrPath, is_within, is_within_any, resolve_path
from ..utils.workers import WorkerPool


@dataclass(frozen=True)
class IndexOptions:
    """The arguments of `Library.index`. An empty value keeps what the library remembers.

    `models` holds the newly selected, downloaded model of each space, by name.
    """

    features: str | None = None
    exclude: Sequence[str] = ()
    unexclude: Sequence[str] = ()
    models: Mapping[str, ModelReference] = field(default_factory=dict)
    scheduler: str | None = None
    shard_count: int | None = None


def is_source_path(path: bytes) -> bool:
    """Return whether `path` names a `PersistentSource`, such as an archive, instead of an image or a directory."""
    return open_source(os.fsdecode(path)) is not None and not os.path.isdir(path)


def build_crawl_rules(catalog: Catalog) -> CrawlRules:
    """Return what a crawl for `catalog` leaves out."""
    patterns = catalog.settings.read_state().exclude_patterns
    return CrawlRules(resolve_path(catalog.directory), catalog.files.read_excluded_paths(), patterns)


def update_exclusions(catalog: Catalog, exclusions: ExclusionSet) -> None:
    """Store in `catalog` the paths at which a crawl met `exclusions`, and the present status of each."""
    library_path = resolve_path(catalog.directory)
    current = {
        trace.with_current_status(library_path)
        for trace in (*exclusions.excluded_paths, *map(ExcludedPath, exclusions.moved_paths))
    }
    if changed := current - set(exclusions.excluded_paths):
        with catalog.open_transaction():
            catalog.files.add_excluded_paths(list(changed))


def validate_paths(catalog: Catalog, paths: Iterable[StrPath]) -> list[bytes]:
    """Return `paths` as `catalog` stores them.

    Raises:
        InputError: A path is inside the library, or is missing although it is not known and so cannot be offline.
    """
    stored_paths, roots = list(map(catalog.files.normalize_path, paths)), catalog.files.read_roots()
    for path in stored_paths:
        if is_within(path, resolve_path(catalog.directory)):
            raise InputError(f"{os.fsdecode(path)} is the library itself; give the library a separate directory")
        if not (os.path.exists(path) or is_within_any(path, roots) or catalog.items.read_sources(path)):
            raise InputError(f"there is no file or directory {os.fsdecode(path)}")
    return stored_paths


def download_models(
    stored_models: Mapping[str, ModelReference],
    features: str | None,
    model_name: str | None,
    progress: ProgressCallback,
) -> dict[str, ModelReference]:
    """Download, with `progress`, the model `model_name`, or the defaults that `features` needs beyond `stored_models`.

    Returns:
        The exact models, by space name.
    """
    return {
        space.name: space.create_model_extractor(ModelReference(model_name), "auto").download_model(progress)
        for space in get_spaces(features or "visual")
        if space.requires_model and (model_name or space.name not in stored_models)
    }


def activate_models(session: WriteSession, options: IndexOptions, workers: WorkerPool, device: str) -> None:
    """Store the new models of `options` in `session`, each after it has loaded on `workers` and `device`."""
    stored_models = session.catalog.settings.read_models()
    for space in get_spaces(options.features or "visual"):
        if (model := options.models.get(space.name)) and model != stored_models.get(space.name):
            session.report("Preparing the model")
            unwrap_worker_result(
                workers.run_task(space.create_model_extractor(model, device, in_process=True).prepare_model)
            )
            with session.catalog.open_transaction(changes_index=True):
                session.catalog.settings.set_model(space.name, model)


def store_options(catalog: Catalog, paths: Sequence[bytes], options: IndexOptions) -> None:
    """Store `options` in `catalog`, and make each of `paths` a source or root. Naming a path lifts its exclusion."""
    state, roots, rules = catalog.settings.read_state(), catalog.files.read_roots(), build_crawl_rules(catalog)
    patterns = [
        glob for glob in dict.fromkeys([*state.exclude_patterns, *options.exclude]) if glob not in options.unexclude
    ]
    features = combine_features(state.features, options.features) if options.features else state.features
    new_sources = [path for path in paths if is_source_path(path) and not catalog.items.read_sources(path)]
    new_roots = [
        path for path in paths if not is_source_path(path) and not any(rules.is_reachable(r, path) for r in roots)
    ]
    if new_sources or new_roots or (features, patterns) != (state.features, state.exclude_patterns):
        with catalog.open_transaction():
            catalog.settings.update_state(features=features, exclude_patterns=patterns)
            catalog.files.delete_excluded_paths(
                [trace.path for path in paths for trace in rules.exclusions.find_exclusions(path)]
            )
            store_roots(catalog, [*roots, *(path for path in paths if not is_source_path(path))])
            for path in new_sources:
                catalog.items.ensure_source(os.fsdecode(path))


def store_roots(catalog: Catalog, paths: Iterable[bytes]) -> None:
    """Make `paths` the roots of `catalog`, without those that a crawl of another would reach."""
    rules, roots = build_crawl_rules(catalog), list[bytes]()
    for path in sorted(set(paths)):
        if not any(rules.is_reachable(root, path) for root in roots):
            roots.append(path)
    catalog.files.replace_roots(roots)
