"""Segments: the immutable FAISS files of a vector store, and their manifest.

A file is written under a new name and synced before the manifest lists it, and is deleted only after the manifest no
longer does. So a reader, or the run after a crash, always finds a complete set.
"""

import secrets
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from sqlalchemy import delete, insert, select, update

from ...utils.files import write_atomically
from ...utils.progress import ProgressReporter
from ..catalog import Catalog
from ..codec import ImageCodes, TrainedCodec
from ..schema import segments
from .faiss_index import ImageSelector, VectorIndex
from .tables import VectorTables

MAX_PENDING_DURING_RUN = 4096  # images whose codes wait in SQLite during a long run
MAX_PENDING_AFTER_RUN = 200  # images whose codes may stay there; every reader loads them when it opens the library
MAX_SEGMENT_SIZE = 300_000  # images; this bounds the memory and the time of a merge
MAX_SEGMENT_COUNT = 10
MIN_STAMP_TRUSTED_BYTES = 32_000_000  # a smaller file's checksum is always verified


@dataclass(frozen=True)
class Segment:
    """The FAISS file `name`, with the codes under `basis_id` of the images with `after_id` < id <= `last_id`."""

    name: str
    basis_id: int
    after_id: int
    last_id: int
    image_count: int
    checksum: int
    file_stamp: str

    def is_intact(self, directory: Path, *, verify_checksum: bool = False) -> bool:
        """Return whether its file in `directory` is unchanged. Large files are only read with `verify_checksum`."""
        path = directory / self.name
        try:
            is_trusted = read_file_stamp(path) == self.file_stamp and path.stat().st_size >= MIN_STAMP_TRUSTED_BYTES
            return (is_trusted and not verify_checksum) or compute_file_checksum(path) == self.checksum
        except OSError:
            return False


def read_segments(catalog: Catalog, codec: TrainedCodec) -> list[Segment]:
    """Return the segments of `codec` in `catalog`, in id order."""
    query = select(segments).where(segments.c.basis_id == codec.id).order_by(segments.c.last_id)
    return [Segment(*row) for row in catalog.connection.execute(query)]


def read_file_stamp(path: Path) -> str:
    """Return a value that changes when the file at `path` is written or replaced; empty if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def compute_file_checksum(path: Path) -> int:
    """Return the CRC-32 of the file at `path`."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def add_codes(index: VectorIndex, codec: TrainedCodec, batches: Iterable[ImageCodes]) -> tuple[int, int]:
    """Decode `batches` with `codec` and add them to `index`. Returns the number of images and the last id."""
    image_count = last_id = 0
    for batch in batches:
        if batch:
            index.add_with_ids(*codec.decode_images(batch))
            image_count, last_id = image_count + len(batch), batch[-1][0]
    return image_count, last_id


