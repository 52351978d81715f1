"""The catalog's record of images: ids, digests, sizes and metadata, and the deletion of unreferenced ones."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    bindparam,
    delete,
    exists,
    func,
    insert,
    select,
    text,
    true,
    update,
)

from ...features.base import FeatureSpace
from ...media.metadata import ImageMetadata
from ..schema import (
    MEMORY_SOURCE_ID,
    bases,
    embeddings,
    excluded_pairs,
    files,
    image_metadata,
    images,
    items,
    orphan_candidates,
    projections,
    proxy_images,
    stale_images,
    tag_origins,
    tags,
    tombstones,
)
from ..sql import bind_ids, build_in_clause, count_rows, upsert_rows

_SELECT_DIGESTS = select(images.c.id, images.c.digest)
_SELECT_DIGESTS_BY_ID = _SELECT_DIGESTS.where(build_in_clause(images.c.id))
_SELECT_ID = select(images.c.id).where(images.c.digest == bindparam("digest"))
_MAX_BOUND_VALUES = 10_000  # below SQLite's default limit of 32,766


def select_described_ids(space: FeatureSpace) -> Select[Any]:
    """Return a query for the ids of the images that have descriptors in `space`."""
    if space.requires_model:
        return select(embeddings.c.image_id.label("id")).where(embeddings.c.space == space.name)
    return select(images.c.id)


class ImageRepository:
    """Reads and writes images on `connection`. An id is never reused, so a stale vector cannot name a new image."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def is_empty(self) -> bool:
        """Return whether the library has no image."""
        return self._connection.execute(select(images.c.id).limit(1)).first() is None

    def count_images(self, *, limit: int | None = None, last_id: int | None = None) -> int:
        """Count the images, stopping at `limit`; with `last_id`, only those whose id is at most that."""
        query = select(images.c.id).limit(limit)
        return count_rows(self._connection, query if last_id is None else query.where(images.c.id <= last_id))

    def count_described(self, space: FeatureSpace) -> int:
        """Return the number of images that have descriptors in `space`."""
        return count_rows(self._connection, select_described_ids(space))

    def read_id_range(self) -> range:
        """Return the range from the lowest to the highest id in use. Unlike a count, it reads only two rows."""
        bounds = select(*(select(bound(images.c.id)).scalar_subquery() for bound in (func.min, func.max)))
        first_id, last_id = self._connection.execute(bounds).one()
        return range(first_id or 1, (last_id or 0) + 1)

    def read_last_assigned_id(self) -> int:
        """Return the highest id that has ever been assigned, or 0."""
        return int(self._connection.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = 'images'")) or 0)

    def find_id(self, digest: bytes) -> int | None:
        """Return the id of the image with `digest`, if there is one."""
        image_id: int | None = self._connection.scalar(_SELECT_ID, {"digest": digest})
        return image_id

    def find_ids(self, digests: Sequence[bytes]) -> dict[bytes, int]:
        """Return the ids of those `digests` that the library has, keyed by digest."""
        ids: dict[bytes, int] = {}
        for start in range(0, len(digests), _MAX_BOUND_VALUES):
            is_listed = images.c.digest.in_(digests[start : start + _MAX_BOUND_VALUES])
            ids.update(self._connection.execute(select(images.c.digest, images.c.id).where(is_listed)).all())
        return ids

    def read_digests(self, image_ids: Iterable[int] | None = None) -> dict[int, bytes]:
        """Return the digests of those `image_ids` that exist, or of all images, keyed by id."""
        if image_ids is None:
            return dict(self._connection.execute(_SELECT_DIGESTS).all())
        return dict(self._connection.execute(_SELECT_DIGESTS_BY_ID, bind_ids(image_ids)).all())

    def iter_id_batches(self, batch_size: int, after_id: int = 0, last_id: int | None = None) -> Iterator[list[int]]:
        """Yield ascending ids in lists of `batch_size`, above `after_id` and up to `last_id`.

        No cursor stays open between batches, so the caller may commit.
        """
        query = select(images.c.id).order_by(images.c.id).limit(batch_size)
        if last_id is not None:
            query = query.where(images.c.id <= last_id)
        while image_ids := list(self._connection.scalars(query.where(images.c.id > after_id))):
            yield image_ids
            after_id = image_ids[-1]

    def sample_ids(self, count: int, seed: int = 0) -> list[int]:
        """Return up to `count` random ids, determined by `seed`. Rejection sampling avoids reading all of them."""
        rng, last_id = random.Random(seed), self.read_id_range().stop - 1
        candidates = rng.sample(range(1, last_id + 1), min(2 * count + 16, last_id))
        existing_ids = self.read_digests(candidates)
        if len(existing_ids) >= count or len(candidates) == last_id:
            return [image_id for image_id in candidates if image_id in existing_ids][:count]
        all_ids = list(self._connection.scalars(select(images.c.id).order_by(images.c.id)))
        return rng.sample(all_ids, min(count, len(all_ids)))

    def find_undescribed_ids(self, space: FeatureSpace) -> list[int]:
        """Return the ids of the images that have no descriptors in `space`, in ascending order."""
        return sorted(self._connection.scalars(select(images.c.id).except_(select_described_ids(space))))

    def read_stale_images(self) -> dict[int, bool]:
        """Return the images that a migration has marked to be read again, each with whether it must be decoded."""
        return dict(self._connection.execute(select(stale_images)).all())

    def clear_stale_images(self, image_ids: Iterable[int]) -> None:
        """Record that `image_ids` have been read again."""
        query = delete(stale_images).where(build_in_clause(stale_images.c.image_id))
        self._connection.execute(query, bind_ids(image_ids))

    def delete_embeddings(self, image_ids: Iterable[int]) -> None:
        """Delete the embeddings of `image_ids`, so that the models run on them again."""
        self._connection.execute(delete(embeddings).where(build_in_clause(embeddings.c.image_id)), bind_ids(image_ids))

    def upsert_metadata(self, metadata: Mapping[int, ImageMetadata]) -> None:
        """Store the `metadata` of images, which is keyed by id. Keywords belong to `TagRepository`."""
        rows = [(i, fields.taken, fields.camera, fields.latitude, fields.longitude) for i, fields in metadata.items()]
        upsert_rows(self._connection, image_metadata, rows)

    def has_orphan_candidates(self) -> bool:
        """Return whether `delete_orphans` has anything to examine."""
        return self._connection.execute(select(orphan_candidates).limit(1)).first() is not None

    def add_orphan_candidates(self, image_ids: Iterable[int] | None = None) -> None:
        """Have `delete_orphans` examine `image_ids`; by default, every image that no item refers to."""
        if image_ids is None:
            query = select(images.c.id).where(~_is_referenced(images.c.id))
            self._connection.execute(
                insert(orphan_candidates).prefix_with("OR IGNORE").from_select(["image_id"], query)
            )
        else:
            upsert_rows(self._connection, orphan_candidates, [(image_id,) for image_id in image_ids])

    def delete_orphans(self, *, erase_user_data: bool = False) -> None:
        """Delete the orphan candidates that no item refers to, with all that was stored about them.

        Args:
            erase_user_data: Also delete their user tags and excluded pairs, which otherwise apply again if the
                content returns.
        """
        execute, candidate_id = self._connection.execute, orphan_candidates.c.image_id
        is_in_memory = exists().where(items.c.image_id == candidate_id, items.c.source_id == MEMORY_SOURCE_ID)
        execute(delete(proxy_images).where(proxy_images.c.image_id.in_(select(candidate_id).where(~is_in_memory))))
        execute(delete(orphan_candidates).where(_is_referenced(candidate_id)))
        orphan_ids = select(candidate_id)
        digests = select(images.c.digest).where(images.c.id.in_(orphan_ids))
        execute(insert(tombstones).from_select(["image_id"], orphan_ids))
        is_any_basis = projections.c.basis_id.in_(select(bases.c.id))  # lets SQLite use the primary key
        execute(delete(projections).where(is_any_basis, projections.c.image_id.in_(orphan_ids)))
        if erase_user_data:
            execute(
                delete(excluded_pairs).where(excluded_pairs.c.low.in_(digests) | excluded_pairs.c.high.in_(digests))
            )
            execute(delete(tag_origins).where(tag_origins.c.digest.in_(digests)))
        execute(delete(tags).where(tags.c.digest.in_(digests), true() if erase_user_data else ~tags.c.is_user_tag))
        execute(update(tags).where(tags.c.digest.in_(digests)).values(image_id=None))
        execute(delete(images).where(images.c.id.in_(orphan_ids)))


def _is_referenced(image_id: ColumnElement[int]) -> ColumnElement[bool]:
    return exists().where(files.c.image_id == image_id) | exists().where(items.c.image_id == image_id)
