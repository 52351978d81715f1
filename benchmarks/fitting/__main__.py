"""Train the verification classifier, and write it to search/verification/model.npz.

    python -m benchmarks.fitting DATA --work DIRECTORY

It needs torch, OpenCV, and the DejaVu and Liberation fonts. Empty DIRECTORY after changing the features or the pairs.
A sixth of the cases is held out from training, to set the copy threshold.
"""

import argparse
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from eigenlens.search.verification import classifier, verdict

from ..harness import ResultTable
from .dataset import collect_cases
from .recording import TrainingCase
from .train import train_classifier

AGREEMENT_INDEX = 22  # index of `agreement` in the global features
FALSE_POSITIVE_RATE = 0.0075  # among aligned non-copies, most of which are hard negatives


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fitting", description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets that docs/benchmarks.md describes")
    parser.add_argument("--work", type=Path, required=True, help="caches the recorded cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    cases = collect_cases(options.data.resolve(), options.work.resolve(), options.seed)
    weights = train_classifier([case for case in cases if not is_held_out(case)], options.seed, options.epochs)
    held_out = [case for case in cases if is_held_out(case)]
    copy_probabilities = np.array([compute_final_probabilities(weights, case).copy for case in held_out])
    threshold = np.quantile(copy_probabilities[[case.verdict != "copy" for case in held_out]], 1 - FALSE_POSITIVE_RATE)
    np.savez_compressed(classifier.WEIGHTS_PATH, threshold=threshold, **weights)
    predictions = defaultdict(list)
    for case, probability in zip(held_out, copy_probabilities, strict=True):
        predictions[case.name.split()[0], case.verdict].append(probability > threshold)
    rows = [
        [*group, len(group_predictions), f"{np.mean(group_predictions):.1%}"]
        for group, group_predictions in sorted(predictions.items())
    ]
    print(
        ResultTable(
            f"{len(cases)} cases; the threshold is {threshold:.3f}",
            ["Made by", "Truth", "Spare", "Called `copy`"],
            rows,
        )
    )


def is_held_out(case: TrainingCase) -> bool:
    """Return whether `case` is in the sixth that is held out, by a hash of its name."""
    return zlib.crc32(case.name.encode()) % 6 == 0


def compute_final_probabilities(weights: dict[str, np.ndarray], case: TrainingCase) -> classifier.MatchProbabilities:
    """Return the probabilities of `case` under `weights`, at the resolution where `classify_pair` would stop."""
    for level in case.levels:
        probabilities = classifier.compute_probabilities(weights, *level)
        if verdict.is_conclusive(probabilities, case.levels[0][1][AGREEMENT_INDEX]):
            break
    return probabilities


if __name__ == "__main__":
    main()
