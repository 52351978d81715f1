from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenlens import PCA, ModelError
from eigenlens.pca import gpu
from eigenlens.pca.fit import fit_basis

pytestmark = pytest.mark.usefixtures("neural_extra")

TENSOR_SCRIPT = """
import numpy as np, torch, eigenlens
from numpy.testing import assert_allclose

rng = np.random.default_rng(0)
for sample_count, width in ((300, 20), (30, 500), (1300, 1200)):  # one for each solver
    samples = rng.normal(size=(sample_count, 15)) / np.arange(1, 16) @ rng.normal(size=(15, width)) * 10 + 128
    for dtype in ("float32", "float64", "uint8"):
        array = samples.astype(dtype)
        tensor = torch.from_numpy(array)
        for n_components, method in ((5, "fit"), (0.9, "fit"), (5, "partial_fit")):
            expected = getattr(eigenlens.PCA(n_components, whiten=True), method)(array)
            actual = getattr(eigenlens.PCA(n_components, whiten=True), method)(tensor)
            scores = actual.transform(tensor)
            assert isinstance(actual.components_, torch.Tensor) and isinstance(scores, torch.Tensor)
            assert_allclose(actual.explained_variance_, expected.explained_variance_, rtol=1e-3)
            assert_allclose(scores, expected.transform(array), atol=0.01)
            assert_allclose(actual.inverse_transform(scores), expected.inverse_transform(scores.numpy()), atol=0.1)
print("agreed")
"""


def test_pca_on_tensors_agrees_with_numpy(run_script):
    assert run_script(TENSOR_SCRIPT) == "agreed\n"


@pytest.fixture
def samples():
    return (np.random.default_rng(0).normal(size=(500, 40)) / np.arange(1, 41) + 3).astype(np.float32)


def test_fit_in_worker_returns_numpy_arrays(samples, monkeypatch):
    monkeypatch.setattr(gpu, "_BLOCK_ELEMENTS", 6000)
    actual, expected = gpu.fit_in_worker(partial(fit_basis, rank=4), samples, "cpu"), fit_basis(samples, rank=4)
    assert isinstance(actual.axes, np.ndarray)
    assert_allclose(actual.project_vectors(samples), expected.project_vectors(samples), atol=1e-4)


def test_without_a_gpu_auto_falls_back_and_cuda_does_not(samples, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(gpu, "MIN_GPU_ELEMENTS", 1)
    monkeypatch.setattr(gpu.shutil, "which", lambda name: name)
    assert (PCA(2).fit(samples).components_ == PCA(2, device="cpu").fit(samples).components_).all()
    with pytest.raises(ModelError, match="no cuda device"):
        PCA(2, device="cuda").fit(samples)
