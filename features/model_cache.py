"""Keeps the models that serve queries loaded."""

import threading

from .base import FeatureExtractor, FeatureSpace, ModelExtractor, ModelReference


class ModelCache:
    """Holds one loaded model for each feature space. Threads may share it.

    Args:
        device: Where the models run. Assigning another value takes effect at the next `get_extractor`.
    """

    def __init__(self, device: str = "auto") -> None:
        self.device = device
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[tuple[ModelReference, str], ModelExtractor]] = {}  # by space name

    def get_extractor(self, space: FeatureSpace, model: ModelReference | None) -> FeatureExtractor:
        """Return the extractor of `space`, running `model` if the space requires one."""
        if isinstance(space.extractor, FeatureExtractor):
            return space.extractor
        with self._lock:
            key = model or ModelReference(None), self.device
            if space.name not in self._entries or self._entries[space.name][0] != key:
                self._entries[space.name] = key, space.create_model_extractor(*key)
            return self._entries[space.name][1]

    def close(self) -> None:
        """Unload every model."""
        with self._lock:
            while self._entries:
                _, (_, extractor) = self._entries.popitem()
                extractor.close()
