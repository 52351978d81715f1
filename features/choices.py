"""The values of `--features`. Importing this module loads no extractor, which keeps `--help` fast."""

from ..errors import InputError

FEATURES = ("visual", "pixels", "neural", "words")
DEFAULT_MODELS = {"neural": "facebook/dinov2-small", "words": "google/siglip2-base-patch16-224"}  # by features


def combine_features(stored: str, requested: str) -> str:
    """Return a library's features after `requested` is applied to `stored`. Adding a model keeps the other models."""
    retained = [name for name in stored.split("+") if name != requested and {name, requested} <= DEFAULT_MODELS.keys()]
    return "+".join([*retained, requested])


def validate_features(features: str | None, model: str | None) -> str | None:
    """Return the requested `features`. Naming only a `model` implies "neural".

    Raises:
        InputError: `features` is unknown, or uses no model although `model` is given.
    """
    if features is not None and features not in FEATURES:
        raise InputError(f"features is one of {', '.join(FEATURES)}, not {features!r}")
    if model and features not in (None, *DEFAULT_MODELS):
        raise InputError(f"a model is only used by {' and '.join(DEFAULT_MODELS)} features, not by {features} features")
    return features or ("neural" if model else None)
