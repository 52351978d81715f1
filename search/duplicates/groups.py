"""From linked images to groups. Each file is in at most one group, and is compared with its `keep` directly."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...results import DuplicateGroup
from .derivation import has_same_aspect_ratio
from .exact_copy import describe_attribute_loss
from .files import DiskFile
from .relation import Relation

_MAX_SOURCE_CANDIDATES = 3  # tried for an image: among those linked to it, and again among the rest


@dataclass(eq=False)
class LinkedImage:
    """A node of the link graph.

    Attributes:
        id: The image's id.
        digest: The hash of its bytes.
        size: Its upright (width, height).
        files: Its files, sorted by `DiskFile.sort_key`.
        excluded_ids: The images that the user marked as different from it.
        links: For each aligned image's id, True for a copy and False for a view.
        contains_others: Whether it shows another image, downscaled, as a small part of itself, as a collage does.
    """

    id: int
    digest: bytes
    size: tuple[int, int]
    files: list[DiskFile]
    excluded_ids: set[int] = field(default_factory=set)
    links: dict[int, bool] = field(default_factory=dict)
    contains_others: bool = False

    @property
    def pixels(self) -> int:
        """The pixel count."""
        return self.size[0] * self.size[1]

    @property
    def is_chosen(self) -> bool:
        """Whether the user chose to keep one of its files."""
        return self.files[0].is_chosen


RelationFunction = Callable[[LinkedImage, LinkedImage], Relation]  # the kept image, and the other


def form_groups(images: Mapping[int, LinkedImage], get_relation: RelationFunction) -> list[DuplicateGroup]:
    """Group linked images by their content, then apply the user's decisions to each group.

    So a chosen file becomes the `keep` of the group that it was in, and a mark removes one member and never changes
    `keep`. Removed members are grouped again with the images that are in no group.

    Args:
        images: One connected component, keyed by image id.
        get_relation: Judges an image against a candidate `keep`.

    Returns:
        The groups, each with two files or more.
    """
    groups, ungrouped, removed = [], dict(images), False
    for members in _partition_images(images, get_relation):
        keep = next((member for member in members if member.is_chosen), members[0])
        accepted = {keep.id: keep}
        for member in members:
            if member is not keep and member.excluded_ids.isdisjoint(accepted) and get_relation(keep, member).role:
                accepted[member.id] = member
        removed |= len(accepted) < len(members)
        others = [ungrouped.pop(image_id) for image_id in accepted][1:]
        if others or len(keep.files) > 1:
            copies = [member for member in others if get_relation(keep, member).is_other_redundant]
            related = [member for member in others if not get_relation(keep, member).is_other_redundant]
            groups.append(_build_group(keep, copies, related, get_relation))
    if removed:
        remaining = {
            image.id: replace(image, links={other: kind for other, kind in image.links.items() if other in ungrouped})
            for image in ungrouped.values()
        }
        groups += form_groups(remaining, get_relation)
    return groups


def _partition_images(images: Mapping[int, LinkedImage], get_relation: RelationFunction) -> Iterator[list[LinkedImage]]:
    """Yield the members of each group, with the likeliest source first."""
    copies_by_source = _assign_sources(images, get_relation)
    singletons = {source for source, copies in copies_by_source.items() if not copies and len(source.files) == 1}

    def get_sort_key(image: LinkedImage) -> tuple[object, ...]:
        return (
            image in singletons,
            image.contains_others,
            -len(image.links),
            image.files[0].sort_key[1:-1],
            -image.pixels,
            image.id,
        )

    pending = deque(sorted(copies_by_source, key=get_sort_key))
    while pending:
        if (keep := pending.popleft()) not in copies_by_source:
            continue
        if keep in singletons:
            neighbors = [images[other_id] for other_id in keep.links][:_MAX_SOURCE_CANDIDATES]
            if better_keep := next(
                (
                    image
                    for image in neighbors
                    if image in singletons and get_relation(keep, image).is_other_likelier_source
                ),
                None,
            ):
                pending.appendleft(keep)
                keep = better_keep
        copies = copies_by_source.pop(keep)
        singletons.discard(keep)
        related = list(_find_related_images(keep, copies, singletons, images, get_relation))
        for image in related:
            singletons.remove(image)
            del copies_by_source[image]
        if copies or related or len(keep.files) > 1:
            yield [keep, *copies, *related]


def _assign_sources(
    images: Mapping[int, LinkedImage], get_relation: RelationFunction
) -> dict[LinkedImage, list[LinkedImage]]:
    """Return each image that is no copy, with those that can be derived from it. Larger images are tried first."""
    copies_by_source: dict[LinkedImage, list[LinkedImage]] = {}
    source_by_id: dict[int, LinkedImage] = {}
    successor_ids: dict[LinkedImage, int] = {}  # for the copies of a source that proved to be a copy itself
    pending = deque(sorted(images.values(), key=lambda member: (-member.pixels, member.files[0].sort_key[1:])))
    while pending:
        image = pending.popleft()
        neighbor_ids = [
            successor_ids.get(image, 0),
            *(other_id for other_id, is_copy in image.links.items() if is_copy),
        ]
        linked_sources = [source_by_id[other_id] for other_id in neighbor_ids if other_id in source_by_id]
        other_sources = [
            source
            for source, copies in copies_by_source.items()
            if copies or len(copies_by_source) <= _MAX_SOURCE_CANDIDATES
        ]
        candidate_lists = [
            [candidate for candidate in dict.fromkeys(candidates) if has_same_aspect_ratio(candidate.size, image.size)]
            for candidates in (linked_sources, other_sources)
        ]
        for source in dict.fromkeys(
            candidate
            for candidates in candidate_lists
            for candidate in candidates[:_MAX_SOURCE_CANDIDATES]
            if any(image.links.values())
        ):
            relation = get_relation(source, image)
            if relation.is_other_redundant:
                copies_by_source[source].append(image)
                source_by_id[image.id] = source
                break
            if relation.is_kept_redundant and source not in successor_ids:
                for member in reversed([source, *copies_by_source.pop(source)]):
                    del source_by_id[member.id]
                    successor_ids[member] = image.id
                    pending.appendleft(member)
        else:
            copies_by_source[image], source_by_id[image.id] = [], image
    return copies_by_source


def _find_related_images(
    keep: LinkedImage,
    copies: list[LinkedImage],
    singletons: set[LinkedImage],
    images: Mapping[int, LinkedImage],
    get_relation: RelationFunction,
) -> Iterator[LinkedImage]:
    """Yield the `singletons` that are linked to the group, and are versions or shots of its `keep`."""
    members = [keep, *copies]
    visited_ids = set[int]()
    for member in members:
        for neighbor in (images[image_id] for image_id in member.links if image_id not in visited_ids):
            visited_ids.add(neighbor.id)
            if neighbor in singletons and get_relation(keep, neighbor).role:
                members.append(neighbor)
                yield neighbor


def _build_group(
    keep: LinkedImage, derived: list[LinkedImage], related: list[LinkedImage], get_relation: RelationFunction
) -> DuplicateGroup:
    kept, *identical_files = keep.files
    members = [(keep, file, Relation("version", "the same bytes", True, is_exact=True)) for file in identical_files]
    members += [(image, file, get_relation(keep, image)) for image in (*derived, *related) for file in image.files]
    roles: dict[str, list[tuple[int, DiskFile]]] = {"copy": [], "version": [], "shot": []}
    reasons, exact_paths = {}, []
    for image, file, relation in sorted(members, key=lambda member: member[1].path):
        role, reason = relation.role, relation.reason
        attribute_loss = describe_attribute_loss(file.extended_attributes, kept.extended_attributes)
        if relation.is_other_redundant and (file.dependent or attribute_loss):
            reason = f"{reason}, but {file.dependent or attribute_loss}"
        elif relation.is_other_redundant and not file.is_chosen:
            role = "copy"
            if relation.is_exact:
                exact_paths.append(file.path)
        roles[role].append((image.id, file))
        reasons[file.path] = reason
    equivalent_files = [
        *identical_files,
        *(image.files[0] for image in derived if get_relation(keep, image).is_kept_redundant),
    ]
    (copy_ids, copies), (version_ids, versions), (shot_ids, shots) = (
        (tuple(image_id for image_id, _ in role_members), tuple(file.path for _, file in role_members))
        for role_members in roles.values()
    )
    return DuplicateGroup(
        keep=kept.path,
        copies=copies,
        versions=versions,
        shots=shots,
        reasons={kept.path: _explain_keep(kept, equivalent_files, bool(copies))} | reasons,
        keep_id=keep.id,
        copy_ids=copy_ids,
        version_ids=version_ids,
        shot_ids=shot_ids,
        spare_bytes=sum(file.reclaimable_bytes for _, file in roles["copy"]),
        exact=tuple(exact_paths),
        keep_selected=kept.is_chosen
        or (
            kept.is_preferred and not any(file.is_preferred and file.device != kept.device for _, file in roles["copy"])
        ),
    )


def _explain_keep(kept: DiskFile, equivalent_files: list[DiskFile], has_copies: bool) -> str:
    if kept.is_chosen:
        return "chosen by you"
    if not equivalent_files:
        return "the source of the copies" if has_copies else "the likeliest source; nothing here is spare"
    reasons = (
        "",
        "in a preferred directory",
        kept.dependent or "",
        "has more extended attributes",
        "has the plainer name",
        "is the oldest",
    )
    second_sort_key = min(file.sort_key for file in equivalent_files)
    return next(
        (
            reason
            for reason, kept_key, second_key in zip(reasons, kept.sort_key, second_sort_key, strict=False)
            if kept_key != second_key
        ),
        "the first by name",
    )
