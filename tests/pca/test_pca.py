import tracemalloc

import numpy as np
import pandas
import pytest
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from eigenlens import PCA, EigenlensError


def make_decaying_spectrum(sample_count, feature_count, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    rank = min(sample_count, feature_count, 200)
    vectors = rng.normal(size=(sample_count, rank)) / np.arange(1, rank + 1) @ rng.normal(size=(rank, feature_count))
    return (vectors + 5).astype(dtype)


def test_fit_matches_textbook_example():
    pca = PCA().fit(np.array([[1, 2, 3, 4, 5, 6], [6, 8, 4, 5, 3, 4]]).T)
    assert_allclose(pca.mean_, [3.5, 5])
    assert_allclose(pca.get_covariance(), [[3.5, -2.4], [-2.4, 3.2]])
    assert_allclose(pca.explained_variance_, [5.755, 0.945], atol=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(300, 20), (30, 500), (1300, 1200)], ids=["covariance", "gram", "iteration"])
@pytest.mark.parametrize("whiten", [False, True])
def test_fit_agrees_with_scikit_learn(shape, whiten):
    vectors = make_decaying_spectrum(*shape)
    actual = PCA(5, whiten=whiten).fit(vectors)
    expected = sklearn.decomposition.PCA(5, whiten=whiten, svd_solver="full").fit(vectors)
    for name in ("mean_", "explained_variance_", "explained_variance_ratio_", "singular_values_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-4)
    assert_allclose(actual.components_, expected.components_, atol=1e-3)
    scores = expected.transform(vectors)
    assert_allclose(actual.transform(vectors), scores, atol=2e-3 * scores.max())
    assert_allclose(actual.inverse_transform(scores), expected.inverse_transform(scores), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(200, 40), (1100, 1100)])
def test_variance_ratio_selects_same_rank_as_scikit_learn(shape):
    vectors = make_decaying_spectrum(*shape)
    assert PCA(0.95).fit(vectors).n_components_ == sklearn.decomposition.PCA(0.95).fit(vectors).n_components_


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99), st.booleans())
def test_full_rank_components_are_orthonormal_and_lossless(sample_count, feature_count, seed, whiten):
    vectors = np.random.default_rng(seed).integers(0, 3, (sample_count, feature_count)).astype(float)
    pca = PCA(whiten=whiten).fit(vectors)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(min(sample_count, feature_count)), atol=1e-8)
    assert (np.diff(pca.explained_variance_) <= 0).all()
    assert_allclose(pca.inverse_transform(pca.transform(vectors)), vectors, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(5000, 10), (5000, 100), (40, 300), (1300, 1200)])
def test_float32_is_accurate_far_from_origin(shape):
    vectors = (make_decaying_spectrum(*shape) + 1e6).astype(np.float32)
    before = vectors.copy()
    pca = PCA(4).fit(vectors)
    exact = np.linalg.svd(vectors - vectors.mean(0, dtype=np.float64), compute_uv=False)[:4]
    assert pca.components_.dtype == np.float32
    assert_allclose(pca.singular_values_, exact, rtol=1e-4)
    assert (vectors == before).all()


@pytest.mark.parametrize("feature_count", [30, 1500])
def test_partial_fit_matches_full_fit(feature_count):
    vectors = make_decaying_spectrum(600, feature_count) + np.linspace(0, 3, 600)[:, None]
    full_fit, incremental_fit = PCA(4).fit(vectors), PCA(4)
    batches = np.split(vectors, [1, 3, 200, 450])
    for batch in batches:
        incremental_fit.partial_fit(batch)
    assert_allclose(incremental_fit.explained_variance_ratio_, full_fit.explained_variance_ratio_, rtol=1e-3)
    assert_allclose(incremental_fit.components_, full_fit.components_, atol=2e-3)


@pytest.mark.slow
def test_wide_input_does_not_allocate_covariance_matrix():
    vectors = np.random.default_rng(0).integers(0, 256, (1200, 128 * 128), dtype=np.uint8)
    tracemalloc.start()
    PCA(16).fit(vectors)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (128 * 128) ** 2  # bytes: a quarter of that matrix in float32


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("spike", [300, 3000])
def test_iteration_finds_axis_supported_by_one_sample(spike, noise):
    vectors = make_decaying_spectrum(1500, 1100) + np.random.default_rng(1).normal(0, noise, (1500, 1100))
    vectors[:, 7] = 0
    vectors[1001, 7] = spike
    exact = np.linalg.eigvalsh(np.cov(vectors.T))[::-1][:10]
    assert_allclose(PCA(10).fit(vectors).explained_variance_, exact, rtol=0.01)


def test_works_in_scikit_learn_pipelines():
    vectors = make_decaying_spectrum(90, 12)
    labels = PCA(1).fit_transform(vectors)[:, 0] > 0
    pipeline = clone(make_pipeline(PCA(3, whiten=True), LogisticRegression()))
    assert cross_val_score(pipeline, vectors, labels, cv=3).mean() > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PCA().fit([[1, np.nan], [2, 3]]), "finite"),
        (lambda: PCA().fit([1, 2, 3]), "one row per sample"),
        (lambda: PCA().fit([["a"]]), "numeric matrix"),
        (lambda: PCA(3).fit([[1, 2], [3, 4]]), "n_components=3 exceeds"),
        (lambda: PCA(0).fit([[1, 2], [3, 4]]), "n_components"),
        (lambda: PCA().transform([[1]]), "not fitted"),
        (lambda: PCA().fit([[1, 2], [3, 5]]).transform([[1]]), "expecting 2 features"),
    ],
)
def test_invalid_input_raises_descriptive_errors(call, message):
    with pytest.raises(EigenlensError, match=message):
        call()


def test_passes_scikit_learn_estimator_checks():
    with pytest.warns(UserWarning, match="does not inherit"):
        results = check_estimator(PCA(), on_fail=None, on_skip=None)
    assert len(results) > 40 and [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_partial_fit_continues_from_fit():
    vectors = np.random.default_rng(0).normal(size=(60, 5)) * [5, 4, 3, 2, 1]
    assert_allclose(
        PCA().fit(vectors[:30]).partial_fit(vectors[30:]).components_, PCA().fit(vectors).components_, atol=1e-6
    )


def test_data_frame_columns_and_index_are_preserved():
    frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), list("rstuvwxyz"), ["a", "b", "c"])
    pipeline = clone(make_pipeline(PCA(2)).set_output(transform="pandas"))
    scores = pipeline.fit_transform(frame)
    assert (list(scores.columns), list(scores.index)) == (["pca0", "pca1"], list(frame.index))
    assert list(pipeline.get_feature_names_out()) == ["pca0", "pca1"]
    for method in (pipeline[0].transform, pipeline[0].partial_fit):
        with pytest.raises(EigenlensError, match="another order"):
            method(frame[["b", "a", "c"]])
