"""The vector store of one database."""

from collections.abc import Iterable, Mapping, Sequence

from ...features.base import FeatureSpace
from ...features.descriptors import GEOMETRY_BITS, DescriptorSet, Neighbors
from ...features.preview import PreviewRecord, is_placeholder, open_preview
from ...utils.arrays import Floats, Ids
from ...utils.progress import ProgressReporter
from ...utils.workers import WorkerPool
from ..catalog import Catalog
from .base import BATCH_SIZE, DescribedImage, NeighborRequest, VectorStore
from .faiss_index import VectorIndex, search_indexes
from .segments import SegmentWriter, add_codes
from .snapshot import IdFilter, IndexSnapshot, SpaceIndex
from .tables import VectorTables
from .training import TRAINING_SAMPLE_SIZE

# A filter with at most so many images gets an index of its own, if the full index has at least so many vectors for
# each of them. A local space's vectors have to be extracted from the previews again.
_GLOBAL_SUBSET_LIMITS = 4096, 4
_LOCAL_SUBSET_LIMITS = 32, 20_000


class LocalVectorStore(VectorStore):
    """Implements `VectorStore`, which documents the methods, on the database and directory of `catalog`.

    Args:
        catalog: The session's catalog.
        snapshot: The loaded indexes, in a read session.
        id_filter: The images that `search_neighbors` may return. The default is all of them.
        workers: Processes for extracting descriptors from many previews, in a write session.
        report: Receives the progress of long operations.
    """

    def __init__(
        self,
        catalog: Catalog,
        *,
        snapshot: IndexSnapshot | None = None,
        id_filter: IdFilter | None = None,
        workers: WorkerPool | None = None,
        report: ProgressReporter | None = None,
    ) -> None:
        self.catalog, self.tables = catalog, VectorTables(catalog, workers)
        self._snapshot, self._id_filter, self._report = snapshot, id_filter, report or ProgressReporter()
        self._segments = SegmentWriter(catalog, self.tables, self._report)
        self._descriptor_cache: dict[int, DescriptorSet] = {}  # spares a refit from extracting them again

    @property
    def is_remote(self) -> bool:
        return False

    def search_neighbors(self, requests: Sequence[NeighborRequest]) -> list[Neighbors]:
        assert self._snapshot
        id_filter, results = self._id_filter or self._snapshot.live_images, []
        for space_name, queries, k, nprobe in requests:
            index = self._snapshot.indexes[space_name]
            if _prefers_subset_index(index, id_filter):
                indexes, selector = [self._get_subset_index(index, id_filter)], None
            else:
                indexes, selector = [*index.published, index.pending], id_filter.selector
            results.append(search_indexes(indexes, queries, k, nprobe=nprobe, selector=selector))
        return results

    def read_vectors(self, space_names: Sequence[str], image_ids: Iterable[int]) -> list[tuple[Floats, Ids]]:
        assert self._snapshot
        return [self.tables.read_vectors(self._snapshot.indexes[name].codec, image_ids) for name in space_names]

    def read_previews(self, image_ids: Iterable[int]) -> dict[int, PreviewRecord]:
        return self.tables.read_previews(image_ids)

    def read_descriptors(self, spaces: Sequence[FeatureSpace], image_ids: Sequence[int]) -> dict[int, DescriptorSet]:
        descriptor_sets = self._compute_descriptors(spaces, image_ids)
        for image_id, descriptor_set in descriptor_sets.items():
            self._descriptor_cache[image_id] = self._descriptor_cache.get(image_id, {}) | descriptor_set
        return {image_id: descriptor_set for image_id, descriptor_set in descriptor_sets.items() if descriptor_set}

    def add_images(self, images: Mapping[int, DescribedImage]) -> None:
        descriptor_sets = {image_id: image.load_descriptors() for image_id, image in images.items()}
        self.tables.insert_images(images)
        self.tables.upsert_previews(images)
        self.tables.upsert_embeddings(descriptor_sets)
        for codec in self.catalog.codecs.read_codecs():
            self.tables.upsert_codes(codec, descriptor_sets)
        if len(self._descriptor_cache) < TRAINING_SAMPLE_SIZE:
            self._descriptor_cache |= descriptor_sets

    def add_embeddings(self, space: FeatureSpace, descriptor_sets: Mapping[int, DescriptorSet]) -> None:
        codec = next((codec for codec in self.catalog.codecs.read_codecs() if codec.space.recipe == space.recipe), None)
        first_id = min(descriptor_sets)
        is_out_of_order = codec is not None and first_id <= self.tables.read_last_projected_id(codec)
        with self.catalog.open_transaction(changes_index=is_out_of_order):
            self.tables.upsert_embeddings(descriptor_sets)
            if codec:
                self.tables.upsert_codes(codec, descriptor_sets)
                self._segments.unpublish_segments(codec, first_id)  # a segment covers a contiguous range of ids
        if codec and not is_out_of_order:  # otherwise the next batch would unpublish it again
            self._segments.publish_codes(codec)

    def replace_previews(self, images: Mapping[int, DescribedImage]) -> None:
        existing_ids = self.catalog.images.read_digests(images)
        # An existing image that gets a placeholder keeps its vectors.
        changed_ids = sorted(
            i for i, image in images.items() if i not in existing_ids or not is_placeholder(image.preview)
        )
        codecs = [codec for codec in self.catalog.codecs.read_codecs(is_active=None) if not codec.space.requires_model]
        jpegs = [images[image_id].preview for image_id in changed_ids]
        descriptor_sets = self.tables.describe_previews(list({codec.space for codec in codecs}), jpegs)
        with self.catalog.open_transaction(changes_index=True):
            missing_images = {image_id: image for image_id, image in images.items() if image_id not in existing_ids}
            self.tables.insert_images(missing_images)
            self.tables.delete_tombstones(missing_images)
            self.tables.upsert_previews(images)
            for codec in codecs if changed_ids else ():
                # `project_pending` resumes after the last projected id of an inactive codec.
                last_id = changed_ids[-1] if codec.is_active else self.tables.read_last_projected_id(codec)
                pairs = zip(changed_ids, descriptor_sets, strict=True)
                self.tables.upsert_codes(codec, {i: descriptor_set for i, descriptor_set in pairs if i <= last_id})
                self._segments.invalidate_segments(codec, changed_ids[0], changed_ids[-1])

    def project_pending(self) -> None:
        if not (codecs := self.catalog.codecs.read_codecs(is_active=False)):
            return
        last_ids = {codec: self.tables.read_last_projected_id(codec) for codec in codecs}
        after_id, images = min(last_ids.values()), self.catalog.images
        done_count, total_count = 0, images.count_images() - images.count_images(last_id=after_id)
        for image_ids in images.iter_id_batches(BATCH_SIZE, after_id):
            self._report("Projecting images", done_count, total_count)
            descriptor_sets = self._compute_descriptors([codec.space for codec in codecs], image_ids)
            with self.catalog.open_transaction():
                for codec, last_id in last_ids.items():
                    self.tables.upsert_codes(codec, {i: descriptor_sets[i] for i in image_ids if i > last_id})
            done_count += len(image_ids)
            for codec in codecs:
                self._segments.publish_codes(codec)
        for codec in codecs:
            self._segments.publish_codes(codec, max(total_count, 1))

    def apply_codec_changes(self) -> None:
        self._segments.delete_unlisted_files()

    def delete_damaged_codecs(self) -> list[str]:
        if space_names := self.catalog.codecs.find_damaged():
            with self.catalog.open_transaction(changes_index=True):
                self.catalog.codecs.delete_codecs(space_names.keys())
        return list(space_names.values())

    def publish_segments(self, added_count: int | None = None, min_pending_count: int = 1) -> None:
        for codec in self.catalog.codecs.read_codecs():
            self._segments.publish_codes(codec, added_count, min_pending_count)

    def compact_segments(self, force: bool = False) -> None:
        self._segments.compact_segments(force)

    def repair_segments(self, verify_checksums: bool = False) -> list[str]:
        return self._segments.repair_segments(verify_checksums)

    def find_damaged_previews(self) -> list[int]:
        damaged_ids, done_count, total_count = [], 0, self.catalog.images.count_images()
        for image_ids in self.catalog.images.iter_id_batches(BATCH_SIZE):
            self._report("Checking previews", done_count, total_count)
            records = self.tables.read_previews(image_ids)
            damaged_ids += [i for i in image_ids if i not in records or not _is_valid_preview(records[i].preview)]
            done_count += len(image_ids)
        return damaged_ids

    def find_incomplete_spaces(self) -> set[str]:
        codecs = (codec for codec in self.catalog.codecs.read_codecs() if not codec.projection.is_local)
        return {codec.space.name for codec in codecs if self.tables.has_missing_codes(codec)}

    def reclaim_space(self) -> bool:
        return self.catalog.reclaim_space()

    def _compute_descriptors(
        self, spaces: Sequence[FeatureSpace], image_ids: Sequence[int]
    ) -> dict[int, DescriptorSet]:
        recipes, cache = {space.recipe for space in spaces}, self._descriptor_cache
        uncached_ids = [image_id for image_id in image_ids if not recipes <= cache.get(image_id, {}).keys()]
        computed = self.tables.compute_descriptors(spaces, uncached_ids) if uncached_ids else {}
        return {image_id: computed[image_id] if image_id in computed else cache[image_id] for image_id in image_ids}

    def _get_subset_index(self, index: SpaceIndex, id_filter: IdFilter) -> VectorIndex:
        codec = index.codec
        if (subset := id_filter.subset_indexes.get(codec.space.name)) is None:
            subset = VectorIndex.from_codebook(codec.codebook)
            if codec.projection.is_local:
                add_codes(subset, codec, [self.tables.compute_codes(codec, id_filter.ids.tolist())])
            else:
                vectors, image_ids = self.tables.read_vectors(codec, id_filter.ids)
                subset.add_with_ids(vectors, image_ids << GEOMETRY_BITS)
            id_filter.subset_indexes[codec.space.name] = subset
        return subset


def _prefers_subset_index(index: SpaceIndex, id_filter: IdFilter) -> bool:
    max_image_count, min_ratio = _LOCAL_SUBSET_LIMITS if index.codec.projection.is_local else _GLOBAL_SUBSET_LIMITS
    if id_filter.is_inverted or len(id_filter.ids) > max_image_count:
        return False
    return sum(map(len, index.published)) > min_ratio * max(len(id_filter.ids), 1)


def _is_valid_preview(jpeg: bytes) -> bool:
    try:
        open_preview(jpeg, "L")
    except (OSError, SyntaxError, TypeError):
        return False
    return not is_placeholder(jpeg)
