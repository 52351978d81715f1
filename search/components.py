"""A library's principal components and projected vectors, for display and export."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..features.base import FeatureSpace, run_extractors, select_preview_extractors
from ..pca.basis import Basis
from ..storage.codec import TrainedCodec
from ..storage.vectors.base import BATCH_SIZE
from ..storage.vectors.training import TRAINING_SAMPLE_SIZE, fit_nondegenerate_basis
from ..utils.arrays import Floats, Ids
from ..utils.files import write_atomically
from ..utils.paths import StrPath
from .retrieval import Retriever


@dataclass(frozen=True)
class Components:
    """The PCA `basis` of a global `space`."""

    space: FeatureSpace
    basis: Basis

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) of a descriptor, displayed as a grayscale image."""
        return self.space.image_shape or (1, len(self.basis.mean))

    def describe_previews(self, previews: Sequence[bytes]) -> Floats:
        """Return the (n, d) descriptors of the n `previews`, which the basis projects."""
        descriptor_sets = run_extractors(select_preview_extractors([self.space]), previews)
        values = [descriptor_set[self.space.recipe].values for descriptor_set in descriptor_sets]
        return np.concatenate([np.empty((0, len(self.basis.mean)), np.float32), *values])


def read_components(retriever: Retriever, space_name: str, *, exclude_prior: bool = False) -> Components | None:
    """Return the components of the global space `space_name` in `retriever`, if it has any.

    With `exclude_prior`, a small library is fitted without synthetic images, and has none if its images are all equal.
    """
    if (codec := _find_codec(retriever, space_name)) is None:
        return None
    basis = _fit_without_prior(retriever, codec)[0] if exclude_prior and _depends_on_prior(codec) else codec.basis
    return Components(codec.space, basis) if basis else None


def read_projections(
    retriever: Retriever, space_name: str, image_ids: Sequence[int], *, exclude_prior: bool = False
) -> tuple[Ids, Floats]:
    """Return those `image_ids` of `retriever` that have a vector in `space_name`, ascending, and the (n, k) vectors.

    `exclude_prior` is as for `read_components`.
    """
    if (codec := _find_codec(retriever, space_name)) is None:
        return np.empty(0, np.int64), np.empty((0, 0), np.float32)
    if exclude_prior and _depends_on_prior(codec):
        basis, sample_ids, descriptors = _fit_without_prior(retriever, codec)
        is_requested = np.isin(sample_ids, image_ids)
        vectors = (
            basis.project_vectors(descriptors[is_requested]) if basis else np.empty((is_requested.sum(), 0), np.float32)
        )
        return sample_ids[is_requested], vectors
    [(vectors, stored_ids)] = retriever.vectors.read_vectors([space_name], image_ids)
    return stored_ids, vectors[:, : codec.basis.rank]


def export_vectors(retriever: Retriever, output_path: StrPath, space_name: str | None) -> int:
    """Write a row for each item of `retriever`, with the basis of `space_name`, to the `.npz` file `output_path`.

    Returns:
        The number of rows.

    Raises:
        InputError: The library is empty, or has no such global space.
    """
    catalog, spaces = retriever.catalog, {codec.space.name: codec.space for codec in retriever.global_codecs}
    if not spaces:
        raise InputError("the library is empty; run `eigenlens index DIRECTORY` first")
    name = space_name or max(
        spaces, key=lambda name: (spaces[name].ranking.is_semantic, bool(spaces[name].image_shape))
    )
    if (codec := _find_codec(retriever, name)) is None:
        raise InputError(f"this library's spaces are {', '.join(spaces)}, not {name!r}")
    vector_parts, id_parts = [np.empty((0, codec.basis.rank), np.float32)], [np.empty(0, np.int64)]
    paths, keys, uris = list[str](), list[str](), list[str]()
    for batch_ids in catalog.images.iter_id_batches(BATCH_SIZE):
        records = catalog.listing.read_records(batch_ids)
        image_ids, vectors = read_projections(retriever, name, list(records))
        item_lists = [records[image_id].items for image_id in image_ids.tolist()]
        for item in (item for items in item_lists for item in items):
            paths.append(item.path or "")
            keys.append(item.key or "")
            uris.append("" if item.path else item.uri or "")
        item_counts = list(map(len, item_lists))
        vector_parts.append(np.repeat(vectors, item_counts, axis=0))
        id_parts.append(np.repeat(image_ids, item_counts))
    arrays: dict[str, Any] = {
        "vectors": np.concatenate(vector_parts),
        "ids": np.concatenate(id_parts),
        "paths": np.array(paths, np.str_),
        "keys": np.array(keys, np.str_),
        "uris": np.array(uris, np.str_),
        "mean": codec.basis.mean,
        "components": codec.basis.axes,
        "variances": codec.basis.variances,
        "whiten": codec.projection.whiten,
        "unit": codec.projection.normalize,
        "recipe": codec.space.recipe,
    }
    with write_atomically(output_path) as output:
        np.savez(output, **arrays)
    return len(paths)


def _find_codec(retriever: Retriever, space_name: str) -> TrainedCodec | None:
    return next((codec for codec in retriever.global_codecs if codec.space.name == space_name), None)


def _depends_on_prior(codec: TrainedCodec) -> bool:
    return codec.training_size < codec.space.index.min_training_size


def _fit_without_prior(retriever: Retriever, codec: TrainedCodec) -> tuple[Basis | None, Ids, Floats]:
    """Return the basis of the library's images alone, with their ids and (n, d) descriptors."""
    sample_ids = sorted(retriever.catalog.images.sample_ids(TRAINING_SAMPLE_SIZE))
    sample = retriever.vectors.read_descriptors([codec.space], sample_ids)
    descriptors = np.array(
        [descriptor_set[codec.space.recipe].values[0] for descriptor_set in sample.values()], np.float32
    )
    has_variance = len(descriptors) > 1 and np.ptp(descriptors, axis=0).any()
    basis = (
        fit_nondegenerate_basis(descriptors, min(codec.projection.rank, len(descriptors) - 1)) if has_variance else None
    )
    return basis, np.array(list(sample)), descriptors
