"""The decode and infer stages: from assets to described images. They need no library, so they run on any worker."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ..errors import ImageError, LibraryError
from ..features.base import FeatureExtractor, ModelExtractor, run_extractors
from ..features.preview import MIN_PREVIEW_AREA, make_preview
from ..media.encoding import encode_image
from ..media.metadata import ImageMetadata, read_metadata
from ..media.original import OriginalImage
from ..results import WorkerFailure
from ..sources.base import Asset, AssetUnavailableError, NotAnImageError
from ..storage.vectors.base import DescribedImage
from ..utils.threads import limit_blas_threads
from ..utils.timings import measure_stage
from ..utils.workers import PENDING_BATCHES_PER_WORKER, WorkerPool, choose_batch_size

MAX_BATCH_SIZE = 32
MAX_UNCHANGED_PROXY_BYTES, PROXY_AREA = 200_000, 640 * 480  # a larger in-memory asset is stored as a JPEG of this area
_MAX_BATCH_BYTES, _MAX_IN_MEMORY_BATCH_BYTES = 16_000_000, 4_000_000
_MAX_BATCH_WAIT_SECONDS = 0.1  # a stream, such as a camera, may be slow
_CLUSTER_BATCH_FACTOR = 4  # each batch costs Dask a few milliseconds
_STREAM_BATCHES_PER_WORKER = 16  # in flight; they carry their pixels
_MAX_INLINE_COUNT = 32  # so many in-memory assets are decoded before the workers would have started


class DecodeTask(NamedTuple):
    """An `asset` to read. If its digest is one of `known_digests`, it is not decoded."""

    asset: Asset
    known_digests: tuple[bytes, ...] = ()

    @property
    def size(self) -> int:
        """The asset's size in bytes, which extends a worker's timeout."""
        return self.asset.size


class DecodedAsset(NamedTuple):
    """The `image` and `metadata` of an asset; for an in-memory asset, also the encoded `proxy` image."""

    image: DescribedImage
    metadata: ImageMetadata
    proxy: bytes | None = None

    @property
    def digest(self) -> bytes:
        """The content digest."""
        return self.image.digest


class DigestHit(NamedTuple):
    """The `metadata` of an asset whose `digest` the library already has."""

    digest: bytes
    metadata: ImageMetadata


class SkippedAsset(NamedTuple):
    """An asset that yields no image. With no `reason`, it was not meant to; if `is_transient`, it is retried later."""

    reason: str | None
    is_transient: bool = False


DecodeResult = DecodedAsset | DigestHit | SkippedAsset


@dataclass(frozen=True)
class AssetDecoder:
    """Runs `decode_assets` on a pool of workers.

    Attributes:
        workers: The pool. A crash or a hang in it costs one asset.
        extractors: The extractors to run on each decoded image.
        serialize: Return descriptors serialized, for a vector store that only forwards them.
        inline_extractors: If given, a short stream is decoded in this process, with these extractors.
    """

    workers: WorkerPool
    extractors: Sequence[FeatureExtractor]
    serialize: bool = False
    inline_extractors: Sequence[FeatureExtractor] | None = None

    def start_workers(self) -> None:
        """Start the workers and load their models, without waiting."""
        self.workers.start_workers(decode_assets, self.extractors, [])

    def decode_tasks(
        self,
        tasks: Iterable[DecodeTask],
        task_count: int | None,
        on_wait: Callable[[], None],
        max_batch_size: int = MAX_BATCH_SIZE,
    ) -> Generator[DecodeResult, None, None]:
        """Yield the result of each of `tasks`, in order.

        Args:
            tasks: Consumed lazily, with a bounded number in flight.
            task_count: Their number, or None for a stream.
            on_wait: Called a few times a second while no result is ready.
            max_batch_size: The most tasks in one call of a local worker.

        Raises:
            LibraryError: A cluster worker cannot read an asset that this machine can.
        """
        workers, tasks = self.workers, iter(tasks)
        if self.inline_extractors is not None:
            head = list(islice(tasks, _MAX_INLINE_COUNT + 1))
            if len(head) <= _MAX_INLINE_COUNT:
                yield from decode_assets(self.inline_extractors, head)
                return
            tasks = chain(head, tasks)
        factor = _CLUSTER_BATCH_FACTOR if workers.is_remote else 1
        size = max_batch_size if task_count is None else choose_batch_size(task_count, workers, factor * max_batch_size)
        batches_per_worker = _STREAM_BATCHES_PER_WORKER if task_count is None else PENDING_BATCHES_PER_WORKER // factor
        decode_batch = partial(decode_assets, self.extractors, serialize=self.serialize)
        with closing(workers.map(decode_batch, _group_tasks(tasks, size), on_wait, batches_per_worker)) as results:
            for task, result in results:
                if isinstance(
                    result, WorkerFailure
                ):  # if reading is slow here too, the storage stalled and the asset is sound
                    result = SkippedAsset(
                        result.reason, not _is_readable(task.asset, workers.compute_timeout([task]) / 4)
                    )
                elif workers.is_remote and isinstance(result, SkippedAsset) and result.is_transient:
                    _require_shared_storage(task.asset, result)
                yield result


def decode_assets(
    extractors: Sequence[FeatureExtractor], tasks: Sequence[DecodeTask], *, serialize: bool = False
) -> list[DecodeResult]:
    """Read, hash and decode each of `tasks`, then run `extractors` on the batch.

    With `serialize`, the descriptors are returned serialized.

    Raises:
        ModelError: A model cannot be loaded. That happens before any asset is read, so none is blamed for it.
    """
    models = [extractor for extractor in extractors if isinstance(extractor, ModelExtractor)]
    for model in models:
        model.load_model()
    area = max((extractor.decode_area for extractor in extractors), default=MIN_PREVIEW_AREA)
    results, originals = [], []
    for task in tasks:
        result, pixels = _decode_asset(task, area)
        results.append(result)
        if pixels and models:
            originals.append(pixels)
    decoded = {index: result for index, result in enumerate(results) if isinstance(result, DecodedAsset)}
    with measure_stage("describe"), limit_blas_threads():
        descriptor_sets = run_extractors(extractors, [asset.image.preview for asset in decoded.values()], originals)
    for (index, asset), descriptor_set in zip(decoded.items(), descriptor_sets, strict=True):
        image = asset.image._replace(descriptors=descriptor_set)
        results[index] = asset._replace(image=image.serialize_descriptors() if serialize else image)
    return results


@measure_stage("decode")
def _decode_asset(task: DecodeTask, area: int) -> tuple[DecodeResult, Image.Image | None]:
    """Return the result, without descriptors, and the pixels if they were decoded."""
    try:
        original = OriginalImage(task.asset.read_content())
        if task.known_digests and original.digest in task.known_digests:  # invalid arrays have no digest
            return DigestHit(original.digest, _read_metadata(original)), None
        decoded = original.decode_pixels(area)
        image = DescribedImage(original.digest, decoded.width, decoded.height, make_preview(decoded.image), {})
        proxy = _encode_proxy(original) if task.asset.is_in_memory else None
        return DecodedAsset(image, _read_metadata(original), proxy), decoded.image
    except NotAnImageError:
        return SkippedAsset(None), None
    except ImageError as error:
        return SkippedAsset(str(error)), None
    except AssetUnavailableError as error:
        return SkippedAsset(str(error), is_transient=True), None
    except MemoryError:
        return SkippedAsset("there was not enough memory to decode it", is_transient=True), None


def _read_metadata(original: OriginalImage) -> ImageMetadata:
    return ImageMetadata() if isinstance(original.content, np.ndarray) else read_metadata(original.content)


def _encode_proxy(original: OriginalImage) -> bytes:
    if isinstance(original.content, bytes) and len(original.content) <= MAX_UNCHANGED_PROXY_BYTES:
        return original.content
    image, exif = original.decode_pixels(PROXY_AREA).image, Image.Exif()
    if image.width * image.height > PROXY_AREA:
        scale = (PROXY_AREA / image.width / image.height) ** 0.5
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        image = image.resize(size, Image.Resampling.HAMMING)
    if original.capture_time:  # verification uses the capture time to tell the frames of a burst apart
        seconds, _, fraction = original.capture_time.partition(".")
        fields: dict[int, str] = {ExifTags.Base.DateTimeOriginal: seconds, ExifTags.Base.SubsecTimeOriginal: fraction}
        exif.get_ifd(ExifTags.IFD.Exif).update(fields)
    return encode_image(image, "JPEG", quality=90, exif=exif.tobytes() if original.capture_time else b"")


def _group_tasks(tasks: Iterable[DecodeTask], max_size: int) -> Iterator[list[DecodeTask]]:
    """Yield batches that are bounded in count, in bytes, and in the time spent waiting for `tasks`."""
    batch: list[DecodeTask] = []
    byte_count, deadline = 0, time.monotonic() + _MAX_BATCH_WAIT_SECONDS
    for task in tasks:
        batch.append(task)
        byte_count += task.size
        max_bytes = _MAX_IN_MEMORY_BATCH_BYTES if task.asset.is_in_memory else _MAX_BATCH_BYTES
        if len(batch) == max_size or byte_count > max_bytes or time.monotonic() > deadline:
            yield batch
            batch, byte_count, deadline = [], 0, time.monotonic() + _MAX_BATCH_WAIT_SECONDS
    if batch:
        yield batch


def _is_readable(asset: Asset, timeout_seconds: float = float("inf")) -> bool:
    start_time = time.monotonic()
    try:
        asset.read_content()
    except (AssetUnavailableError, ImageError, NotAnImageError):
        return False
    return time.monotonic() - start_time < timeout_seconds


def _require_shared_storage(asset: Asset, remote_result: SkippedAsset) -> None:
    if _is_readable(asset):
        raise LibraryError(
            f"a cluster worker cannot see {asset.label} as this machine does ({remote_result.reason}); "
            "every worker needs the same directories at the same paths"
        )
