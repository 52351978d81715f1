"""Write tiny random models to the directory `sys.argv[1]`, with transformers' embeddings of three images and texts."""

import json
import sys
from pathlib import Path

import sentencepiece
import torch
import transformers
from synthetic_images import make_scene

TEXTS = ["a red car", "Ein Hund im SCHNEE", "heron " * 40]
output_directory = Path(sys.argv[1])
layer_config = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
vision_config = layer_config | {"image_size": 32, "patch_size": 8}
torch.manual_seed(0)
models = {
    "vit": transformers.ViTForImageClassification(transformers.ViTConfig(**vision_config, initializer_range=0.2)),
    "other": transformers.ViTModel(
        transformers.ViTConfig(**vision_config | {"hidden_size": 48}, initializer_range=0.2)
    ),
    "clip": transformers.CLIPModel(
        transformers.CLIPConfig(text_config=dict(layer_config), vision_config=dict(vision_config), projection_dim=16)
    ),
    "projected": transformers.CLIPVisionModelWithProjection(
        transformers.CLIPVisionConfig(**vision_config, projection_dim=16)
    ),
    "text": transformers.BertModel(transformers.BertConfig(**layer_config, vocab_size=10)),
    "dinov2": transformers.Dinov2Model(transformers.Dinov2Config(**vision_config | {"image_size": 56})),
    "siglip": transformers.SiglipModel(
        transformers.SiglipConfig(
            text_config=layer_config | {"vocab_size": 60, "max_position_embeddings": 16}, vision_config=vision_config
        )
    ),
}
for name, model in models.items():
    if name in ("dinov2", "siglip"):  # so that no bias is zero and no gain is one
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.eval().save_pretrained(output_directory / name)
models["vit"].save_pretrained(output_directory / "sharded", max_shard_size="20KB")

preprocessing = {"image_mean": [0.2, 0.5, 0.7], "image_std": [0.2, 0.5, 0.3], "resample": 3}
processor = transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}, **preprocessing)
for name in ("dinov2", "siglip"):
    processor.save_pretrained(output_directory / name)
(output_directory / "projected" / "processor_config.json").write_text(
    json.dumps({"image_processor": json.loads(processor.to_json_string())})
)
sentences = iter(["the quick brown fox jumps over a lazy dog", *(text.lower() for text in TEXTS)] * 9)
tokenizer_options = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "hard_vocab_limit": False}
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=sentences,
    model_prefix=str(output_directory / "siglip" / "tokenizer"),
    vocab_size=60,
    **tokenizer_options,
)

tokenizer = sentencepiece.SentencePieceProcessor(str(output_directory / "siglip" / "tokenizer.model"))
token_ids = torch.tensor([[*tokenizer.encode(text.lower())[:15], 1, *[0] * 16][:16] for text in TEXTS])
pixels = processor([make_scene(seed, (80, 60)) for seed in range(3)], return_tensors="pt")["pixel_values"]
siglip_output = models["siglip"](input_ids=token_ids, pixel_values=pixels)
outputs = {
    "siglip": siglip_output.image_embeds,
    "texts": siglip_output.text_embeds,
    "dinov2": models["dinov2"](pixels).pooler_output,
    "projected": models["projected"](pixels).image_embeds,
}
embeddings = {name: torch.nn.functional.normalize(output).tolist() for name, output in outputs.items()}
(output_directory / "expected_embeddings.json").write_text(json.dumps(embeddings | {"input_texts": TEXTS}))
