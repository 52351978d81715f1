"""scikit-learn's estimator, feature-name and `set_output` protocols, without a dependency on scikit-learn."""

import inspect
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, ModelError

_OUTPUT_FORMATS = ("default", "pandas", "polars")
State = TypeVar("State")


class NotFittedError(ModelError, AttributeError):
    """An estimator was used before `fit`. As an `AttributeError`, it makes `hasattr(pca, "mean_")` false."""


class Estimator(Generic[State]):
    """Base class of estimators. A subclass is a dataclass of hyperparameters, and stores its fit in `_fitted`."""

    _is_classifier: ClassVar[bool] = False
    _fitted: State | None = None

    @property
    def _fitted_state(self) -> State:
        if self._fitted is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor arguments by name. `deep` is ignored, as there are no nested estimators."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Set the constructor arguments in `params` and return `self`.

        Raises:
            InputError: A name is not a constructor parameter.
        """
        if unknown_names := params.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no parameter {min(unknown_names)!r}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (f"{name}={value!r}" for name, value in self.get_params().items() if value != defaults[name].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this method.
        from sklearn.utils import ClassifierTags, Tags, TargetTags, TransformerTags

        if self._is_classifier:
            return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())
        return Tags(None, TargetTags(required=False), transformer_tags=TransformerTags())


class FeatureNamesMixin:
    """Records and checks a transformer's input column names, and wraps its output in a data frame on request."""

    feature_names_in_: NDArray[np.object_]  # set only by fitting on a data frame

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the output format and return `self`.

        Args:
            transform: "pandas" or "polars" for a data frame, "default" for an array, or None for no change.

        Raises:
            InputError: `transform` is none of those.
        """
        if transform is not None:
            if transform not in _OUTPUT_FORMATS:
                raise InputError(f"transform must be one of {', '.join(_OUTPUT_FORMATS)}, not {transform!r}")
            self._sklearn_output_config = {"transform": transform}  # the attribute that `sklearn.clone` copies
        return self

    def _record_feature_names(self, data: object) -> None:
        vars(self).pop("feature_names_in_", None)
        if (names := get_column_names(data)) is not None:
            self.feature_names_in_ = np.array(names, object)

    def _check_feature_names(self, names: Sequence[str] | None) -> None:
        fitted_names = getattr(self, "feature_names_in_", None)
        if fitted_names is not None and names is not None and list(names) != list(fitted_names):
            difference = "in another order" if sorted(names) == sorted(fitted_names) else "named differently"
            raise InputError(f"the columns are {difference} than in fit, which had {', '.join(fitted_names[:30])}")

    def _wrap_output(self, values: Any, names: NDArray[np.object_], data: object) -> Any:
        global_format = (
            sys.modules["sklearn"].get_config()["transform_output"] if "sklearn" in sys.modules else "default"
        )
        output_format = getattr(self, "_sklearn_output_config", {}).get("transform", global_format)
        if output_format == "pandas":
            pandas = import_module(output_format)
            return pandas.DataFrame(values, data.index if isinstance(data, pandas.DataFrame) else None, names)
        return (
            import_module(output_format).DataFrame(values, list(names), orient="row")
            if output_format == "polars"
            else values
        )


def get_column_names(data: object) -> list[str] | None:
    """Return the column names of `data` if it is a data frame whose names are all strings, else None."""
    names = list(getattr(data, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None
