"""The pair classifier: a Deep Sets network (Zaheer et al., 2017) over cell features, evaluated in numpy.

`benchmarks.fitting` trains the weights through the same `compute_logits`.
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...utils.arrays import Floats
from .pair_features import CELL_SAMPLE_SIZE, PairFeatures

WEIGHTS_PATH = Path(__file__).with_name("model.npz")
MIN_CORNER_MATCHES = 0.5  # below this, a pair is rejected without running the network


class MatchProbabilities(NamedTuple):
    """The classifier's output.

    Attributes:
        copy: Probability that one image is an edit of the other.
        view: Probability that they are two photographs of one scene.
        similar: Probability of neither; these three sum to 1.
        graphic: Independent probability that the overlap is text, a barcode, an icon or a logo.
    """

    copy: float
    view: float
    similar: float
    graphic: float


@cache
def load_weights() -> dict[str, Floats]:
    """Return the packaged float32 parameters by name, with the feature scaling and the copy `threshold`."""
    with np.load(WEIGHTS_PATH) as archive:
        return {name: archive[name].astype(np.float32) for name in archive}


def compute_logits(
    weights: Mapping[str, Any], cell_features: Any, global_features: Any, maximum: Callable[..., Any] = np.amax
) -> Any:
    """Run the network on numpy arrays or torch tensors.

    Args:
        weights: Parameters by name.
        cell_features: Standardized (n, 2 * CELL_SAMPLE_SIZE, features); the batch axis is optional.
        global_features: Standardized (n, features).
        maximum: Takes an array and an axis, and returns the maximum along that axis.

    Returns:
        (n, 4) logits, in the order of the fields of `MatchProbabilities`.
    """
    hidden = (
        cell_features @ weights["cell"]
        + (global_features @ weights["pair_to_cell"] + weights["cell_bias"])[..., None, :]
    ).clip(0)
    hidden = (hidden @ weights["deep"] + weights["deep_bias"]).clip(0)
    pooled = (
        hidden[..., :CELL_SAMPLE_SIZE, :].mean(-2) @ weights["worst"]
        + hidden[..., CELL_SAMPLE_SIZE:, :].mean(-2) @ weights["spread"]
    )
    pooled = pooled + maximum(hidden, -2) @ weights["peak"] + global_features @ weights["pair"] + weights["pooled_bias"]
    return pooled.clip(0) @ weights["out"] + weights["out_bias"]


def compute_probabilities(
    weights: Mapping[str, Floats], cell_features: Floats, global_features: Floats
) -> MatchProbabilities:
    """Standardize one pair's features and return its class probabilities.

    Args:
        weights: Parameters and feature scaling by name.
        cell_features: (2 * CELL_SAMPLE_SIZE, features) from `PairFeatures.compute_cell_features`.
        global_features: (features,) from `PairFeatures.compute_global_features`.
    """
    cell_features = (cell_features - weights["cells_mean"]) / weights["cells_scale"]
    global_features = (global_features - weights["pair_mean"]) / weights["pair_scale"]
    exponentials = np.exp(compute_logits(weights, cell_features, global_features).clip(-30, 30))
    return MatchProbabilities(
        *np.append(exponentials[:3] / exponentials[:3].sum(), exponentials[3] / (1 + exponentials[3])).tolist()
    )


def predict_match(features: PairFeatures) -> MatchProbabilities:
    """Return the class probabilities of a pair's `features` under the packaged weights."""
    if features.corner_matches < MIN_CORNER_MATCHES:
        return MatchProbabilities(0, 0, 1, 0)
    return compute_probabilities(load_weights(), features.compute_cell_features(), features.compute_global_features())
