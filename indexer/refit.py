"""Trains codecs, and trains them again as the library grows.

A new codec starts inactive. Images are projected on it in id order, one commit at a time, so an interrupted refit
resumes. One last commit then activates it in place of its predecessor.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from ..features.base import FeatureSpace
from ..features.descriptors import DescriptorSet
from ..storage.codec import TrainedCodec
from ..storage.sessions import WriteSession
from ..storage.vectors.training import TRAINING_SAMPLE_SIZE, train_codec
from ..utils.threads import map_in_threads
from ..utils.timings import measure_stage

SMALL_SAMPLE_SIZE = 256  # a codec that was trained on fewer images depends on the synthetic prior
ERASURE_BURST_SECONDS = 60
_MAX_INDEX_GROWTH = 8  # times the size that an index layout was chosen for
_MAX_SAMPLE_GROWTH = 1.5  # times the size of a training sample that was not full


def count_recent_erasures(codec: TrainedCodec) -> int:
    """Return the `erasure_count` of `codec`, or 0 if it is older than `ERASURE_BURST_SECONDS`."""
    return codec.erasure_count if abs(time.time() - codec.fitted_at) < ERASURE_BURST_SECONDS else 0


@measure_stage("fit")
def train_initial_codecs(session: WriteSession, sample: Sequence[DescriptorSet], planned_size: int) -> None:
    """Train the empty library of `session` on the `sample` of images about to be stored, for `planned_size` images."""
    catalog = session.catalog
    session.report("Fitting components")
    codecs = map_in_threads(lambda space: train_codec(space, sample, planned_size), catalog.settings.read_spaces())
    with catalog.open_transaction(changes_index=True):
        catalog.codecs.delete_codecs(catalog.codecs.read_states().keys())
        last_image_id = catalog.images.read_last_assigned_id() + len(sample)
        for codec in filter(None, codecs):
            catalog.codecs.insert_codec(replace(codec, is_active=True, last_image_id=last_image_id))
    session.vectors.apply_codec_changes()


def synchronize_codecs(session: WriteSession, pending_count: int = 0) -> None:
    """Finish an interrupted refit in `session`, and follow new features or recipes, for `pending_count` additions."""
    catalog = session.catalog
    _finish_refit(session)
    spaces, trained_spaces = catalog.settings.read_spaces(), {codec.space for codec in catalog.codecs.read_codecs()}
    if (untrained := [space for space in spaces if space not in trained_spaces]) and not catalog.images.is_empty():
        refit_spaces(session, untrained, catalog.images.count_images() + pending_count)
    if unused_ids := catalog.codecs.find_unused_ids(spaces):
        with catalog.open_transaction(changes_index=True):
            catalog.codecs.delete_codecs(unused_ids)
        session.vectors.apply_codec_changes()


def refit_if_outgrown(session: WriteSession, pending_count: int = 0, initial_sample_size: int = 0) -> None:
    """Refit the spaces whose training sample or index layout the library has outgrown.

    Args:
        session: The write session.
        pending_count: The images that the run has yet to add. While there are any, a refit waits for a full sample.
        initial_sample_size: The size of the sample of `train_initial_codecs`, if this run called it.
    """
    images, spaces = session.catalog.images, session.catalog.settings.read_spaces()
    codecs = {codec.space: codec for codec in session.catalog.codecs.read_codecs()}
    last_id = images.read_id_range().stop - 1  # an upper bound on the count that, unlike a count, costs nothing

    def exceeds_layout(codec: TrainedCodec, count: int) -> bool:
        return count + pending_count > _MAX_INDEX_GROWTH * max(codec.planned_size, TRAINING_SAMPLE_SIZE)

    if len(codecs) == len(spaces) and all(
        codec.training_size >= TRAINING_SAMPLE_SIZE and not exceeds_layout(codec, last_id) for codec in codecs.values()
    ):
        return
    image_count = images.count_images()

    def is_outgrown(space: FeatureSpace) -> bool:
        count = images.count_described(space) if space.requires_model else image_count
        if (codec := codecs.get(space)) is None:
            return count > 0
        if pending_count and count < TRAINING_SAMPLE_SIZE:
            return False
        if not codec.training_size and count < SMALL_SAMPLE_SIZE and count_recent_erasures(codec):
            return False  # the next erasure of this burst would discard the new codec
        if codec.training_size < TRAINING_SAMPLE_SIZE and count > _MAX_SAMPLE_GROWTH * codec.training_size:
            return True
        if codec.training_size < SMALL_SAMPLE_SIZE:
            # The first run ends with a codec of all its images. Later, replaced images count as growth too.
            is_partial_first_fit = codec.training_size == initial_sample_size < count
            added_count = last_id - (codec.last_image_id or last_id)
            if is_partial_first_fit or added_count > (_MAX_SAMPLE_GROWTH - 1) * codec.training_size:
                return True
        return exceeds_layout(codec, count)

    refit_spaces(session, list(filter(is_outgrown, spaces)), image_count + pending_count)


def refit_all_spaces(session: WriteSession) -> None:
    """Refit every space of `session`. For a space whose refit was interrupted, that one is finished instead."""
    catalog, resumed_spaces = session.catalog, {codec.space for codec in _finish_refit(session)}
    spaces = [space for space in catalog.settings.read_spaces() if space not in resumed_spaces]
    refit_spaces(session, spaces, catalog.images.count_images())


@measure_stage("fit")
def refit_spaces(
    session: WriteSession,
    spaces: Sequence[FeatureSpace],
    planned_size: int,
    *,
    prior_only: bool = False,
    erasure_count: int = 0,
) -> None:
    """Train new codecs, project every image on them, and activate them.

    Args:
        session: The write session.
        spaces: The spaces to refit. One that requires a model keeps its codec if the sample has no embedding.
        planned_size: The number of images to choose the index layout for.
        prior_only: Train on synthetic images alone, so that the codecs depend on none of the library's.
        erasure_count: Stored as `TrainedCodec.erasure_count`.
    """
    if not spaces:
        return
    catalog = session.catalog
    session.report("Fitting components")
    sample_ids = [] if prior_only else sorted(catalog.images.sample_ids(TRAINING_SAMPLE_SIZE))
    sample = session.vectors.read_descriptors(spaces, sample_ids).values()
    for space in spaces:
        if codec := train_codec(space, sample, planned_size):
            # A model may have reached only some of the sampled images.
            last_image_id = catalog.images.read_last_assigned_id() if codec.training_size == len(sample_ids) else None
            codec = replace(codec, last_image_id=last_image_id, erasure_count=erasure_count, fitted_at=time.time())
            with catalog.open_transaction():
                catalog.codecs.insert_codec(codec)
    _finish_refit(session)


def _finish_refit(session: WriteSession) -> list[TrainedCodec]:
    """Project on the inactive codecs and activate them. Returns those codecs."""
    if codecs := session.catalog.codecs.read_codecs(is_active=False):
        session.vectors.project_pending()
        with session.catalog.open_transaction(changes_index=True):
            session.catalog.codecs.activate_codecs([codec.id for codec in codecs])
        session.vectors.apply_codec_changes()
    return codecs
