"""Grouped, stratified fold assignment that keeps near duplicates in the same fold."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..utils.arrays import Floats, Indices, group_indices_by_id
from .crops import CropBatch
from .descriptor import fit_descriptor_extractor

# Thresholds on the cosine of visual descriptors.
_COPY_COSINE = 0.95  # exceeded after recompression or resizing
_NEAR_DUPLICATE_COSINE = 0.85
_SIMILAR_COSINE = 0.75  # exceeded after a slight crop or rotation, but also by some distinct photos of one subject
_GROUPS_PER_CLASS = 5
_MAX_NEIGHBORS = 8
_BLOCK_SIZE = 512
_FRAME_NAME_PATTERN = re.compile(r"(.+)[-_ .]\D{0,5}\d+\.\w+")


@dataclass(frozen=True, eq=False)
class FoldAssignment:
    """The (n,) `fold_ids`, and the number of images that still have a near duplicate in another fold."""

    fold_ids: Indices
    leak_count: int


def assign_folds(batch: CropBatch, class_ids: Indices, fold_count: int) -> FoldAssignment:
    """Assign images to cross-validation folds.

    Copies always share a fold. So do similar images and frames of one clip, in groups of up to half of their class.
    Each class is then split into contiguous ranges, without shuffling, because burst photos are adjacent.

    Args:
        batch: n images, in file name order.
        class_ids: (n,) class of each image, from 0.
        fold_count: The number of folds.

    Returns:
        The assignment.
    """
    descriptors = _compute_visual_descriptors(batch)
    group_ids, links = _group_near_duplicates(
        _iter_cosines(descriptors, np.arange(len(descriptors))), _SIMILAR_COSINE, batch.sources, class_ids
    )
    fold_ids = _assign_contiguous_folds(group_ids, class_ids, fold_count)
    leaked_indices = {
        index
        for cosine, index, other_index in links
        if cosine >= _NEAR_DUPLICATE_COSINE and fold_ids[index] != fold_ids[other_index]
    }
    return FoldAssignment(fold_ids, len(leaked_indices))


def assign_holdout_groups(descriptors: Floats | None, sources: list[str | None], class_ids: Indices) -> Indices:
    """Split each class into at most five contiguous groups, each of which is held out as a whole.

    Args:
        descriptors: (n, d) visual descriptors that identify near duplicates, or None to use file names only.
        sources: The file name of each example, or None.
        class_ids: (n,) class of each example.

    Returns:
        (n,) group ids. No group spans two classes.
    """
    class_ids = class_ids - class_ids.min()
    cosines = (
        ()
        if descriptors is None
        else chain.from_iterable(_iter_cosines(descriptors, group) for group in group_indices_by_id(class_ids))
    )
    return np.asarray(
        class_ids * _GROUPS_PER_CLASS
        + _assign_contiguous_folds(
            _group_near_duplicates(cosines, _NEAR_DUPLICATE_COSINE, sources, class_ids)[0], class_ids, _GROUPS_PER_CLASS
        )
    )


def _compute_visual_descriptors(batch: CropBatch) -> Floats:
    visual_batch = CropBatch.from_crops(batch.crops)
    return fit_descriptor_extractor("visual", visual_batch).compute_descriptors(visual_batch)


def _iter_cosines(descriptors: Floats, indices: Indices) -> Iterator[tuple[int, Indices, Floats]]:
    """Yield (index, `indices`, cosines to those descriptors) for each of `indices`, computed in blocks."""
    selected = descriptors if len(indices) == len(descriptors) else descriptors[indices]
    for start in range(0, len(indices), _BLOCK_SIZE):
        for index, cosines in zip(
            indices[start:].tolist(), selected[start : start + _BLOCK_SIZE] @ selected.T, strict=False
        ):
            yield index, indices, cosines


def _group_near_duplicates(
    neighbors: Iterable[tuple[int, Indices, Floats]], min_cosine: float, sources: list[str | None], class_ids: Indices
) -> tuple[Indices, list[tuple[float, int, int]]]:
    """Return each image's group id, and the (cosine, index, index) links within classes.

    A link joins frames of one clip, or two images with a cosine of at least `min_cosine`.
    """
    group_ids, links = np.arange(len(class_ids)), []
    for index, other_indices, cosines in neighbors:
        if len(copy_groups := np.unique(group_ids[other_indices[cosines >= _COPY_COSINE]])) > 1:
            group_ids[np.isin(group_ids, copy_groups)] = copy_groups[0]
        similar_positions = np.flatnonzero(
            (cosines >= min_cosine) & (cosines < _COPY_COSINE) & (class_ids[other_indices] == class_ids[index])
        )
        links += [
            (float(cosines[i]), index, other_indices[i])
            for i in similar_positions[np.argsort(-cosines[similar_positions])[:_MAX_NEIGHBORS]]
        ]
    links += _link_clip_frames(sources, class_ids)
    group_sizes, max_group_sizes = np.bincount(group_ids, minlength=len(group_ids)), (np.bincount(class_ids) + 1) // 2
    for _, index, other_index in sorted(links, reverse=True):
        target_group, source_group = group_ids[index], group_ids[other_index]
        if (
            target_group != source_group
            and group_sizes[target_group] + group_sizes[source_group] <= max_group_sizes[class_ids[index]]
        ):
            group_sizes[target_group] += group_sizes[source_group]
            group_ids[group_ids == source_group] = target_group
    return group_ids, links


def _link_clip_frames(sources: list[str | None], class_ids: Indices) -> Iterator[tuple[float, int, int]]:
    """Link files named like clip7_0012.png by prefix, unless over half of the class shares it, as with IMG."""
    clips = defaultdict(list)
    for position, source in enumerate(sources):
        if name_match := _FRAME_NAME_PATTERN.fullmatch(source or ""):
            clips[class_ids[position], name_match[1]].append(position)
    class_sizes = np.bincount(class_ids)
    for (class_id, _), frames in clips.items():
        if len(frames) <= (class_sizes[class_id] + 1) // 2:
            yield from ((_NEAR_DUPLICATE_COSINE - 0.01, frames[0], frame) for frame in frames[1:])


def _assign_contiguous_folds(group_ids: Indices, class_ids: Indices, fold_count: int) -> Indices:
    fold_by_group: dict[int, int] = {}
    for class_id, positions in enumerate(group_indices_by_id(class_ids)):
        unique_groups, first_positions, group_sizes = np.unique(
            group_ids[positions], return_index=True, return_counts=True
        )
        order = np.argsort(first_positions)
        midpoints = (np.cumsum(group_sizes[order]) - group_sizes[order] / 2) / len(positions)
        for group, midpoint in zip(unique_groups[order], midpoints, strict=True):
            fold_by_group.setdefault(
                group, (int(midpoint * fold_count) + class_id) % fold_count
            )  # the offset spreads small classes over the folds
    return np.array([fold_by_group[group] for group in group_ids], np.intp)
