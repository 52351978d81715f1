"""The stored codecs of a library: the rows of the `bases` table."""

import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, delete, insert, select, true, update

from ...errors import LibraryError
from ...features.base import FeatureSpace, ProjectionConfig
from ...features.registry import get_spaces, get_spaces_by_recipe
from ...pca.basis import Basis
from ..codec import TrainedCodec
from ..schema import bases, state

CodecRow = dict[str, Any]


class CodecRepository:
    """Reads and writes codecs on `connection`. Deleting one deletes its projections and its manifest entries."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def read_codecs(self, *, is_active: bool | None = True) -> list[TrainedCodec]:
        """Return the codecs of today's recipes that have the given `is_active`; with None, all of them.

        Raises:
            LibraryError: A codec fails its checksum.
        """
        has_state = true() if is_active is None else bases.c.active == is_active
        return list(map(_deserialize_codec, self._read_rows(has_state, bases.c.recipe.in_(get_spaces_by_recipe()))))

    def read_states(self) -> dict[int, bool]:
        """Return whether each codec is active, keyed by id."""
        return dict(self._connection.execute(select(bases.c.id, bases.c.active)).all())

    def find_stale_spaces(self) -> list[FeatureSpace]:
        """Return the library's spaces whose active codec was trained on the descriptors of an earlier recipe."""
        query = select(bases.c.space).where(bases.c.active, bases.c.recipe.not_in(get_spaces_by_recipe()))
        names = set(self._connection.scalars(query))
        features = self._connection.execute(select(state.c.features)).scalar_one()
        return [space for space in get_spaces(features) if space.name in names]

    def find_damaged(self) -> dict[int, str]:
        """Return the space name of each codec that fails its checksum, keyed by id."""
        return {row["id"]: row["space"] for row in self._read_rows() if _compute_checksum(row) != row["checksum"]}

    def find_unused_ids(self, spaces: Iterable[FeatureSpace]) -> list[int]:
        """Return the ids of the codecs that belong to none of `spaces`."""
        is_unused = bases.c.recipe.not_in([space.recipe for space in spaces])
        return list(self._connection.scalars(select(bases.c.id).where(is_unused)))

    def insert_codec(self, codec: TrainedCodec) -> None:
        """Store `codec` under a new id, replacing any inactive codec of its space."""
        self._connection.execute(delete(bases).where(bases.c.space == codec.space.name, ~bases.c.active))
        self._connection.execute(insert(bases).values(_serialize_codec(codec)))

    def activate_codecs(self, codec_ids: Collection[int]) -> None:
        """Activate `codec_ids`, and delete the codecs that they replace."""
        is_listed = bases.c.id.in_(codec_ids)
        space_names = self._connection.scalars(select(bases.c.space).where(is_listed)).all()
        self._connection.execute(delete(bases).where(bases.c.active, ~is_listed, bases.c.space.in_(space_names)))
        self._connection.execute(update(bases).where(is_listed).values(active=True))

    def delete_codecs(self, codec_ids: Collection[int]) -> None:
        """Delete `codec_ids`."""
        self._connection.execute(delete(bases).where(bases.c.id.in_(codec_ids)))

    def export_rows(self, codec_ids: Collection[int]) -> list[CodecRow]:
        """Return the stored form of `codec_ids`, for `import_rows` on a shard."""
        return self._read_rows(bases.c.id.in_(codec_ids))

    def import_rows(self, rows: Iterable[CodecRow]) -> None:
        """Store the exported `rows` as inactive codecs under the same ids, unless they are present."""
        for row in rows:
            self._connection.execute(insert(bases).prefix_with("OR IGNORE").values(row | {"active": False}))

    def _read_rows(self, *conditions: ColumnElement[bool]) -> list[CodecRow]:
        rows = self._connection.execute(select(bases).where(*conditions).order_by(bases.c.id))
        return [dict(zip(bases.c.keys(), row, strict=True)) for row in rows]


def _compute_checksum(row: Mapping[str, Any]) -> int | None:
    blobs = [row[name] for name in ("variances", "mean", "axes", "codebook")]
    return zlib.crc32(b"".join(blobs)) if all(isinstance(blob, bytes) for blob in blobs) else None


def _deserialize_codec(row: CodecRow) -> TrainedCodec:
    if _compute_checksum(row) != row["checksum"]:
        raise LibraryError(f"the library's components of the {row['space']} space are damaged; run `eigenlens check`")
    mean, variances = np.frombuffer(row["mean"], "<f4"), np.frombuffer(row["variances"], "<f4")
    axes = np.frombuffer(row["axes"], "<f2").astype(np.float32).reshape(len(variances), len(mean))
    return TrainedCodec(
        space=get_spaces_by_recipe()[row["recipe"]],
        projection=ProjectionConfig(row["rank"], row["whiten"], row["normalize"], row["is_local"]),
        basis=Basis(mean, axes, variances, row["total_variance"], row["samples"]),
        codebook=row["codebook"],
        training_size=row["training_size"],
        planned_size=row["planned_size"],
        last_image_id=row["last_image_id"],
        erasure_count=row["erasure_count"],
        fitted_at=row["fitted_at"],
        id=row["id"],
        is_active=row["active"],
    )


def _serialize_codec(codec: TrainedCodec) -> CodecRow:
    row = asdict(codec.projection) | {
        "space": codec.space.name,
        "recipe": codec.space.recipe,
        "mean": codec.basis.mean.astype("<f4").tobytes(),
        "axes": codec.basis.axes.astype("<f2").tobytes(),
        "variances": codec.basis.variances.astype("<f4").tobytes(),
        "total_variance": codec.basis.total_variance,
        "samples": codec.basis.sample_count,
        "codebook": codec.codebook,
        "training_size": codec.training_size,
        "planned_size": codec.planned_size,
        "last_image_id": codec.last_image_id,
        "erasure_count": codec.erasure_count,
        "fitted_at": codec.fitted_at,
        "active": codec.is_active,
    }
    return row | {"checksum": _compute_checksum(row)}
