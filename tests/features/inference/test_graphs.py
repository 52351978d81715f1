"""The ONNX graphs against transformers, on tiny random models."""

import json
import shutil
from pathlib import Path

import numpy as np
import numpy_models
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic_images import make_scene

from eigenlens import ModelError
from eigenlens.features.inference import graph_builder
from eigenlens.features.inference.encoder import ImageEncoder
from eigenlens.features.inference.text import TextEncoder
from eigenlens.features.inference.weights import find_weights

SCENES = [make_scene(seed, (80, 60)) for seed in range(3)]
REFERENCE = json.loads(Path(__file__).with_name("reference_embeddings.json").read_text())


@pytest.fixture(scope="module")
def expected_embeddings(models):
    return json.loads((models / "expected_embeddings.json").read_text())


@pytest.mark.parametrize(("use_float32", "min_cosine"), [(True, 0.99999), (False, 0.995)])
def test_every_tower_agrees_with_transformers(models, expected_embeddings, use_float32, min_cosine, caplog):
    for name in ("siglip", "dinov2"):
        assert (
            np.vecdot(
                ImageEncoder(models / name, device="cpu", use_float32=use_float32).embed_images(SCENES),
                expected_embeddings[name],
            ).min()
            > min_cosine
        )
    text_encoder = TextEncoder(find_weights(str(models / "siglip")), use_float32=use_float32)
    assert (
        np.vecdot(
            [text_encoder.embed_text(text) for text in expected_embeddings["input_texts"]], expected_embeddings["texts"]
        ).min()
        > min_cosine
    )
    assert "using float32" not in caplog.text


@pytest.mark.parametrize(("use_float32", "min_cosine"), [(True, 0.99999), (False, 0.995)])
def test_every_tower_agrees_with_the_stored_reference(onnx_models, use_float32, min_cosine, caplog):
    for name in ("siglip", "dinov2"):
        embeddings = ImageEncoder(onnx_models / name, device="cpu", use_float32=use_float32).embed_images(
            numpy_models.IMAGES
        )
        assert np.vecdot(embeddings, REFERENCE[name]).min() > min_cosine
    text_encoder = TextEncoder(find_weights(str(onnx_models / "siglip")), use_float32=use_float32)
    assert (
        np.vecdot([text_encoder.embed_text(text) for text in numpy_models.TEXTS], REFERENCE["texts"]).min() > min_cosine
    )
    assert "using float32" not in caplog.text


@pytest.mark.usefixtures("neural_extra")
def test_the_stored_reference_is_what_transformers_computes(run_script, tmp_path):
    embeddings = json.loads(run_script(Path(numpy_models.__file__).read_text(), tmp_path))
    for name, expected in REFERENCE.items():
        np.testing.assert_allclose(embeddings[name], expected, atol=1e-4)


@pytest.mark.slow
def test_the_graph_is_built_once_and_torch_is_never_imported(onnx_models, run_script, monkeypatch, tmp_path):
    monkeypatch.setenv("EIGENLENS_CACHE", str(tmp_path / "cache"))
    code = (
        "import sys\nfrom eigenlens.features.inference.encoder import ImageEncoder\n"
        "ImageEncoder(sys.argv[1], device='cpu').load_model()\nprint('onnx' in sys.modules, 'torch' in sys.modules)"
    )
    assert [run_script(code, onnx_models / "dinov2").split() for _ in range(2)] == [
        ["True", "False"],
        ["False", "False"],
    ]


def test_inaccurate_int8_falls_back_to_float32(onnx_models, monkeypatch, tmp_path, caplog):
    quantize_weight = graph_builder._quantize_weight
    monkeypatch.setattr(
        graph_builder,
        "_quantize_weight",
        lambda weight: (quantize_weight(weight)[0].clip(-9, 9), quantize_weight(weight)[1]),
    )
    monkeypatch.setenv("EIGENLENS_CACHE", str(tmp_path))
    embeddings = ImageEncoder(onnx_models / "siglip", device="cpu").embed_images(numpy_models.IMAGES)
    assert np.vecdot(embeddings, REFERENCE["siglip"]).min() > 0.99999
    assert "using float32" in caplog.text


@given(st.integers(0, 999), st.integers(2, 40))
def test_sum_of_adjacent_products_fits_in_int16(seed, width):
    weight = np.random.default_rng(seed).normal(seed % 3, 1, (5, width)).astype(np.float32)
    codes, scales = graph_builder._quantize_weight(weight)
    assert np.abs(codes[: width // 2 * 2].reshape(-1, 2, 5).sum(axis=1, dtype=int)).max() * 255 < 2**15
    assert (np.abs(codes * scales - weight.T) <= 0.501 * scales).all()


def test_truncated_weights_are_reported(onnx_models, tmp_path):
    file = shutil.copytree(onnx_models / "siglip", tmp_path / "model") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-999])
    with pytest.raises(ModelError, match="truncated"):
        ImageEncoder(file.parent).load_model()
