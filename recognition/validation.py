"""Validation and encoding of the labels and rates that callers pass."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

from ..errors import InputError
from ..utils.arrays import Indices
from .model import NEGATIVE_CLASS_ID
from .results import Label


def validate_labels(labels: Iterable[Label]) -> list[Label]:
    """Return `labels` as a list of Python scalars.

    Raises:
        InputError: `labels` is a single value, or an element is neither a string nor a finite number.
    """
    if isinstance(labels, str) or not np.iterable(labels):
        raise InputError("labels must be a list of labels; pass [label] for a single one")
    label_list = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for label in label_list:
        if not isinstance(label, Label) or (isinstance(label, float) and not math.isfinite(label)):
            raise InputError(f"a label must be a string or a finite number, not {label!r}")
    return label_list


def encode_labels(labels: Sequence[Label | None]) -> tuple[list[Label], Indices]:
    """Return the sorted distinct `labels`, and the (n,) class id of each label. None gets the id -1.

    Raises:
        InputError: Strings and numbers are mixed.
    """
    distinct = {label for label in labels if label is not None}
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise InputError("labels must be all text or all numbers, but contain both")
    id_by_label = {label: class_id for class_id, label in enumerate(sorted(distinct))}
    return list(id_by_label), np.array(
        [NEGATIVE_CLASS_ID if label is None else id_by_label[label] for label in labels], np.intp
    )


def validate_fraction(name: str, value: object) -> float:
    """Return `value` as a float, or raise `InputError` with the parameter's `name` unless it is from 0 to 1."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)
