"""Construction of single-input ONNX graphs, with the layers of a transformer on (1, tokens, width) tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from ...utils.arrays import Floats

NodeInput = str | NDArray[Any]  # a node's output, or a constant
_NO_WEIGHTS: dict[str, Floats] = {}
_CONTRIB_OPERATORS = ("DynamicQuantizeMatMul", "FastGelu", "Gelu", "MultiHeadAttention")


class GraphBuilder:
    """Accumulates the nodes of an ONNX graph whose input is named "input". Tensors are referred to by name.

    Args:
        read_weight: Returns the model's float32 tensor of a given name.
        quantized: Compute the linear layers in int8.
    """

    def __init__(
        self, read_weight: Callable[[str], Floats] = _NO_WEIGHTS.__getitem__, *, quantized: bool = False
    ) -> None:
        self.read_weight, self._quantized = read_weight, quantized
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add_node(self, operator: str, *inputs: NodeInput, **attributes: Any) -> str:
        """Append a node of type `operator` with `inputs` and `attributes`, and return the name of its output."""
        domain, output = "com.microsoft" if operator in _CONTRIB_OPERATORS else "", f"n{len(self._nodes)}"
        self._nodes.append(
            helper.make_node(operator, list(map(self._register_input, inputs)), [output], domain=domain, **attributes)
        )
        return output

    def add_layer_norm(self, x: str, name: str, epsilon: float) -> str:
        """Apply the model's layer normalization `name` with `epsilon` to `x`, and return the output's name."""
        return self.add_node("LayerNormalization", x, *self.read_parameters(name), epsilon=epsilon)

    def read_parameters(self, name: str) -> tuple[Floats, Floats]:
        """Return the weight and the bias of the model's layer `name`."""
        return self.read_weight(f"{name}.weight"), self.read_weight(f"{name}.bias")

    def add_linear_layers(
        self, x: str, layers: Sequence[tuple[Floats, Floats]], *, use_float32: bool = False
    ) -> list[str]:
        """Compute `x @ weight.T + bias` for several layers that share an input.

        Args:
            x: Name of a (1, tokens, in) tensor.
            layers: The (out, in) weight and (out,) bias of each layer.
            use_float32: Do not quantize these layers. This costs little on a single token.

        Returns:
            The name of each layer's output.
        """
        if use_float32 or not self._quantized:
            return [self.add_node("Add", self.add_node("MatMul", x, weight.T), bias) for weight, bias in layers]
        # Outlier tokens are a hundred times larger than the rest, so each token gets a separate quantization scale.
        token_scales = self.add_node("ReduceMax", self.add_node("Abs", x), np.array([-1]))
        token_scales = self.add_node("Max", token_scales, np.array(1e-6, np.float32))
        scaled = self.add_node("Mul", x, self.add_node("Reciprocal", token_scales))
        products = (self.add_node("DynamicQuantizeMatMul", scaled, *_quantize_weight(weight)) for weight, _ in layers)
        return [
            self.add_node("Add", self.add_node("Mul", product, token_scales), bias)
            for product, (_, bias) in zip(products, layers, strict=True)
        ]

    def add_linear(self, x: str, weight: Floats, bias: Floats, *, use_float32: bool = False) -> str:
        """Compute `x @ weight.T + bias`, and return the output's name. `use_float32` is as for `add_linear_layers`."""
        return self.add_linear_layers(x, [(weight, bias)], use_float32=use_float32)[0]

    def select_token(self, x: str, index: int) -> str:
        """Return the name of the (1, 1, width) token at `index` of the (1, tokens, width) tensor `x`."""
        return self.add_node("Gather", x, np.array([index]), axis=1)

    def serialize_model(
        self, outputs: Sequence[str], shape: Sequence[int | None], dtype: DTypeLike = np.float32
    ) -> bytes:
        """Return the graph as a serialized ONNX model.

        Args:
            outputs: Names of the float32 tensors that the model returns.
            shape: Shape of the input; None is an axis of any length.
            dtype: Type of the input.
        """
        input_info = helper.make_tensor_value_info("input", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        output_infos = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None) for output in outputs]
        graph = helper.make_graph(self._nodes, "tower", [input_info], output_infos, self._constants)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())

    def _register_input(self, value: NodeInput) -> str:
        if isinstance(value, str):
            return value
        self._constants.append(numpy_helper.from_array(np.asarray(value, order="C"), f"c{len(self._constants)}"))
        return str(self._constants[-1].name)


def _quantize_weight(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Quantize an (out, in) matrix to (in, out) int8 codes and an (out,) scale per column.

    Without VNNI, x86 adds pairs of adjacent products in 16 bits. That cannot overflow while each pair of weights sums
    to at most 128, a constraint that costs less than half a bit.
    """
    pair_sums = np.abs(weight[:, : weight.shape[1] // 2 * 2].reshape(len(weight), -1, 2).sum(axis=2))
    scales = np.maximum(np.maximum(np.abs(weight).max(axis=1), pair_sums.max(axis=1)) / 127, 1e-12).astype(np.float32)
    return np.rint(weight / scales[:, None]).astype(np.int8).T, scales
