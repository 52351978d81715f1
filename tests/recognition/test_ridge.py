import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenlens.recognition.ridge import DEFAULT_ALPHA, RidgeRegression
from eigenlens.utils.arrays import l2_normalize


def solve_ridge(samples, targets):
    samples = samples.astype(np.float64)
    return np.linalg.solve(samples.T @ samples + DEFAULT_ALPHA * np.eye(samples.shape[1]), samples.T @ targets)


def check_against_refitting(sample_count, dimension, group_count, seed):
    rng = np.random.default_rng(seed)
    samples = l2_normalize(rng.standard_normal((sample_count, dimension), np.float32) + 1)
    class_ids, group_ids = np.arange(sample_count) % 3, rng.integers(0, group_count, sample_count)
    targets = np.eye(3)[class_ids]
    ridge = RidgeRegression(samples, targets.astype(np.float32))
    np.testing.assert_allclose(ridge.weights, solve_ridge(samples, targets), atol=2e-3)
    scores = ridge.predict_held_out(group_ids)
    for group in range(group_count):
        is_held_out = group_ids == group
        np.testing.assert_allclose(
            scores[is_held_out],
            samples[is_held_out] @ solve_ridge(samples[~is_held_out], targets[~is_held_out]),
            atol=5e-3,
        )


@given(st.integers(3, 40), st.integers(2, 40), st.integers(2, 6), st.integers(0, 99))
def test_held_out_scores_equal_refitting(count, width, groups, seed):
    check_against_refitting(count, width, groups, seed)


@pytest.mark.parametrize(("count", "width"), [(601, 700), (900, 301)])
def test_blockwise_cholesky_inverse_matches_direct_solution(count, width):
    check_against_refitting(count, width, 2, 0)
