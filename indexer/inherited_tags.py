"""User tags that pass from a moved copy to its `keep`, and are withdrawn when the copy is restored.

`tidy` never waits for the library's writer, so it records them in the review store, and a writer applies them.
"""

import logging

from ..errors import InputError, NotFoundError
from ..results import Details
from ..storage.catalog import Catalog
from ..storage.review import ReviewStore
from ..utils.tags import casefold_tag, validate_tags

log = logging.getLogger("eigenlens")


def select_tags_to_inherit(store: ReviewStore, copy: Details, keep: Details) -> list[str]:
    """Return the user tags of `copy`, with those pending in `store`, that `keep` lacks or only inherited.

    Raises:
        InputError: `keep` would have more tags than the limit.
    """
    if copy.digest == keep.digest:
        return []
    copy_inherited, keep_inherited = (store.read_inherited_tags(bytes.fromhex(image.digest)) for image in (copy, keep))
    names = {*copy.own_tags, *(tag.name for tag in copy_inherited if tag.state == "pending")}
    if names:
        validate_tags({*names, *keep.own_tags, *(tag.name for tag in keep_inherited if tag.state == "pending")})
    present_names = set(map(casefold_tag, keep.tags)) - {casefold_tag(tag.name) for tag in keep_inherited}
    return sorted(name for name in names if casefold_tag(name) not in present_names)


def apply_inherited_tags(catalog: Catalog) -> None:
    """Add the pending tags to `catalog` and remove the revoked ones. Those of an unindexed image wait for it."""
    store = ReviewStore(catalog.directory)
    for digest in store.read_unapplied_digests():
        if (image_id := catalog.images.find_id(digest)) is None:
            continue
        tags = store.read_inherited_tags(digest)
        active_names = {casefold_tag(tag.name) for tag in tags if tag.state != "revoked"}
        added_names = [tag.name for tag in tags if tag.state == "pending"]
        removed_names = [tag.name for tag in tags if casefold_tag(tag.name) not in active_names]
        try:
            with catalog.open_transaction():
                catalog.tags.change_user_tags(catalog.listing.require_details(image_id), added_names, removed_names)
        except (InputError, NotFoundError) as error:  # they stay recorded, and must not fail an unrelated write
            log.warning("The tags of a moved copy were not updated: %s.", error)
        else:
            store.confirm_inherited_tags(tags)
