"""The index plan of any `Source`: its listing is compared with the catalog's items by name and version."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..errors import InputError
from ..results import SCAN_STAGE, PathProblem
from ..sources.base import AssetRecord, AssetUnavailableError, ListedAsset, PersistentSource, Source
from ..storage.catalog.items import ItemRecord
from ..storage.catalog.tags import TaggedImage
from ..storage.sessions import WriteSession
from .decoding import DecodedAsset, DecodeResult, DecodeTask, SkippedAsset
from .pipeline import RunTotals, move_sample_to_front


class PendingItem(NamedTuple):
    """A `ListedAsset` without its content, which would otherwise stay in memory until the next commit."""

    record: AssetRecord
    label: str
    key: str | None
    tags: tuple[str, ...]


class SourcePlan:
    """Implements `IndexPlan`. A persistent source is listed at once, unless it is unchanged or offline.

    Args:
        session: The write session.
        source: The source.
        totals: Receives the counts and problems.

    Attributes:
        listing_error: What interrupted the listing, if anything did. No item is then removed.
    """

    def __init__(self, session: WriteSession, source: Source, totals: RunTotals) -> None:
        self._session, self._catalog, self._source, self._totals = session, session.catalog, source, totals
        self._stored = self._updated = self._catalog.items.ensure_source(source.uri)
        self._tasks: list[tuple[PendingItem, DecodeTask]] = []
        self._missing_names: list[str] = []
        self._relocated_items: list[ItemRecord] = []
        self.listing_error: Exception | None = None
        if isinstance(source, PersistentSource):
            self._plan_persistent_source(source)

    @property
    def task_count(self) -> int | None:
        """The number of tasks, or None for a stream."""
        return None if self._source.is_stream else len(self._tasks)

    def iter_tasks(self) -> Iterable[tuple[PendingItem, DecodeTask]]:
        """Yield the new and changed assets."""
        if self._source.is_stream:
            return map(_build_task, self._list_assets(Exception))  # the caller's generator may raise anything
        return move_sample_to_front(self._tasks)

    def record_results(
        self, results: Sequence[tuple[PendingItem, DecodeResult]], image_ids: Mapping[bytes, int]
    ) -> None:
        """Store the items of `results`, with their tags and proxy images. `image_ids` is keyed by digest."""
        catalog, counts = self._catalog, self._totals.counts
        items = catalog.items.read_items(self._stored.id, [entry.record.name for entry, _ in results])
        replaced_ids, tagged_images, proxies = set[int](), [], {}
        for entry, result in results:
            old_item = items.get(entry.record.name)
            old_id = old_item.image_id if old_item else None
            if isinstance(result, SkippedAsset):
                self._totals.skipped += [PathProblem(entry.label, result.reason)] if result.reason else []
                if result.is_transient or self._source.is_stream:  # any earlier image stays
                    self._updated = self._updated._replace(version=None)
                    continue
                image_id, skip_reason = None, result.reason
                counts["removed"] += old_id is not None
            else:
                image_id, skip_reason = image_ids[result.digest], None
                counts["added" if old_id is None else "unchanged" if old_id == image_id else "updated"] += 1
                tagged_images.append(TaggedImage(image_id, result.digest, entry.tags))
                if isinstance(result, DecodedAsset) and result.proxy:
                    proxies[image_id] = result.proxy
            if old_id is not None and old_id != image_id:
                replaced_ids.add(old_id)
            items[entry.record.name] = ItemRecord(entry.record, entry.key, image_id, skip_reason)
        catalog.items.upsert_items(self._stored.id, list(items.values()))
        catalog.items.upsert_proxy_images(proxies)
        catalog.tags.add_tags(tagged_images, is_user_tag=True)
        catalog.images.add_orphan_candidates(replaced_ids)
        if replaced_ids and self._source.is_stream:  # replacing a key erases its old image, as `remove` does
            catalog.images.delete_orphans(erase_user_data=True)

    def reconcile_missing(self) -> None:
        """Remove the items that a complete listing lacked, and record the source's version and state."""
        catalog = self._catalog
        if self._source.is_stream:
            return
        has_changes = self._updated != self._stored or self._missing_names or self._relocated_items
        if has_changes or catalog.images.has_orphan_candidates():
            with catalog.open_transaction():
                catalog.items.upsert_items(self._stored.id, self._relocated_items)
                self._totals.counts["removed"] += catalog.items.delete_items(self._stored.id, self._missing_names)
                catalog.images.delete_orphans()
                catalog.items.update_source(self._updated)

    def _plan_persistent_source(self, source: PersistentSource) -> None:
        totals = self._totals
        try:
            version = source.read_version()
            if version == self._stored.version and not self._stored.is_offline:
                totals.counts["unchanged"] += self._catalog.items.count_items(self._stored.id)
                totals.skipped += self._catalog.items.read_problems(self._stored)
                return
            self._compare_listing({listed.record.name: listed for listed in self._list_assets(InputError)})
        except AssetUnavailableError as error:
            self._updated = self._stored._replace(problem=str(error), is_offline=True)
            totals.offline.append(PathProblem(source.uri, str(error)))
            return
        problem = str(self.listing_error) if self.listing_error else None
        self._updated = self._stored._replace(version=version, problem=problem, is_offline=False)
        totals.skipped += [PathProblem(source.uri, problem)] if problem else []
        totals.passed_over.update(source.passed_over)

    def _compare_listing(self, listing: Mapping[str, ListedAsset]) -> None:
        items = self._catalog.items.read_items(self._stored.id)
        digests = self._catalog.images.read_digests(item.image_id for item in items.values() if item.image_id)
        for name, listed in listing.items():
            item, record = items.pop(name, None), listed.record
            if item is None or item.image_id is None or item.asset.size != record.size:
                self._tasks.append(_build_task(listed))
            elif record.version is None or record.version != item.asset.version:
                self._tasks.append(_build_task(listed, (digests[item.image_id],)))
            else:
                self._totals.counts["unchanged"] += 1
                self._relocated_items += [item._replace(asset=record)] if record != item.asset else []
        if not self.listing_error:
            self._missing_names = list(items)

    def _list_assets(self, tolerated_error: type[Exception]) -> Iterator[ListedAsset]:
        try:
            for count, listed in enumerate(self._source.list_assets(), 1):
                if not self._source.is_stream and count % 1000 == 0:
                    self._session.report(SCAN_STAGE, count)
                yield listed
        except tolerated_error as error:
            self.listing_error = error


def _build_task(listed: ListedAsset, known_digests: tuple[bytes, ...] = ()) -> tuple[PendingItem, DecodeTask]:
    return PendingItem(listed.record, listed.asset.label, listed.key, listed.tags), DecodeTask(
        listed.asset, known_digests
    )
