"""Nearest-neighbor indexes. This is the only module that imports faiss.

Every index is an inverted file; with a single list, its search is exhaustive. A *codebook* is such an index, trained
but empty, and indexes made from one codebook can be merged.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from ...features.base import IndexLayout
from ...features.descriptors import GEOMETRY_BITS, Neighbors
from ...utils.arrays import Floats, Ids, build_id_mask
from ...utils.threads import get_thread_budget, map_in_threads

MAX_SELECTOR_RANGES = 256
MIN_TWO_LEVEL_LISTS = 2048  # from this many lists, a brute-force coarse quantizer would dominate the search time
_MIN_QUERIES_PER_THREAD = 64
_MAX_POST_FILTERED_NEIGHBORS = 24_000  # summed over the query vectors of one search


@contextmanager
def _limit_openmp_threads() -> Iterator[None]:
    """Use one OpenMP thread: the calls are small, and come from processes or threads that already fill the cores."""
    previous_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(previous_count)


@_limit_openmp_threads()
def train_codebook(sample: Floats, layout: IndexLayout, *, is_unit: bool) -> bytes:
    """Train an empty index and return it serialized.

    Args:
        sample: Training vectors of shape (n, d).
        layout: The number of lists, and the size of product codes if they are used.
        is_unit: Whether the vectors have unit length. Without product codes, such vectors are stored in one byte
            a dimension, and others in float32.
    """
    dimension = sample.shape[1]
    sample = sample[np.random.default_rng(0).permutation(len(sample))]
    quantizer = _train_coarse_quantizer(sample, max(min(layout.list_count, len(sample) // 6), 1))
    if layout.code_size:
        index = faiss.IndexIVFPQFastScan(quantizer, dimension, quantizer.ntotal, 2 * layout.code_size, 4)
        index.pq.cp.niter, index.pq.cp.min_points_per_centroid = 8, 1
        index.train(sample[:2048])
    elif is_unit:
        code_type = faiss.ScalarQuantizer.QT_8bit_uniform
        index = faiss.IndexIVFScalarQuantizer(quantizer, dimension, quantizer.ntotal, code_type, faiss.METRIC_L2, False)
        index.train(np.stack([np.full(dimension, -1), np.ones(dimension)]).astype(np.float32))  # the value range
    else:
        index = faiss.IndexIVFFlat(quantizer, dimension, quantizer.ntotal)
    return bytes(faiss.serialize_index(index))


def _train_coarse_quantizer(sample: Floats, list_count: int) -> Any:
    """Find the centroids by two-level k-means, which costs the square root of a single level."""
    dimension = sample.shape[1]
    top_level = faiss.IndexFlatL2(dimension)
    top_level.add(_run_kmeans(sample, math.isqrt(list_count)))
    assignments = top_level.assign(sample, 1)[:, 0]
    clusters = [sample[assignments == label] for label in np.unique(assignments)]
    centroids = [_run_kmeans(cluster, max(round(list_count * len(cluster) / len(sample)), 1)) for cluster in clusters]
    if list_count < MIN_TWO_LEVEL_LISTS:
        quantizer = faiss.IndexFlatL2(dimension)
    else:
        quantizer = faiss.IndexIVFFlat(top_level, dimension, top_level.ntotal)
        quantizer.nprobe = 6
        quantizer.make_direct_map()
    quantizer.add(np.concatenate(centroids))
    return quantizer


def _run_kmeans(sample: Floats, centroid_count: int) -> Floats:
    kmeans = faiss.Kmeans(
        sample.shape[1], centroid_count, niter=6, min_points_per_centroid=1, max_points_per_centroid=48
    )
    kmeans.train(sample)
    centroids: Floats = kmeans.centroids
    return centroids


class ImageSelector:
    """Restricts a FAISS operation to some images.

    FAISS can test ranges of ids but not their upper bits, so runs of consecutive images form a binary tree of ranges.
    With too many runs for that, a search fetches more neighbors and filters them afterwards.

    Args:
        image_ids: The images to select.
        is_inverted: Select all other images instead.
        selectivity: The fraction of the library that is selected.
    """

    def __init__(self, image_ids: Ids, *, is_inverted: bool = False, selectivity: float = 1.0) -> None:
        self._mask = build_id_mask(image_ids)
        self._run_boundaries = np.flatnonzero(np.diff(self._mask, prepend=False))
        self._is_inverted, self.selectivity = is_inverted, selectivity
        self._nodes: list[Any] = []  # keeps alive the objects that FAISS holds raw pointers to

    @property
    def needs_post_filtering(self) -> bool:
        """Whether the selection has more than `MAX_SELECTOR_RANGES` runs."""
        return len(self._run_boundaries) > 2 * MAX_SELECTOR_RANGES

    @cached_property
    def faiss_selector(self) -> Any:
        """The equivalent `faiss.IDSelector`."""
        starts, ends = (self._run_boundaries.astype(np.int64) << GEOMETRY_BITS).reshape(-1, 2).T.tolist()
        tree = self._build_range_tree(starts or [0], ends or [0])
        return faiss.IDSelectorNot(tree) if self._is_inverted else tree

    def compute_mask(self, image_ids: Ids) -> NDArray[np.bool_]:
        """Return whether each of `image_ids`, an array of any shape, is selected. An id of -1 never is."""
        return np.asarray((self._mask.take(image_ids, mode="clip") != self._is_inverted) & (image_ids >= 0))

    def _build_range_tree(self, starts: list[int], ends: list[int]) -> Any:
        node = faiss.IDSelectorRange(starts[0], ends[-1])
        if half := len(starts) // 2:
            left = self._build_range_tree(starts[:half], ends[:half])
            children = faiss.IDSelectorOr(left, self._build_range_tree(starts[half:], ends[half:]))
            self._nodes += [node, children]
            node = faiss.IDSelectorAnd(node, children)
        self._nodes.append(node)
        return node


class VectorIndex:
    """Wraps the FAISS `index`. Never modify one that another thread may be searching; modify a `copy`."""

    def __init__(self, index: Any) -> None:
        self._index = index

    @classmethod
    def from_codebook(cls, codebook: bytes) -> Self:
        """Return an empty index that encodes vectors with `codebook`."""
        return cls(faiss.deserialize_index(np.frombuffer(codebook, np.uint8)))

    @classmethod
    def load(cls, path: Path, *, memory_map: bool = False) -> Self:
        """Read the index at `path`. With `memory_map` it is read-only and shared, from FAISS 1.11 on."""
        try:
            return cls(faiss.read_index(str(path), getattr(faiss, "IO_FLAG_MMAP_IFC", 0) * memory_map))
        except (TypeError, RuntimeError):  # FAISS cannot open every file name
            with path.open("rb") as file:
                return cls(faiss.read_index(faiss.PyCallbackIOReader(file.read)))

    @property
    def list_count(self) -> int:
        """The number of inverted lists."""
        return int(self._index.nlist)

    def __len__(self) -> int:
        return int(self._index.ntotal)

    def copy(self) -> Self:
        """Return an independent index with the same vectors."""
        return self.from_codebook(faiss.serialize_index(self._index).tobytes())

    @_limit_openmp_threads()
    def add_with_ids(self, vectors: Floats, ids: Ids) -> None:
        """Add (n, d) `vectors` under the (n,) FAISS `ids`."""
        self._index.add_with_ids(vectors, ids)

    def merge_from(self, other: Self) -> None:
        """Move all vectors of `other`, which has the same codebook, into this index."""
        target, source = (faiss.downcast_InvertedLists(index._index.invlists) for index in (self, other))
        if isinstance(target, faiss.BlockInvertedLists):
            for list_index in range(self.list_count):
                _move_aligned_list(target, source, list_index)
        self._index.merge_from(other._index, 0)

    @_limit_openmp_threads()
    def remove_images(self, selector: ImageSelector) -> None:
        """Remove the vectors of the images that `selector` selects."""
        self._index.remove_ids(selector.faiss_selector)
        self._index.ntotal = self._index.invlists.compute_ntotal()  # FAISS 1.10 miscounts the removed vectors

    def write(self, file: BinaryIO) -> None:
        """Serialize the index to `file`."""
        faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))


def _move_aligned_list(target: Any, source: Any, list_index: int) -> None:
    """Append a list to one that ends on a block boundary. FAISS 1.16 overruns its buffer on some such lengths."""
    target_size, source_size = target.list_size(list_index), source.list_size(list_index)
    if source_size and target_size % target.n_per_block == 0:
        start, length = (math.ceil(n / target.n_per_block) * target.block_size for n in (target_size, source_size))
        target.resize(list_index, total_size := target_size + source_size)
        as_array = faiss.rev_swig_ptr
        as_array(target.get_codes(list_index), start + length)[start:] = as_array(source.get_codes(list_index), length)
        source_ids = as_array(source.get_ids(list_index), source_size)
        as_array(target.get_ids(list_index), total_size)[target_size:] = source_ids
        source.resize(list_index, 0)


def search_indexes(
    indexes: Sequence[VectorIndex], queries: Floats, k: int, *, nprobe: int, selector: ImageSelector | None
) -> Neighbors:
    """Search several indexes as one.

    Args:
        indexes: At least one index; all share a codebook.
        queries: Shape (n, d).
        k: The number of neighbors of each query.
        nprobe: The number of inverted lists to visit.
        selector: Restricts the result, if given.

    Returns:
        Arrays of shape (n, k).
    """
    post_filter = selector if selector and selector.needs_post_filtering else None
    fetch_count = k
    if post_filter:
        max_fetch_count = _MAX_POST_FILTERED_NEIGHBORS // (len(queries) or 1)
        fetch_count = max(min(math.ceil(2 * k / post_filter.selectivity), max_fetch_count), 2 * k)
    faiss_selector = selector.faiss_selector if selector and not post_filter else None
    parameters = faiss.SearchParametersIVF(nprobe=min(nprobe, indexes[0].list_count), sel=faiss_selector)

    @_limit_openmp_threads()
    def search_index(index: VectorIndex, batch: Floats) -> Neighbors:
        if not len(batch):
            return Neighbors(np.empty((0, k), np.int64), np.empty((0, k), np.int64), np.empty((0, k), np.float32))
        distances, ids = index._index.search(batch, int(fetch_count), params=parameters)
        if post_filter:
            is_selected = post_filter.compute_mask(ids >> GEOMETRY_BITS)
            order = np.argsort(~is_selected, axis=1, kind="stable")[:, :k]  # a single pass for booleans
            ids = np.where(np.take_along_axis(is_selected, order, 1), np.take_along_axis(ids, order, 1), -1)
            # An empty slot gets the largest fetched distance, because votes are weighted against that.
            distances = np.where(ids >= 0, np.take_along_axis(distances, order, 1), distances[:, -1:])
        return Neighbors(ids >> GEOMETRY_BITS, ids & (1 << GEOMETRY_BITS) - 1, distances)

    nonempty = [index for index in indexes if len(index)] or indexes[:1]
    batches = np.array_split(queries, max(min(get_thread_budget(), len(queries) // _MIN_QUERIES_PER_THREAD), 1))
    parts = map_in_threads(
        lambda batch: merge_neighbors([search_index(index, batch) for index in nonempty], k), batches
    )
    return parts[0] if len(parts) == 1 else _stack_neighbors(parts, np.vstack)


def merge_neighbors(parts: Sequence[Neighbors], k: int) -> Neighbors:
    """Return the `k` nearest among `parts`, which are the results of several indexes for the same queries."""
    if len(parts) == 1:
        return parts[0]
    pooled = _stack_neighbors(parts, np.hstack)
    order = np.argsort(np.where(pooled.image_ids >= 0, pooled.distances, np.inf), axis=1, kind="stable")[:, :k]
    return Neighbors(*(np.take_along_axis(array, order, 1) for array in vars(pooled).values()))


def _stack_neighbors(parts: Sequence[Neighbors], stack: Callable[[Any], Any]) -> Neighbors:
    return Neighbors(*map(stack, zip(*(vars(part).values() for part in parts), strict=True)))
