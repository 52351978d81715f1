"""Decision thresholds and class probabilities, calibrated on held-out training examples.

As in biometrics, a genuine score is that of a correct match, and an impostor score that of an incorrect one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import NormalDist

import numpy as np

from ..utils.arrays import Floats, Indices

DEFAULT_FALSE_ACCEPT_RATE = 0.02
_LOGIT_SCALE_GRID = np.geomspace(3, 100, 25)
_PRIOR_LOGIT_SCALE = 15.0
DEFAULT_GENUINE_SCORE = 0.65  # assumed when no class has a second example
DEFAULT_DISCOUNTED_GENUINE_SCORE = 0.3  # after the background discount of visual features
_STRICT_FALSE_ACCEPT_RATE = 0.005  # at or below this rate the ceiling does not apply
_MAX_FALSE_REJECT_RATE = 0.04
_MIN_SAMPLES_FOR_CEILING = 20  # correct held-out examples needed to estimate the false reject rate
_MAX_EFFECTIVE_CLASSES = 16  # beyond this, the one or two most similar classes dominate the impostor scores
_UNRELATED_SCORE_FLOOR = 0.19  # unrelated photographs rarely score higher


@dataclass(frozen=True, eq=False)
class ThresholdCalibrator:
    """Maps a false accept rate to a score threshold.

    Attributes:
        impostor_scores: (n,) scores of incorrect matches, in ascending order.
        median_genuine_score: The median score of a correct match.
        subject_count: The number of independent subjects that `impostor_scores` come from.
        floor: The minimum threshold at the default rate, which rejects unrelated images.
        ceiling: The maximum threshold at the default rate, which bounds the false reject rate; None for no bound.
    """

    impostor_scores: Floats
    median_genuine_score: float
    subject_count: int
    floor: float = 0.0
    ceiling: float | None = None

    def compute_threshold(self, false_accept_rate: float) -> float:
        """Return the score that about `false_accept_rate` of impostors exceed, limited by `floor` and `ceiling`."""
        threshold = self._estimate_quantile(false_accept_rate)
        if self.ceiling is not None:
            excess = max(self._estimate_quantile(DEFAULT_FALSE_ACCEPT_RATE) - self.ceiling, 0)
            threshold -= excess * float(
                np.interp(
                    math.log(false_accept_rate or 1e-9),
                    np.log([_STRICT_FALSE_ACCEPT_RATE, DEFAULT_FALSE_ACCEPT_RATE]),
                    [0, 1],
                )
            )
        return max(threshold, self.floor * min((1 - false_accept_rate) / (1 - DEFAULT_FALSE_ACCEPT_RATE), 1))

    def _estimate_quantile(self, false_accept_rate: float) -> float:
        """Blend the empirical quantile with a Gaussian prior, whose weight falls with the number of subjects.

        A new sample exceeds the r-th largest of n samples with probability r / (n + 1).
        """
        empirical = float(
            self.impostor_scores[
                -min(max(int(false_accept_rate * (len(self.impostor_scores) + 1)), 1), len(self.impostor_scores))
            ]
        )
        z_score = NormalDist().inv_cdf(1 - min(max(false_accept_rate, 1e-4), 1 - 1e-4))
        # The prior has mean `prior_mean`, and reaches `prior_tail` at two standard deviations.
        median = float(self.impostor_scores[len(self.impostor_scores) // 2])
        prior_tail = max(0.25 + 0.55 * self.median_genuine_score, (median + self.median_genuine_score) / 2)
        prior_mean = min(max(median, prior_tail / 2), prior_tail)
        prior = prior_mean + (prior_tail - prior_mean) * z_score / 2
        return empirical + (prior - empirical) * min(1.4 / self.subject_count, 1)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The calibrated thresholds and softmax scale of a recognizer.

    Attributes:
        open_set: Threshold on class scores, below which an image belongs to no known class.
        verification: Threshold on the similarity of two images.
        logit_scale: The softmax's inverse temperature.
    """

    open_set: ThresholdCalibrator
    verification: ThresholdCalibrator
    logit_scale: float

    def compute_confidences(self, scores: Floats, false_accept_rate: float) -> Floats:
        """Convert class scores to probabilities, with the open-set threshold as the background score.

        Args:
            scores: (n, classes) class scores.
            false_accept_rate: Selects the open-set threshold.

        Returns:
            (n, classes) probabilities. One minus a row's sum is the probability of an unknown class.
        """
        return compute_softmax(scores, self.open_set.compute_threshold(false_accept_rate), self.logit_scale)

    def compute_thresholds(self, scores: Floats, false_accept_rate: float) -> Floats:
        """Compute the score that each image's top class must exceed to have a probability above 0.5.

        Args:
            scores: (n, classes) class scores.
            false_accept_rate: Selects the open-set threshold.

        Returns:
            (n,) thresholds: the log-sum-exp of the open-set threshold and the other classes' scores.
        """
        competing_scores = np.sort(scores, axis=1).astype(np.float64)
        competing_scores[:, -1] = self.open_set.compute_threshold(false_accept_rate)
        return np.asarray(
            np.logaddexp.reduce(competing_scores * self.logit_scale, axis=1) / self.logit_scale, np.float32
        )


