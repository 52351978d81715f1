"""Embedded keywords and user tags, and the files that user tags came from."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, update

from ...errors import InputError
from ...results import Details
from ...utils.tags import casefold_tag, validate_tags
from ..schema import images, tag_origins, tags
from ..sql import bind_ids, build_in_clause, build_subtree_clause

_IS_ORIGIN_INDEXED = exists().where(images.c.digest == tag_origins.c.digest)


class TaggedImage(NamedTuple):
    """Tag `names` for the content with `digest`, whose `image_id` is None while it is not in the library."""

    image_id: int | None
    digest: bytes
    names: Iterable[str]


class TagOrigin(NamedTuple):
    """A changed or deleted file at `path` whose content `digest` has user tags.

    `pixel_digest` identifies its pixels. It is None once another image has inherited the tags.
    """

    digest: bytes
    path: bytes
    pixel_digest: bytes | None


class TagRepository:
    """Reads and writes tags on `connection`. They are keyed by content digest, so they outlive image ids."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def count_by_tag(self) -> dict[str, int]:
        """Return the number of images that have each tag, in descending order."""
        other = tags.alias()
        name = select(other.c.name).where(other.c.folded_name == tags.c.folded_name, other.c.image_id.is_not(None))
        query = select(name.limit(1).scalar_subquery(), func.count()).where(tags.c.image_id.is_not(None))
        query = query.group_by(tags.c.folded_name).order_by(func.count().desc(), tags.c.folded_name)
        return dict(self._connection.execute(query).all())

    def add_tags(self, tagged_images: Iterable[TaggedImage], *, is_user_tag: bool) -> None:
        """Add the tags of `tagged_images`, as user tags if `is_user_tag`. An existing tag keeps its kind."""
        rows = [
            {
                "digest": digest,
                "folded_name": casefold_tag(name),
                "name": name,
                "is_user_tag": is_user_tag,
                "image_id": i,
            }
            for i, digest, names in tagged_images
            for name in names
        ]
        if rows:
            self._connection.execute(insert(tags).prefix_with("OR IGNORE"), rows)

    def change_user_tags(self, image: Details, added_names: Sequence[str], removed_names: Sequence[str]) -> None:
        """Remove `removed_names` from the user tags of `image`, then add `added_names`.

        Raises:
            InputError: A removed name is an embedded keyword, or the image would have too many tags.
        """
        removed = set(map(casefold_tag, removed_names))
        if keywords := [name for name in image.tags if name not in image.own_tags and casefold_tag(name) in removed]:
            raise InputError(f"{keywords[0]!r} is a keyword inside {image.name}, and eigenlens never changes a file")
        validate_tags({*image.own_tags, *added_names})
        digest = bytes.fromhex(image.digest)
        self._connection.execute(delete(tags).where(tags.c.digest == digest, tags.c.folded_name.in_(removed)))
        self.add_tags([TaggedImage(image.id, digest, added_names)], is_user_tag=True)

    def relink_user_tags(self, image_ids: Iterable[int]) -> None:
        """Attach to the new `image_ids` the user tags that their content had when it was last in the library."""
        query = select(images.c.id, images.c.digest).join(tags, tags.c.digest == images.c.digest)
        query = query.where(build_in_clause(images.c.id), tags.c.image_id.is_(None))
        if rows := self._connection.execute(query, bind_ids(image_ids)).all():
            relink = update(tags).where(tags.c.digest == bindparam("content")).values(image_id=bindparam("image"))
            self._connection.execute(relink, [{"image": image_id, "content": digest} for image_id, digest in rows])

    def find_user_tagged(self, image_ids: Iterable[int]) -> dict[int, bytes]:
        """Return the digests of those `image_ids` that have user tags, keyed by id."""
        has_user_tags = exists().where(tags.c.digest == images.c.digest, tags.c.is_user_tag)
        query = select(images.c.id, images.c.digest).where(build_in_clause(images.c.id), has_user_tags)
        return dict(self._connection.execute(query, bind_ids(image_ids)).all())

    def transfer_user_tags(self, source_digest: bytes, target_id: int, target_digest: bytes) -> None:
        """Copy the user tags of `source_digest` to the image `target_id`, whose digest is `target_digest`."""
        query = select(tags.c.name).where(tags.c.digest == source_digest, tags.c.is_user_tag)
        self.add_tags([TaggedImage(target_id, target_digest, self._connection.scalars(query).all())], is_user_tag=True)
        is_source = tag_origins.c.digest == source_digest
        self._connection.execute(update(tag_origins).where(is_source).values(pixel_digest=None))

    def read_origins(self, path: bytes | None = None) -> list[TagOrigin]:
        """Return the tag origins; with `path`, only those at or below it."""
        query = select(tag_origins)
        if path is not None:
            query = query.where(build_subtree_clause(tag_origins.c.path, path))
        return list(map(TagOrigin._make, self._connection.execute(query)))

    def add_origins(self, origins: Sequence[TagOrigin]) -> None:
        """Insert those `origins` that are not recorded yet."""
        if origins:
            rows = [origin._asdict() for origin in origins]
            self._connection.execute(insert(tag_origins).prefix_with("OR IGNORE"), rows)

    def delete_origins(self, origins: Sequence[TagOrigin]) -> None:
        """Delete `origins`."""
        if origins:
            is_origin = tag_origins.c.digest == bindparam("content"), tag_origins.c.path == bindparam("file")
            rows = [{"content": origin.digest, "file": origin.path} for origin in origins]
            self._connection.execute(delete(tag_origins).where(*is_origin), rows)

    def find_obsolete_origins(self, pending_paths: Collection[bytes]) -> list[TagOrigin]:
        """Return the origins that were transferred, or are still indexed and not among `pending_paths`."""
        query = select(tag_origins, _IS_ORIGIN_INDEXED).where(_IS_ORIGIN_INDEXED | tag_origins.c.pixel_digest.is_(None))
        rows = self._connection.execute(query)
        return [TagOrigin._make(row[:3]) for row in rows if not (row[3] and row.path in pending_paths)]

    def delete_transferred_tags(self) -> None:
        """Delete the tags of content that has left the library and whose tags another image has inherited."""
        digests = select(tag_origins.c.digest).where(tag_origins.c.pixel_digest.is_(None), ~_IS_ORIGIN_INDEXED)
        self._connection.execute(delete(tags).where(tags.c.digest.in_(digests)))

    def erase_orphaned_tags(self, path: bytes) -> None:
        """Delete the user tags of content that left the library from at or below `path`, or from an unknown path."""
        digests = select(tag_origins.c.digest).where(build_subtree_clause(tag_origins.c.path, path))
        self._connection.execute(delete(tag_origins).where(tag_origins.c.digest.in_(digests)))
        has_no_origin = tags.c.digest.not_in(select(tag_origins.c.digest))
        self._connection.execute(delete(tags).where(tags.c.image_id.is_(None), has_no_origin))
