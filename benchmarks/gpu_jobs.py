"""The measurements of `gpu`. Each runs in a separate process, because torch and FAISS must not share one."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import eigenlens
from eigenlens.features.choices import DEFAULT_MODELS
from eigenlens.utils.threads import count_usable_cores
from eigenlens.utils.timings import collect_stage_timings

from .harness import list_images, time_call

INPUT_SIZE = (224, 224)


def create_models() -> dict:
    """Write the default models, with random weights, to `HF_HUB_CACHE`. Return the `device` to measure."""
    import sentencepiece
    import torch
    import transformers

    torch.manual_seed(0)
    siglip_config = transformers.SiglipConfig(text_config={"vocab_size": 256_000})
    dinov2_config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    for features, config in (("words", siglip_config), ("neural", dinov2_config)):
        repository = Path(os.environ["HF_HUB_CACHE"], "models--" + DEFAULT_MODELS[features].replace("/", "--"))
        snapshot = repository / "snapshots" / ("0" * 40)
        if (repository / "refs").exists():
            continue
        transformers.AutoModel.from_config(config).save_pretrained(snapshot)
        preprocessing = {"size": {"height": 224, "width": 224}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        (snapshot / "preprocessor_config.json").write_text(json.dumps(preprocessing))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["the quick brown fox jumps over a lazy dog"]),
            model_prefix=str(snapshot / "tokenizer"),
            vocab_size=31,
            pad_id=3,
            minloglevel=2,
        )
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(snapshot.name)
    return {"device": "cuda" if torch.cuda.is_available() else "cpu"}


def load_pixels(path: Path, use_draft: bool) -> np.ndarray:
    """Return (224, 224, 3) uint8 pixels, resized as SigLIP 2's processor does. `use_draft` decodes at reduced size."""
    image = Image.open(path)
    if use_draft:
        image.draft("RGB", INPUT_SIZE)
    return np.array(image.convert("RGB").resize(INPUT_SIZE, Image.Resampling.BILINEAR))


def run_dataloader(directory: str, device: str, batch_size: int, use_draft: bool) -> dict:
    """Embed the images of `directory` in a plain loop. Return its `seconds` and its `rate` in images a second."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    dtype = torch.float16 if device == "cuda" else torch.float32
    model = transformers.SiglipVisionModel.from_pretrained(DEFAULT_MODELS["words"], dtype=dtype).to(device).eval()

    @torch.inference_mode()
    def embed_batch(pixels):
        values = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2).to(dtype) / 127.5 - 1
        return model(pixel_values=values).pooler_output

    paths = list_images(Path(directory))
    loader = torch.utils.data.DataLoader(
        paths,
        batch_size,
        num_workers=count_usable_cores(),
        pin_memory=device == "cuda",
        collate_fn=partial(_collate_images, use_draft),
    )
    for size in {batch_size, len(paths) % batch_size or batch_size}:
        embed_batch(torch.zeros(size, *INPUT_SIZE, 3, dtype=torch.uint8)).cpu()
    embeddings, seconds = time_call(lambda: torch.cat([embed_batch(pixels) for pixels in loader]).cpu())
    return {"seconds": seconds, "rate": len(embeddings) / seconds}


def _collate_images(use_draft, paths):
    from torch import from_numpy
    from torch.utils.data import default_collate

    return default_collate([from_numpy(load_pixels(path, use_draft)) for path in paths])


def run_index(directory: str, device: str, library_directory: str) -> dict:
    """Index `directory` into a new library. Return the `seconds` after start-up, the `rate` and the `stages`."""
    stage_start_times = {}

    def record_stage(progress):
        stage_start_times.setdefault(progress.stage, time.perf_counter())

    with eigenlens.open(library_directory, device=device) as library, collect_stage_timings() as stages:
        image_count = library.index(directory, features="words", progress=record_stage).added
        end_time = time.perf_counter()
        assert image_count == len(os.listdir(directory)) == library.word_coverage().done
    start_time = min(value for value in stage_start_times.values() if value > stage_start_times["Preparing the model"])
    stages["CPU time of the writer's process"] = time.process_time()
    return {"seconds": end_time - start_time, "rate": image_count / (end_time - start_time), "stages": stages}


def time_models(data_directory: str, device: str) -> dict:
    """Return table `rows`: each default model's speed from host pixels to host embeddings, and its precision."""
    from eigenlens.features.inference.torch_network import TorchNetwork
    from eigenlens.features.inference.weights import find_weights

    batch_sizes, rows = (32, 256) if device == "cuda" else (4,), []
    images = [load_pixels(path, False) for path in list_images(Path(data_directory, "photos"))[: batch_sizes[-1]]]
    for model in DEFAULT_MODELS.values():
        expected = None
        for use_float32 in (True, False):
            network = TorchNetwork(find_weights(model), device, use_float32=use_float32)
            for batch_size in batch_sizes:
                calls = [time_call(partial(network.embed_pixels, images[:batch_size])) for _ in range(6)]
                rate = batch_size / np.median([seconds for _, seconds in calls[1:]])
                expected = np.array(network.embed_pixels(images)) if expected is None else expected
                cosine = np.vecdot(calls[-1][0], expected[:batch_size]).min()
                rows.append(
                    [model, "float32" if use_float32 else "default", batch_size, f"{rate:,.0f}", f"{cosine:.5f}"]
                )
    return {"rows": rows}


def time_pca(device: str) -> dict:
    """Return table `rows`: the seconds of a fit on numpy, in a torch worker with its start-up, and on tensors."""
    import torch

    from eigenlens.pca.fit import fit_basis
    from eigenlens.pca.gpu import fit_in_worker

    fit, rows = partial(fit_basis, rank=128), []
    for shape in [(16_384, 16_384), (65_536, 16_384), (1_000_000, 768)] if device == "cuda" else [(2_000, 1_500)]:
        tensor = torch.randn(shape, device=device) / torch.arange(1, shape[1] + 1, device=device) ** 0.5
        samples = tensor.cpu().numpy()
        fit(tensor[:2000])
        methods = {
            "numpy": partial(fit, samples),
            f"numpy samples on {device}": partial(fit_in_worker, fit, samples, device),
            f"{device} tensors": partial(fit, tensor),
        }
        results = {name: time_call(method) for name, method in methods.items()}
        for name, (basis, seconds) in results.items():
            variance = float(basis.variances.sum()) / float(results["numpy"][0].variances.sum())
            rows.append([f"{shape[0]:,} x {shape[1]:,}", name, f"{seconds:.2f}", f"{variance:.3%}"])
    return {"rows": rows}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