def fit_threshold_calibrator(
    impostor_scores: Floats,
    genuine_scores: Floats,
    subject_count: int,
    default_genuine_score: float = DEFAULT_GENUINE_SCORE,
) -> ThresholdCalibrator:
    """Build a calibrator without a floor or a ceiling.

    Args:
        impostor_scores: (n,) scores of incorrect matches, with n >= 1.
        genuine_scores: (m,) scores of correct matches; may be empty.
        subject_count: The number of independent subjects that `impostor_scores` come from.
        default_genuine_score: Replaces the median of empty `genuine_scores`.

    Returns:
        The calibrator.
    """
    return ThresholdCalibrator(
        np.sort(impostor_scores),
        float(np.median(genuine_scores)) if len(genuine_scores) else default_genuine_score,
        subject_count,
    )


def fit_open_set_calibrator(
    scores: Floats, class_ids: Indices, impostor_scores: Floats, default_genuine_score: float, *, has_negatives: bool
) -> ThresholdCalibrator:
    """Calibrate the threshold that rejects unknown classes.

    Args:
        scores: (m, classes) held-out scores of training examples.
        class_ids: (m,) true class of each example.
        impostor_scores: (n,) top scores of negatives, or else of examples with their whole class held out.
        default_genuine_score: The median genuine score to assume if m is 0.
        has_negatives: Whether `impostor_scores` come from real negatives.

    Returns:
        The calibrator. Without real negatives it has a floor and, given enough examples, a ceiling, because
        held-out classes overestimate the false accept rate when the classes are similar.
    """
    genuine_scores = scores[np.arange(len(class_ids)), class_ids]
    calibrator = fit_threshold_calibrator(
        impostor_scores,
        genuine_scores,
        len(impostor_scores) if has_negatives else min(scores.shape[1], _MAX_EFFECTIVE_CLASSES),
        default_genuine_score,
    )
    correct_scores = genuine_scores[scores.argmax(axis=1) == class_ids]
    has_ceiling = not has_negatives and scores.shape[1] > 1 and len(correct_scores) >= _MIN_SAMPLES_FOR_CEILING
    ceiling = float(np.quantile(correct_scores, _MAX_FALSE_REJECT_RATE)) if has_ceiling else None
    return ThresholdCalibrator(
        calibrator.impostor_scores,
        calibrator.median_genuine_score,
        calibrator.subject_count,
        0.0 if has_negatives else _UNRELATED_SCORE_FLOOR,
        ceiling,
    )


def fit_softmax(scores: Floats, class_ids: Indices, background_scores: Sequence[float]) -> tuple[float, float]:
    """Grid-search the softmax parameters that minimize log loss, with a prior for small or separable samples.

    Args:
        scores: (n, classes) held-out class scores.
        class_ids: (n,) true classes; -1 is background.
        background_scores: Candidate values of the background score.

    Returns:
        The background score and the logit scale.
    """

    def compute_loss(parameters: tuple[float, float]) -> float:
        probabilities = compute_softmax(scores, *parameters)
        likelihoods = np.where(
            class_ids < 0, 1 - probabilities.sum(axis=1), probabilities[np.arange(len(class_ids)), class_ids]
        )
        prior = (
            4 * np.log(parameters[1] / _PRIOR_LOGIT_SCALE) ** 2 + 20 * (parameters[0] - np.mean(background_scores)) ** 2
        )
        return float(prior - np.log(likelihoods.clip(min=0) + 1e-6).sum())

    parameter_grid: list[tuple[float, float]] = list(product(background_scores, _LOGIT_SCALE_GRID.tolist()))
    return min(parameter_grid, key=compute_loss)


def compute_softmax(scores: Floats, background_score: float, logit_scale: float) -> Floats:
    """Compute a softmax over the classes and one background class.

    Args:
        scores: (n, classes) class scores.
        background_score: The constant score of the background; -inf omits it.
        logit_scale: The inverse temperature.

    Returns:
        (n, classes) probabilities, without the background's column.
    """
    logits = np.hstack([scores, np.full((len(scores), 1), background_score)]) * logit_scale
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(exponentials[:, :-1] / exponentials.sum(axis=1, keepdims=True), np.float32)