class SegmentWriter:
    """Writes, merges, compacts and repairs the segments of `catalog`, from `tables`, and reports to `report`."""

    def __init__(self, catalog: Catalog, tables: VectorTables, report: ProgressReporter) -> None:
        self._catalog, self._tables, self._report = catalog, tables, report

    def publish_codes(self, codec: TrainedCodec, added_count: int | None = None, min_pending_count: int = 1) -> None:
        """Do `VectorStore.publish_segments`, with its `added_count` and `min_pending_count`, for one `codec`."""
        existing = read_segments(self._catalog, codec)
        after_id = existing[-1].last_id if existing else 0
        if added_count is None:
            threshold = MAX_PENDING_DURING_RUN
        else:
            threshold = min(MAX_PENDING_AFTER_RUN, sum(segment.image_count for segment in existing) // 10 + 1)
        is_due = self._tables.count_codes(codec, after_id) >= max(threshold, min_pending_count)
        if not is_due and not (added_count and len(_select_for_merging(existing, 0, added_count)) >= 2):
            return
        index, image_count, last_id = VectorIndex.from_codebook(codec.codebook), 0, after_id
        if is_due:
            image_count, last_id = add_codes(index, codec, self._tables.iter_stored_codes(codec, after_id))
        merged = _select_for_merging(existing, image_count, added_count)
        for segment in merged:
            index.merge_from(VectorIndex.load(self._catalog.directory / segment.name))
            after_id, image_count = min(after_id, segment.after_id), image_count + segment.image_count
        self._replace_segments(codec, merged, index, (after_id, last_id), image_count)

    def compact_segments(self, force: bool) -> None:
        """Remove deleted images from the segments, if they are a tenth of the library or with `force`."""
        deleted_ids = self._tables.read_tombstones()
        if not len(deleted_ids) or (not force and len(deleted_ids) * 10 < self._catalog.images.count_images()):
            return
        self.repair_segments(verify_checksums=False)  # a damaged file must not be rewritten under a valid checksum
        for codec, segment in self._list_segments():
            contained_ids = deleted_ids[(deleted_ids > segment.after_id) & (deleted_ids <= segment.last_id)]
            if len(contained_ids):
                self._report("Compacting")
                index = VectorIndex.load(self._catalog.directory / segment.name)
                previous_size = len(index)
                index.remove_images(ImageSelector(contained_ids))
                if len(index) < previous_size:  # otherwise an interrupted run has compacted it already
                    image_count = segment.image_count * len(index) // previous_size
                    self._replace_segments(codec, [segment], index, (segment.after_id, segment.last_id), image_count)
        with self._catalog.open_transaction(changes_index=True):
            self._tables.delete_tombstones(deleted_ids)

    def repair_segments(self, verify_checksums: bool) -> list[str]:
        """Rebuild missing or altered files and return their names. `verify_checksums` reads large files too."""
        directory, repaired_names = self._catalog.directory, []
        for codec, segment in self._list_segments():
            if not segment.is_intact(directory, verify_checksum=verify_checksums):
                self._report(f"Rebuilding the {codec.space.name} index")
                index, id_range = VectorIndex.from_codebook(codec.codebook), (segment.after_id, segment.last_id)
                image_count, _ = add_codes(index, codec, self._tables.iter_codes(codec, *id_range))
                self._replace_segments(codec, [segment], index, id_range, image_count)
                repaired_names.append(segment.name)
            elif (stamp := read_file_stamp(directory / segment.name)) != segment.file_stamp:  # a copied library
                with self._catalog.open_transaction():
                    query = update(segments).where(segments.c.name == segment.name)
                    self._catalog.connection.execute(query.values(file_stamp=stamp))
        self.delete_unlisted_files()
        return repaired_names

    def invalidate_segments(self, codec: TrainedCodec, first_id: int, last_id: int) -> None:
        """In the caller's transaction, mark as damaged the segments of `codec` that overlap `first_id`..`last_id`."""
        overlaps = segments.c.basis_id == codec.id, segments.c.last_id >= first_id, segments.c.after_id < last_id
        self._catalog.connection.execute(update(segments).where(*overlaps).values(checksum=-1, file_stamp=""))

    def unpublish_segments(self, codec: TrainedCodec, first_id: int) -> None:
        """In the caller's transaction, remove the segments of `codec` that reach `first_id` from the manifest."""
        reaches = segments.c.basis_id == codec.id, segments.c.last_id >= first_id
        self._catalog.connection.execute(delete(segments).where(*reaches))

    def delete_unlisted_files(self) -> None:
        """Delete the FAISS files and partial files that the manifest does not list."""
        directory, listed_names = (
            self._catalog.directory,
            set(self._catalog.connection.scalars(select(segments.c.name))),
        )
        for path in (*directory.glob("*.faiss"), *directory.glob(".*.partial")):
            if path.name not in listed_names:
                with suppress(PermissionError):  # Windows cannot delete a file that a reader has mapped
                    path.unlink(missing_ok=True)

    def _list_segments(self) -> list[tuple[TrainedCodec, Segment]]:
        codecs = self._catalog.codecs.read_codecs(is_active=None)
        return [(codec, segment) for codec in codecs for segment in read_segments(self._catalog, codec)]

    def _replace_segments(
        self,
        codec: TrainedCodec,
        old_segments: Sequence[Segment],
        index: VectorIndex,
        id_range: tuple[int, int],
        image_count: int,
    ) -> None:
        path = self._catalog.directory / f"{codec.space.name}-{secrets.token_hex(6)}.faiss"
        with write_atomically(path) as file:
            index.write(file)
        segment = Segment(
            path.name, codec.id, *id_range, image_count, compute_file_checksum(path), read_file_stamp(path)
        )
        with self._catalog.open_transaction(changes_index=codec.is_active):
            is_replaced = segments.c.name.in_([old_segment.name for old_segment in old_segments])
            self._catalog.connection.execute(delete(segments).where(is_replaced))
            self._catalog.connection.execute(insert(segments).values(asdict(segment)))
            if codec.projection.is_local:  # these codes are large, and previews can supply them again
                self._tables.delete_codes(codec, segment.last_id)
        self.delete_unlisted_files()


def _select_for_merging(existing: Sequence[Segment], pending_count: int, added_count: int | None) -> Sequence[Segment]:
    """Return the longest tail whose first segment is not much larger than the rest, which keeps merges rare.

    During a run, segments merge four at a time. At its end they merge eagerly, up to a multiple of `added_count`.
    """
    size_ratio = 1 / 3 if added_count is None else 4
    max_size = MAX_SEGMENT_SIZE
    if added_count is not None and len(existing) <= MAX_SEGMENT_COUNT:
        max_size = min(max(8 * added_count, 5000), MAX_SEGMENT_SIZE)
    for start, first in enumerate(existing):
        rest_size = pending_count + sum(segment.image_count for segment in existing[start + 1 :])
        if first.image_count <= rest_size * size_ratio and first.image_count + rest_size <= max_size:
            return existing[start:]
    return []
