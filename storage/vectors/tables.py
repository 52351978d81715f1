"""The SQL tables of a vector store: previews, embeddings, projected codes and tombstones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from sqlalchemy import bindparam, delete, func, select, text, update

from ...errors import LibraryError
from ...features.base import FeatureSpace, run_extractors, select_preview_extractors
from ...features.descriptors import GEOMETRY_BITS, DescriptorSet, split_global_descriptors
from ...features.preview import PreviewRecord
from ...features.registry import get_spaces_by_recipe
from ...results import WorkerFailure
from ...utils.arrays import Floats, Ids
from ...utils.workers import WorkerPool, split_into_batches
from ..catalog import Catalog
from ..catalog.images import select_described_ids
from ..codec import ImageCodes, TrainedCodec
from ..schema import bases, embeddings, images, models, previews, projections, segments, tombstones
from ..sql import bind_ids, build_in_clause, read_id_array, upsert_rows
from .base import BATCH_SIZE, DescribedImage

MAX_IMAGE_ID = 2**62
_MIN_PARALLEL_PREVIEWS = 256  # fewer are described before the workers would have started

_SELECT_PREVIEWS = select(images.c.id, previews.c.jpeg, images.c.width, images.c.height)
_SELECT_PREVIEWS_BY_ID = _SELECT_PREVIEWS.join(previews).where(build_in_clause(images.c.id))
_SELECT_EMBEDDINGS = select(embeddings).where(build_in_clause(embeddings.c.image_id))
_SELECT_CODES = (
    select(projections.c.image_id, projections.c.codes)
    .where(projections.c.basis_id == bindparam("codec"))
    .order_by(projections.c.image_id)
)
_SELECT_CODES_BY_ID = _SELECT_CODES.where(build_in_clause(projections.c.image_id))


class VectorTables:
    """Reads and writes these tables in the database of `catalog`. Writes belong in the caller's transaction.

    Args:
        catalog: Supplies the connection.
        workers: Processes for extracting descriptors from many previews, if any.
    """

    def __init__(self, catalog: Catalog, workers: WorkerPool | None = None) -> None:
        self._catalog, self._connection, self._workers = catalog, catalog.connection, workers

    # Images and previews

    def insert_images(self, new_images: Mapping[int, DescribedImage]) -> None:
        """Insert the catalog rows of `new_images`, which is keyed by id."""
        rows = [(image_id, image.digest, image.width, image.height) for image_id, image in new_images.items()]
        upsert_rows(self._connection, images, rows)

    def reserve_image_ids(self, image_ids: Sequence[int]) -> None:
        """Give `image_ids` tombstones and commit, so that they are never assigned again, even after a crash."""
        upsert_rows(self._connection, tombstones, [(image_id,) for image_id in image_ids])
        self._connection.execute(text("DELETE FROM sqlite_sequence WHERE name = 'images'"))
        self._connection.execute(text("INSERT INTO sqlite_sequence VALUES ('images', :id)"), {"id": max(image_ids)})
        self._connection.commit()

    def upsert_previews(self, new_images: Mapping[int, DescribedImage]) -> None:
        """Store the previews of `new_images`, which is keyed by id."""
        upsert_rows(self._connection, previews, [(image_id, image.preview) for image_id, image in new_images.items()])

    def read_previews(self, image_ids: Iterable[int]) -> dict[int, PreviewRecord]:
        """Return the previews of those `image_ids` that have one, keyed by id."""
        rows = self._connection.execute(_SELECT_PREVIEWS_BY_ID, bind_ids(image_ids))
        return {row[0]: PreviewRecord(*row[1:]) for row in rows}

    # Descriptors and embeddings

    def compute_descriptors(self, spaces: Sequence[FeatureSpace], image_ids: Sequence[int]) -> dict[int, DescriptorSet]:
        """Return the descriptors in `spaces` of each of `image_ids`, from its preview and stored embeddings."""
        descriptor_sets: dict[int, DescriptorSet] = {image_id: {} for image_id in image_ids}
        if select_preview_extractors(spaces):
            records = self.read_previews(image_ids)
            extracted = self.describe_previews(spaces, [record.preview for record in records.values()])
            descriptor_sets.update(zip(records, extracted, strict=True))
        if recipes := {space.name: space.recipe for space in spaces if space.requires_model}:
            for image_id, space_name, data in self._connection.execute(_SELECT_EMBEDDINGS, bind_ids(image_ids)):
                if space_name in recipes:
                    embedding = np.frombuffer(data, "<f2").astype(np.float32)
                    descriptor_sets[image_id][recipes[space_name]] = split_global_descriptors(embedding[None])[0]
        return descriptor_sets

    def describe_previews(self, spaces: Sequence[FeatureSpace], jpegs: Sequence[bytes]) -> list[DescriptorSet]:
        """Return the descriptors of each preview in `jpegs`, in those `spaces` that require no model.

        Raises:
            LibraryError: A preview crashed a worker.
        """
        extract = partial(run_extractors, select_preview_extractors(spaces))
        if self._workers is None or len(jpegs) < _MIN_PARALLEL_PREVIEWS:
            return extract(jpegs)
        descriptor_sets = []
        for _, result in self._workers.map(extract, split_into_batches(jpegs, self._workers)):
            if isinstance(result, WorkerFailure):
                raise LibraryError("a stored preview cannot be decoded; run `eigenlens check`")
            descriptor_sets.append(result)
        return descriptor_sets

    def upsert_embeddings(self, descriptor_sets: Mapping[int, DescriptorSet]) -> None:
        """Store every model embedding in `descriptor_sets`, which is keyed by image id."""
        rows = [
            (image_id, space.name, descriptor_set[recipe].values.astype("<f2").tobytes())
            for recipe, space in get_spaces_by_recipe().items()
            if space.requires_model
            for image_id, descriptor_set in descriptor_sets.items()
            if recipe in descriptor_set
        ]
        upsert_rows(self._connection, embeddings, rows)

    def record_sharded_embeddings(self, space: FeatureSpace, image_ids: Iterable[int]) -> None:
        """Record that shards hold the embeddings of `image_ids` in `space`."""
        upsert_rows(self._connection, embeddings, [(image_id, space.name, b"") for image_id in image_ids])

    def read_embedded_ids(self, space: FeatureSpace) -> list[int]:
        """Return the ids of the images that have an embedding in `space`."""
        return list(self._connection.scalars(select_described_ids(space)))

    def retain_embeddings(self, space: FeatureSpace, image_ids: Iterable[int]) -> None:
        """Delete the embeddings in `space` of all images but `image_ids`."""
        is_other = embeddings.c.space == space.name, ~build_in_clause(embeddings.c.image_id)
        self._connection.execute(delete(embeddings).where(*is_other), bind_ids(image_ids))

    # Codes

    def upsert_codes(self, codec: TrainedCodec, descriptor_sets: Mapping[int, DescriptorSet]) -> None:
        """Encode `descriptor_sets`, which is keyed by image id, with `codec`, and store the codes."""
        upsert_rows(self._connection, projections, [(codec.id, *row) for row in codec.encode_images(descriptor_sets)])

    def read_vectors(self, codec: TrainedCodec, image_ids: Iterable[int]) -> tuple[Floats, Ids]:
        """Return the (n, rank) vectors of `image_ids` under the global `codec`, and their ascending ids."""
        codes: ImageCodes
        if codec.id:
            codes = self._connection.execute(_SELECT_CODES_BY_ID, {"codec": codec.id, **bind_ids(image_ids)}).all()
        else:
            codes = self.compute_codes(codec, sorted(map(int, image_ids)))
        vectors, faiss_ids = codec.decode_images(codes)
        return vectors, faiss_ids >> GEOMETRY_BITS

    def compute_codes(self, codec: TrainedCodec, image_ids: Sequence[int]) -> ImageCodes:
        """Encode `image_ids` with `codec`, from their previews or embeddings."""
        return codec.encode_images(self.compute_descriptors([codec.space], image_ids))

    def iter_stored_codes(
        self, codec: TrainedCodec, after_id: int, last_id: int = MAX_IMAGE_ID
    ) -> Iterator[ImageCodes]:
        """Yield batches of the stored codes of `codec`, for ascending ids above `after_id` and up to `last_id`."""
        query = _SELECT_CODES.where(projections.c.image_id > after_id, projections.c.image_id <= last_id)
        return self._connection.execute(query, {"codec": codec.id}).partitions(BATCH_SIZE)

    def iter_codes(self, codec: TrainedCodec, after_id: int, last_id: int = MAX_IMAGE_ID) -> Iterator[ImageCodes]:
        """Like `iter_stored_codes` for `codec`, `after_id` and `last_id`, but computing codes that are not stored."""
        if codec.id and not codec.projection.is_local:
            return self.iter_stored_codes(codec, after_id, last_id)
        id_batches = self._catalog.images.iter_id_batches(BATCH_SIZE, after_id, last_id)
        return (self.compute_codes(codec, image_ids) for image_ids in id_batches)

    def count_codes(self, codec: TrainedCodec, after_id: int) -> int:
        """Return the number of images above `after_id` that have stored codes of `codec`."""
        query = select(func.count()).where(projections.c.basis_id == codec.id, projections.c.image_id > after_id)
        return int(self._connection.execute(query).scalar_one())

    def delete_codes(self, codec: TrainedCodec, last_id: int) -> None:
        """Delete the stored codes of `codec` up to the image `last_id`."""
        is_published = projections.c.basis_id == codec.id, projections.c.image_id <= last_id
        self._connection.execute(delete(projections).where(*is_published))

    def read_last_projected_id(self, codec: TrainedCodec) -> int:
        """Return the highest image id that has been encoded with `codec`, or 0."""
        stored = select(func.max(projections.c.image_id)).where(projections.c.basis_id == codec.id)
        published = select(func.max(segments.c.last_id)).where(segments.c.basis_id == codec.id)
        return max(self._connection.scalar(query) or 0 for query in (stored, published))

    def has_missing_codes(self, codec: TrainedCodec) -> bool:
        """Return whether some image has descriptors but no stored codes of `codec`."""
        projected_ids = select(projections.c.image_id).where(projections.c.basis_id == codec.id)
        query = select_described_ids(codec.space).except_(projected_ids).limit(1)
        return self._connection.execute(query).first() is not None

    # Tombstones and bulk deletion

    def read_tombstones(self) -> Ids:
        """Return the ascending ids of the deleted images whose vectors may remain."""
        return np.sort(read_id_array(self._connection, select(tombstones)))

    def delete_tombstones(self, image_ids: Iterable[int]) -> None:
        """Delete the tombstones of `image_ids`."""
        self._connection.execute(delete(tombstones).where(build_in_clause(tombstones.c.image_id)), bind_ids(image_ids))

    def delete_exported_data(self) -> None:
        """Delete everything that shards now hold, when a library is first sharded."""
        for table in (previews, projections, segments, tombstones):
            self._connection.execute(delete(table))
        self._connection.execute(update(embeddings).values(float16=b""))

    def delete_all(self) -> None:
        """Delete every image, codec and model, which resets a shard."""
        for table in (bases, images, tombstones, models):
            self._connection.execute(delete(table))
