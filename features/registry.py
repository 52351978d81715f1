"""The feature spaces of each value of `--features`."""

from functools import cache

from ..errors import LibraryError
from . import color, edges, eigenimages, neural, patches, pixels, words
from .base import FeatureSpace

_VISUAL_SPACES = (pixels.SPACE, color.SPACE, edges.SPACE, patches.SPACE)
_SPACES_BY_FEATURES = {
    "visual": _VISUAL_SPACES,
    "pixels": (eigenimages.SPACE,),
    "neural": (*_VISUAL_SPACES, neural.SPACE),
    "words": (*_VISUAL_SPACES, words.SPACE),
}


def get_spaces(features: str) -> tuple[FeatureSpace, ...]:
    """Return the spaces of `features`: one value of `--features`, or several joined by "+".

    Raises:
        LibraryError: A name is unknown, which means that a newer release stored it.
    """
    if not set(names := features.split("+")) <= _SPACES_BY_FEATURES.keys():
        raise LibraryError(f"this library has {features!r} features, from a newer eigenlens; upgrade to open it")
    return tuple(dict.fromkeys(space for name in names for space in _SPACES_BY_FEATURES[name]))


@cache
def get_spaces_by_recipe() -> dict[str, FeatureSpace]:
    """Return every space, keyed by recipe."""
    return {space.recipe: space for spaces in _SPACES_BY_FEATURES.values() for space in spaces}
