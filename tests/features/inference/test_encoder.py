import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import numpy_models
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image
from synthetic_images import load_sample, make_scene

from eigenlens import EigenlensError, ModelError
from eigenlens.features.choices import DEFAULT_MODELS
from eigenlens.features.inference.encoder import ImageEncoder
from eigenlens.utils import devices

pytestmark = pytest.mark.usefixtures("neural_extra")

DEFAULT_MODEL = DEFAULT_MODELS["neural"]
SCENES = [make_scene(seed, (80, 60)) for seed in range(21)]
TRANSFORMERS_SCRIPT = """
import json, sys, torch, transformers
from PIL import Image
processor_class = getattr(transformers, sys.argv[3])
processor = processor_class.from_pretrained(sys.argv[1])
model = transformers.AutoModel.from_pretrained(sys.argv[1])
embedding = model(**processor(Image.open(sys.argv[2]), return_tensors="pt")).pooler_output.flatten()
print(json.dumps((embedding / embedding.norm()).tolist()))
"""


@pytest.fixture(scope="module")
def encoder(models):
    with ImageEncoder(models / "vit", device="cpu") as encoder:
        yield encoder


@pytest.mark.parametrize(
    ("model", "processor"),
    [(DEFAULT_MODEL, "BitImageProcessorPil"), ("microsoft/resnet-50", "ConvNextImageProcessorPil")],
)
@pytest.mark.usefixtures("pretrained_models")
@pytest.mark.usefixtures("pretrained_models")
def test_real_models_agree_with_plain_transformers(run_script, tmp_path, model, processor):
    cat = load_sample("chelsea")
    cat.save(tmp_path / "cat.png")
    with ImageEncoder(model, device="cpu") as encoder:
        embeddings = encoder.embed_images([cat, cat.rotate(20).convert("L"), load_sample("coffee")])
    assert embeddings[0] @ json.loads(run_script(TRANSFORMERS_SCRIPT, model, tmp_path / "cat.png", processor)) > 0.98
    assert embeddings[0] @ embeddings[1] > embeddings[0] @ embeddings[2] + 0.2
    assert len(encoder.revision) == 40


@pytest.mark.usefixtures("pretrained_models")
@pytest.mark.usefixtures("pretrained_models")
def test_cached_model_loads_offline_and_missing_model_error_has_download_command(run_script, monkeypatch):
    import_line = "from eigenlens.features.inference.weights import find_weights as find\n"
    revision = run_script(f"{import_line}print(find('{DEFAULT_MODEL}').revision)")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    script = f"{import_line}import sys\ntry: print(find(*sys.argv[1:]).revision)\nexcept Exception as e: print(repr(e))"
    assert run_script(script, DEFAULT_MODEL) == run_script(script, DEFAULT_MODEL, revision.strip()) == revision
    error_output = run_script(script, DEFAULT_MODEL, "0" * 40)
    assert error_output.startswith("ModelError") and f"hf download {DEFAULT_MODEL} --revision 000" in error_output


@given(st.lists(st.integers(0, 20), max_size=14))
def test_embedding_is_independent_of_batch(encoder, indices):
    embeddings = encoder.embed_images(SCENES[index] for index in indices)
    assert (embeddings.shape, embeddings.dtype) == ((len(indices), 32), np.float32)
    assert_allclose(embeddings, encoder.embed_images(SCENES)[indices], atol=0.01)


def test_extreme_image_sizes_are_embedded(encoder):
    embeddings = encoder.embed_images(Image.new("RGB", size, "red") for size in ((1, 1), (5000, 1), (2, 3000)))
    assert_allclose(embeddings @ embeddings.T, 1, atol=1e-3)


def test_results_are_not_mixed_between_threads_or_after_an_interrupt(encoder):
    def yield_then_interrupt():
        yield from SCENES[:9]
        raise KeyboardInterrupt

    expected = encoder.embed_images(SCENES)
    with pytest.raises(KeyboardInterrupt):
        encoder.embed_images(yield_then_interrupt())
    with ThreadPoolExecutor(4) as threads:
        for start, embeddings in enumerate(threads.map(lambda start: encoder.embed_images(SCENES[start:]), range(8))):
            assert_allclose(embeddings, expected[start:], atol=0.01)


def test_crashed_worker_restarts_with_identical_weights(encoder):
    def kill_worker_then_yield():
        for child in psutil.Process().children():
            if has_loaded_library(child, "torch"):
                child.kill()
                yield SCENES[0]

    expected = encoder.embed_images(SCENES[:1])
    assert_allclose(encoder.embed_images(kill_worker_then_yield())[:1], expected, atol=1e-6)


def has_loaded_library(process, library):
    return any(library in Path(mapping.path).name for mapping in process.memory_maps())


def test_sharded_and_two_tower_models_load(encoder, models):
    with ImageEncoder(models / "sharded", use_float32=True) as sharded, ImageEncoder(models / "clip") as clip:
        assert np.vecdot(sharded.embed_images(SCENES), encoder.embed_images(SCENES)).min() > 0.99
        assert clip.embed_images(SCENES).shape == (21, 16)


