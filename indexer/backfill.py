"""Reads indexed images again: for a newly added model, for a migration's stale rows, or to rebuild lost previews."""

import threading
from collections import deque
from collections.abc import Container, Generator, Iterator, Sequence
from contextlib import closing

from ..features.base import FeatureSpace
from ..features.preview import make_placeholder
from ..results import Details, PathProblem
from ..storage.sessions import WriteSession
from ..storage.vectors.base import BATCH_SIZE, DescribedImage
from ..storage.vectors.training import TRAINING_SAMPLE_SIZE
from .decoding import AssetDecoder, DecodedAsset, DecodeResult, DecodeTask, SkippedAsset
from .pipeline import store_metadata
from .refit import refit_if_outgrown

EMBEDDING_COMMIT_SIZE = 32  # a few seconds of a model's work on a CPU
_PREVIEW_COMMIT_SIZE = 256
_MAX_TASKS_PER_CALL = 8


def backfill_embeddings(
    session: WriteSession, space: FeatureSpace, decoder: AssetDecoder, paused: threading.Event
) -> list[PathProblem]:
    """Run the model of `space`, through `decoder`, on the images of `session` that lack its embedding.

    It returns early once `paused` is set. Offline images wait for a later run.

    Returns:
        The images that could not be read.
    """
    problems, done_count = list[PathProblem](), 0
    image_ids = [] if paused.is_set() else session.catalog.images.find_undescribed_ids(space)
    with closing(
        _reread_images(session, decoder, image_ids, "Running the model", EMBEDDING_COMMIT_SIZE, stop=paused)
    ) as batches:
        for batch in batches:
            descriptor_sets = {
                d.id: result.image.load_descriptors() for d, result in batch if isinstance(result, DecodedAsset)
            }
            problems += [
                PathProblem(d.name, result.reason or "") for d, result in batch if isinstance(result, SkippedAsset)
            ]
            if descriptor_sets:
                session.vectors.add_embeddings(space, descriptor_sets)
            if done_count < TRAINING_SAMPLE_SIZE or done_count % TRAINING_SAMPLE_SIZE < EMBEDDING_COMMIT_SIZE:
                refit_if_outgrown(session)  # cheap, as it starts from the stored embeddings
            done_count += len(batch)
    return problems


def refresh_stale_images(session: WriteSession) -> None:
    """Store the metadata and previews that a migration has marked in `session`. Unreadable images stay marked."""
    catalog, vectors = session.catalog, session.vectors
    if not (needs_decoding := catalog.images.read_stale_images()):
        return
    hash_only_ids = {image_id for image_id, is_needed in needs_decoding.items() if not is_needed}
    decoder, has_new_previews = AssetDecoder(session.workers, []), False
    for batch in _reread_images(session, decoder, sorted(needs_decoding), "Updating images", BATCH_SIZE, hash_only_ids):
        results = {details.id: result for details, result in batch if not isinstance(result, SkippedAsset)}
        images = {image_id: result.image for image_id, result in results.items() if isinstance(result, DecodedAsset)}
        stored = vectors.read_previews(images)
        if changed := {
            i: image for i, image in images.items() if i not in stored or stored[i].preview != image.preview
        }:
            vectors.replace_previews(changed)
            has_new_previews = True
        with catalog.open_transaction():
            store_metadata(catalog, results)
            catalog.images.delete_embeddings(changed)  # they describe the same wrong pixels
            catalog.images.clear_stale_images(results)
    if has_new_previews:
        vectors.repair_segments()


def rebuild_previews(session: WriteSession, image_ids: Sequence[int]) -> list[Details]:
    """Render the previews of the ascending `image_ids` again in `session`. Ids, keys, tags and embeddings stay.

    Returns:
        The images that have no readable original. Each gets a placeholder, which the next `check` retries.
    """
    decoder, unreadable = AssetDecoder(session.workers, []), []
    for batch in _reread_images(session, decoder, image_ids, "Rebuilding previews", _PREVIEW_COMMIT_SIZE, offline=True):
        images = {}
        for details, result in batch:
            digest, size = bytes.fromhex(details.digest), (details.width, details.height)
            if not isinstance(result, DecodedAsset):
                unreadable.append(details)
            preview = result.image.preview if isinstance(result, DecodedAsset) else make_placeholder(digest, size)
            images[details.id] = DescribedImage(digest, *size, preview, {})
        session.vectors.replace_previews(images)
    return unreadable


def _reread_images(
    session: WriteSession,
    decoder: AssetDecoder,
    image_ids: Sequence[int],
    stage: str,
    batch_size: int,
    hash_only_ids: Container[int] = (),
    *,
    offline: bool = False,
    stop: threading.Event | None = None,
) -> Generator[list[tuple[Details, DecodeResult]], None, None]:
    """Yield batches of results, from any source, until `stop` is set. Offline images are tried only with `offline`."""
    listing, in_flight, done_count = session.catalog.listing, deque[Details](), 0

    def iter_tasks() -> Iterator[DecodeTask]:
        for start in range(0, len(image_ids), BATCH_SIZE):
            for image_id, record in sorted(listing.read_records(image_ids[start : start + BATCH_SIZE]).items()):
                content = listing.get_content(record, include_offline=offline)
                if content.assets or content.proxy or offline:
                    in_flight.append(record.details)
                    yield DecodeTask(content, (content.digest,) if image_id in hash_only_ids else ())

    def report_progress() -> None:
        session.report(stage, done_count, len(image_ids))

    batch = []
    with closing(decoder.decode_tasks(iter_tasks(), len(image_ids), report_progress, _MAX_TASKS_PER_CALL)) as results:
        for result in results:
            if stop and stop.is_set():
                break
            batch.append((in_flight.popleft(), result))
            if len(batch) == batch_size:
                yield batch
                batch, done_count = [], done_count + batch_size
                report_progress()
    if batch:
        yield batch
        done_count += len(batch)
        report_progress()
