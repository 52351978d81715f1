"""A library's settings: features, models, exclusion patterns, shard counts and version counters."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, select, update

from ...features.base import FeatureSpace, ModelReference
from ...features.registry import get_spaces
from ..schema import bases, embeddings, models, state
from ..sql import upsert_rows

_SELECT_STATE = select(state)


class LibraryState(NamedTuple):
    """The row of the `state` table. A `shard_count` of 0 means that the library holds its vectors itself."""

    version: int
    index_version: int
    features: str
    exclude_patterns: list[str]
    shard_count: int
    parent_shard_count: int


class SettingsRepository:
    """Reads and writes the settings on `connection`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def read_state(self) -> LibraryState:
        """Return the settings and version counters."""
        return LibraryState._make(self._connection.execute(_SELECT_STATE).one())

    def update_state(self, **values: object) -> None:
        """Set the fields of `LibraryState` that `values` names."""
        self._connection.execute(update(state).values(values))

    def read_spaces(self) -> tuple[FeatureSpace, ...]:
        """Return the library's feature spaces."""
        return get_spaces(self.read_state().features)

    def read_models(self) -> dict[str, ModelReference]:
        """Return the pretrained model of each space that has one, keyed by the space's name."""
        return {space: ModelReference(*model) for space, *model in self._connection.execute(select(models))}

    def set_model(self, space_name: str, model: ModelReference) -> None:
        """Make `model` that of the space `space_name`. Another revision's embeddings and bases are deleted."""
        previous = self.read_models().get(space_name)
        if previous is None or previous.revision != model.revision:
            for table in (bases, embeddings):
                self._connection.execute(delete(table).where(table.c.space == space_name))
        upsert_rows(self._connection, models, [(space_name, *model)])