def test_torch_runs_in_a_process_without_faiss_that_exits_with_its_parent(models):
    code = (
        "import sys, time, faiss\nfrom eigenlens.features.inference.encoder import ImageEncoder\n"
        "encoder = ImageEncoder(sys.argv[1])\nencoder.load_model()\n"
        "print('torch' in sys.modules, flush=True)\ntime.sleep(300)"
    )
    with subprocess.Popen([sys.executable, "-c", code, models / "vit"], stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline().strip() == b"False"
            [child] = [
                process for process in psutil.Process(parent.pid).children() if has_loaded_library(process, "torch")
            ]
            assert not has_loaded_library(child, "faiss")
        finally:
            parent.kill()
    _, alive = psutil.wait_procs([child], timeout=10)
    assert not alive or child.status() == psutil.STATUS_ZOMBIE


def test_custom_code_and_pickles_in_model_directory_are_never_run(models, tmp_path):
    directory = shutil.copytree(models / "vit", tmp_path / "model")
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}}
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match="cannot be used"):
        ImageEncoder(directory).load_model()
    assert not (tmp_path / "ran").exists()
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    with pytest.raises(ModelError, match="safetensors"):
        ImageEncoder(directory).load_model()


def test_missing_weights_are_rejected(models, tmp_path):
    config = shutil.copytree(models / "vit", tmp_path / "model") / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "num_hidden_layers": 3}))
    with pytest.raises(ModelError, match="weights lack"):
        ImageEncoder(config.parent).load_model()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("text", {}, "does not map an image"),
        ("absent", {}, "not a directory"),
        ("vit", {"revision": "0" * 40}, "has changed"),
        ("vit", {"device": "tpu"}, "auto, cpu, cuda, mps"),
        ("vit", {"device": "cuda"}, "no cuda device"),
    ],
)
def test_load_errors_name_the_cause(models, monkeypatch, name, options, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(EigenlensError, match=message):
        ImageEncoder(models / name, **options).load_model()


def test_missing_neural_extra_error_has_install_command(monkeypatch, models):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"pip install '\.\[neural\]'"):
        ImageEncoder(models / "vit").load_model()
    assert ImageEncoder(models / "dinov2").embed_images(SCENES).shape == (21, 32)


def test_processor_file_and_projection_are_used_except_for_legacy_revisions(models):
    expected = json.loads((models / "expected_embeddings.json").read_text())["projected"]
    with ImageEncoder(models / "projected") as encoder:
        assert np.vecdot(encoder.embed_images(SCENES[:3]), expected).min() > 0.999
    with ImageEncoder(models / "projected", revision=encoder.revision.removesuffix("+2")) as legacy_encoder:
        assert legacy_encoder.embed_images(SCENES[:1]).shape == (1, 32)


def test_cached_sharded_model_loads_offline(models, run_script, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--some--model"
    snapshot = shutil.copytree(models / "sharded", repository / "snapshots" / ("a" * 40))
    shutil.copy(models / "dinov2" / "preprocessor_config.json", snapshot)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "from eigenlens.features.inference.weights import *\nprint(len(find_weights('some/model').tensor_files))"
    assert int(run_script(code)) == len(list(snapshot.glob("*.safetensors"))) > 1


def test_unsupported_gpu_is_skipped_by_auto_and_reported_for_cuda(run_script):
    code = """
import torch
from eigenlens.utils.devices import choose_device
ones, torch.cuda.is_available = torch.ones, lambda: True
def fail_on_cuda(*size, device):
    if device == "cuda":
        raise RuntimeError("CUDA error: no kernel image is available")
    return ones(*size, device=device)
torch.ones = fail_on_cuda
print(choose_device("auto"))
try: choose_device("cuda")
except Exception as error: print(error)
"""
    auto_device, cuda_error = run_script(code).splitlines()
    assert auto_device != "cuda" and "cannot run on this cuda device (CUDA error: no kernel image" in cuda_error


def test_torch_agrees_with_the_reference_and_halves_a_batch_that_exhausts_memory(run_script, onnx_models):
    code = """
import json, sys, numpy as np, torch
from eigenlens.features.inference.torch_network import TorchNetwork
from eigenlens.features.inference.weights import find_weights
network = TorchNetwork(find_weights(sys.argv[1]), "cpu", use_float32=True)
forward = network._forward
def forward_at_most_two(pixel_values):
    if len(pixel_values) > 2:
        raise torch.OutOfMemoryError
    return forward(pixel_values=pixel_values)
network._forward = forward_at_most_two
print(np.array(network.embed_pixels(list(np.array(json.loads(sys.argv[2]), np.uint8)) * 3)).tolist())
"""
    embeddings = json.loads(run_script(code, onnx_models / "siglip", str(np.array(numpy_models.IMAGES).tolist())))
    reference = json.loads(Path(__file__).with_name("reference_embeddings.json").read_text())
    assert_allclose(embeddings, reference["siglip"] * 3, atol=1e-4)
