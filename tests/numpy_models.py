"""A tiny DINOv2 and SigLIP with seeded weights, written without torch.

Run as a script with a directory, it writes them there and prints transformers' embeddings of `IMAGES` and `TEXTS`,
which `features/inference/reference_embeddings.json` holds.
"""

import json
import sys
from pathlib import Path

import numpy as np
import sentencepiece
from PIL import Image
from safetensors.numpy import save_file

WIDTH, TEXT_LENGTH, VOCABULARY_SIZE = 16, 16, 40
TEXTS = ["a red car", "heron " * 40]
# RandomState's streams are frozen, so the reference embeddings hold for every numpy version.
IMAGES = [
    Image.fromarray(pixels.astype(np.uint8).repeat(8, 0).repeat(8, 1))
    for pixels in np.random.RandomState(0).randint(0, 256, (3, 4, 4, 3))
]
LAYER_CONFIG = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 4 * WIDTH}


def write_models(directory):
    """Write the models to the subdirectories `dinov2` and `siglip` of `directory`."""
    vision_config = LAYER_CONFIG | {"image_size": 32, "patch_size": 8}
    text_config = LAYER_CONFIG | {"vocab_size": VOCABULARY_SIZE, "max_position_embeddings": TEXT_LENGTH}
    write_model(directory / "dinov2", vision_config | {"image_size": 56}, list_dinov2_shapes())
    write_model(
        directory / "siglip", {"vision_config": vision_config, "text_config": text_config}, list_siglip_shapes()
    )
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS),
        model_prefix=str(directory / "siglip" / "tokenizer"),
        model_type="char",
        vocab_size=VOCABULARY_SIZE,
        hard_vocab_limit=False,
        pad_id=3,
        minloglevel=2,
    )


def write_model(directory, config, shapes):
    random_state = np.random.RandomState(0)
    tensors = {name: random_state.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    for name, tensor in tensors.items():
        tensor += tensor.ndim == 1 and name.endswith(("weight", "lambda1"))  # gains are near 1
    directory.mkdir(parents=True)
    save_file(tensors, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(config | {"model_type": directory.name}))
    preprocessing = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessing))


def list_module_shapes(prefix, norms=(), linears=(), has_mlp=False):
    weights = dict.fromkeys(norms, (WIDTH,)) | dict.fromkeys(linears, (WIDTH, WIDTH))
    weights |= {"mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)} if has_mlp else {}
    biases = {f"{prefix}{name}.bias": shape[:1] for name, shape in weights.items()}
    return {f"{prefix}{name}.weight": shape for name, shape in weights.items()} | biases


def list_dinov2_shapes():
    shapes = list_module_shapes("", ["layernorm"]) | {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 50, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 8, 8),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    linears = [f"attention.{name}" for name in ("attention.query", "attention.key", "attention.value", "output.dense")]
    for prefix in ("encoder.layer.0.", "encoder.layer.1."):
        shapes |= list_module_shapes(prefix, ["norm1", "norm2"], linears, has_mlp=True)
        shapes |= {f"{prefix}layer_scale{number}.lambda1": (WIDTH,) for number in (1, 2)}
    return shapes


def list_siglip_shapes():
    shapes = {
        "logit_scale": (1,),
        "logit_bias": (1,),
        "text_model.embeddings.token_embedding.weight": (VOCABULARY_SIZE, WIDTH),
        "text_model.embeddings.position_embedding.weight": (TEXT_LENGTH, WIDTH),
        "vision_model.embeddings.position_embedding.weight": (16, WIDTH),
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, 8, 8),
        "vision_model.embeddings.patch_embedding.bias": (WIDTH,),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
    }
    shapes |= list_module_shapes("text_model.", ["final_layer_norm"], ["head"])
    shapes |= list_module_shapes("vision_model.", ["post_layernorm"])
    shapes |= list_module_shapes("vision_model.head.", ["layernorm"], ["attention.out_proj"], has_mlp=True)
    linears = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")]
    for prefix in (f"{tower}_model.encoder.layers.{index}." for tower in ("text", "vision") for index in (0, 1)):
        shapes |= list_module_shapes(prefix, ["layer_norm1", "layer_norm2"], linears, has_mlp=True)
    return shapes


def compute_reference_embeddings(directory):
    import torch
    from transformers import AutoModel

    tokenizer = sentencepiece.SentencePieceProcessor(str(directory / "siglip" / "tokenizer.model"))
    padding = [tokenizer.eos_id(), *[tokenizer.pad_id()] * TEXT_LENGTH]
    ids = torch.tensor([[*tokenizer.encode(text)[: TEXT_LENGTH - 1], *padding][:TEXT_LENGTH] for text in TEXTS])
    pixels = torch.tensor(np.array(IMAGES)).permute(0, 3, 1, 2) / 127.5 - 1
    siglip = AutoModel.from_pretrained(directory / "siglip")(input_ids=ids, pixel_values=pixels)
    dinov2 = AutoModel.from_pretrained(directory / "dinov2")(pixels)
    outputs = {"siglip": siglip.image_embeds, "texts": siglip.text_embeds, "dinov2": dinov2.pooler_output}
    normalize = torch.nn.functional.normalize
    return {name: normalize(output).double().round(decimals=6).tolist() for name, output in outputs.items()}


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
    print(json.dumps(compute_reference_embeddings(Path(sys.argv[1]))))
