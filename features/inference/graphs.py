"""ONNX graphs of SigLIP's two towers and of DINOv2, built from a model's weights and its `config.json`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...utils.arrays import Floats
from .graph_builder import GraphBuilder

ModelConfig = Mapping[str, Any]
# The defaults of transformers, for keys that a config omits.
_CONFIG_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}


class _LayerNames(NamedTuple):
    """The names under which an architecture stores the parts of a transformer layer, and its activation operator."""

    norms: tuple[str, str]
    attention: tuple[str, str, str]
    projection: str
    layer_scales: tuple[str, ...]
    activation: str


_SIGLIP_NAMES = _LayerNames(
    ("layer_norm1", "layer_norm2"),
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.out_proj",
    (),
    "FastGelu",
)
_DINOV2_NAMES = _LayerNames(
    ("norm1", "norm2"),
    ("attention.attention.query", "attention.attention.key", "attention.attention.value"),
    "attention.output.dense",
    ("layer_scale1.lambda1", "layer_scale2.lambda1"),
    "Gelu",
)


def build_siglip_image_tower(graph: GraphBuilder, config: ModelConfig, input_shape: tuple[int, ...]) -> str:
    """Add SigLIP's image tower to `graph`, and return the name of its (1, 1, width) output.

    Args:
        graph: An empty builder that reads the model's weights.
        config: The model's `config.json`.
        input_shape: (1, 3, height, width), which the model fixes.
    """
    settings, head = _CONFIG_DEFAULTS | config["vision_config"], "vision_model.head"
    x = _add_patch_embedding(graph, "vision_model.embeddings.patch_embedding")
    x = graph.add_node("Add", x, graph.read_weight("vision_model.embeddings.position_embedding.weight"))
    x = _add_transformer_layers(graph, x, "vision_model.encoder.layers", _SIGLIP_NAMES, settings, None)
    x = graph.add_layer_norm(x, "vision_model.post_layernorm", settings["layer_norm_eps"])
    # Attention pooling: one learned query attends to all patches.
    weights, biases = (
        np.split(graph.read_weight(f"{head}.attention.in_proj_{part}"), 3) for part in ("weight", "bias")
    )
    query = graph.read_weight(f"{head}.probe") @ weights[0].T + biases[0]
    keys, values = graph.add_linear_layers(x, list(zip(weights[1:], biases[1:], strict=True)))
    x = graph.add_node("MultiHeadAttention", query, keys, values, num_heads=settings["num_attention_heads"])
    x = graph.add_linear(x, *graph.read_parameters(f"{head}.attention.out_proj"), use_float32=True)
    y = graph.add_layer_norm(x, f"{head}.layernorm", settings["layer_norm_eps"])
    y = graph.add_node("FastGelu", graph.add_linear(y, *graph.read_parameters(f"{head}.mlp.fc1")))
    return graph.add_node("Add", x, graph.add_linear(y, *graph.read_parameters(f"{head}.mlp.fc2")))


def build_siglip_text_tower(graph: GraphBuilder, config: ModelConfig, input_shape: tuple[int, ...]) -> str:
    """Add SigLIP's text tower to `graph`, and return the name of its (1, 1, width) output.

    Args:
        graph: An empty builder that reads the model's weights.
        config: The model's `config.json`.
        input_shape: (1, tokens, width). The input is token embeddings, as their table is too large for the graph.
    """
    settings = _CONFIG_DEFAULTS | config["text_config"]
    x = graph.add_node("Add", "input", graph.read_weight("text_model.embeddings.position_embedding.weight"))
    x = _add_transformer_layers(graph, x, "text_model.encoder.layers", _SIGLIP_NAMES, settings, -1)
    x = graph.add_layer_norm(x, "text_model.final_layer_norm", settings["layer_norm_eps"])
    return graph.add_linear(x, *graph.read_parameters("text_model.head"), use_float32=True)


def build_dinov2(graph: GraphBuilder, config: ModelConfig, input_shape: tuple[int, ...]) -> str:
    """Add DINOv2 to `graph`, and return the name of its (1, 1, width) class token.

    Args:
        graph: An empty builder that reads the model's weights.
        config: The model's `config.json`.
        input_shape: (1, 3, height, width), to which the position embeddings are interpolated.
    """
    settings, name = _CONFIG_DEFAULTS | dict(config), "embeddings.patch_embeddings.projection"
    positions = graph.read_weight("embeddings.position_embeddings")
    width, side = positions.shape[2], round((positions.shape[1] - 1) ** 0.5)
    row_count, column_count = (length // graph.read_weight(f"{name}.weight").shape[2] for length in input_shape[2:])
    grid = positions[:, 1:].reshape(1, side, side, width).transpose(0, 3, 1, 2)
    resized = graph.add_node("Resize", grid, "", "", np.array([1, width, row_count, column_count]), mode="cubic")
    x = graph.add_node("Add", _add_patch_embedding(graph, name), _flatten_to_tokens(graph, resized, width))
    x = graph.add_node("Concat", graph.read_weight("embeddings.cls_token") + positions[:, :1], x, axis=1)
    return graph.add_layer_norm(
        _add_transformer_layers(graph, x, "encoder.layer", _DINOV2_NAMES, settings, 0),
        "layernorm",
        settings["layer_norm_eps"],
    )


def _add_patch_embedding(graph: GraphBuilder, name: str) -> str:
    weight, bias = graph.read_parameters(name)
    return _flatten_to_tokens(
        graph, graph.add_node("Conv", "input", weight, bias, strides=weight.shape[2:]), len(weight)
    )


def _flatten_to_tokens(graph: GraphBuilder, grid: str, width: int) -> str:
    return graph.add_node("Transpose", graph.add_node("Reshape", grid, np.array([1, width, -1])), perm=[0, 2, 1])


def _add_transformer_layers(
    graph: GraphBuilder, x: str, prefix: str, names: _LayerNames, settings: ModelConfig, pooled_index: int | None
) -> str:
    """Add the transformer layers. With `pooled_index`, the last layer's MLP and output have that token only."""
    layer_count, epsilon = settings["num_hidden_layers"], settings["layer_norm_eps"]
    for layer_index in range(layer_count):
        layer = f"{prefix}.{layer_index}"
        layer_scales = [graph.read_weight(f"{layer}.{name}") for name in names.layer_scales] or [
            np.ones(1, np.float32)
        ] * 2
        y = graph.add_layer_norm(x, f"{layer}.{names.norms[0]}", epsilon)
        projected = graph.add_linear_layers(y, [graph.read_parameters(f"{layer}.{name}") for name in names.attention])
        y = graph.add_node("MultiHeadAttention", *projected, num_heads=settings["num_attention_heads"])
        if layer_index == layer_count - 1 and pooled_index is not None:
            x, y = graph.select_token(x, pooled_index), graph.select_token(y, pooled_index)
        x = graph.add_node(
            "Add",
            x,
            graph.add_linear(y, *_read_scaled_parameters(graph, f"{layer}.{names.projection}", layer_scales[0])),
        )
        y = graph.add_layer_norm(x, f"{layer}.{names.norms[1]}", epsilon)
        y = graph.add_node(names.activation, graph.add_linear(y, *graph.read_parameters(f"{layer}.mlp.fc1")))
        x = graph.add_node(
            "Add", x, graph.add_linear(y, *_read_scaled_parameters(graph, f"{layer}.mlp.fc2", layer_scales[1]))
        )
    return x


def _read_scaled_parameters(graph: GraphBuilder, name: str, layer_scales: Floats) -> tuple[Floats, Floats]:
    weight, bias = graph.read_parameters(name)
    return weight * layer_scales[:, None], bias * layer_scales


# The keys are part of the names of cached graph files.
GRAPH_BUILDERS = {
    "dinov2": build_dinov2,
    "siglip_pictures": build_siglip_image_tower,
    "siglip_text": build_siglip_text_tower,
}
