"""The proposal network, and its optimizer.

A window is 3 x 3 blocks of 3 x 3 cells. The first layer applies the same weights to each block, and the second
combines the nine results, so over a whole image both are convolutions. The outputs are the objectness logit, then the
box's x and y offset and its log width and height.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...features.inference.graph_builder import GraphBuilder
from ...pca.fit import fit_basis
from ...utils.arrays import Floats
from .channels import CHANNEL_COUNT

BLOCK_SIDE = 3
WINDOW_SIDE = BLOCK_SIDE * BLOCK_SIDE  # cells
OUTPUT_COUNT = 5
_WHITENING_RANK = 160
_FIRST_LAYER_UNITS = 32
_SECOND_LAYER_UNITS = 32
PARAMETER_SHAPES = (
    (WINDOW_SIDE * CHANNEL_COUNT, _FIRST_LAYER_UNITS),
    (_FIRST_LAYER_UNITS,),
    (WINDOW_SIDE * _FIRST_LAYER_UNITS, _SECOND_LAYER_UNITS),
    (_SECOND_LAYER_UNITS,),
    (_SECOND_LAYER_UNITS, OUTPUT_COUNT),
    (OUTPUT_COUNT,),
)
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.2
_BOX_LOSS_WEIGHT = 4.0
_DROPOUT_RATE = 0.2


@dataclass(frozen=True, eq=False)
class ProposalNetwork:
    """The weights and biases of the three layers, in the order and shapes of `PARAMETER_SHAPES`."""

    first_weights: Floats
    first_bias: Floats
    second_weights: Floats
    second_bias: Floats
    output_weights: Floats
    output_bias: Floats

    def add_to_graph(self, graph: GraphBuilder, channels: str) -> str:
        """Add the layers to an ONNX `graph`, reading the (n, CHANNEL_COUNT, rows, columns) tensor `channels`.

        Returns:
            The name of the (n, OUTPUT_COUNT, rows - 8, columns - 8) output, with one position per window.
        """

        def reshape_to_kernel(weights: Floats, side: int) -> Floats:
            return weights.reshape(side, side, -1, weights.shape[1]).transpose(3, 2, 0, 1)

        activations = graph.add_node(
            "Relu", graph.add_node("Conv", channels, reshape_to_kernel(self.first_weights, BLOCK_SIDE), self.first_bias)
        )
        activations = graph.add_node(
            "Relu",
            graph.add_node(
                "Conv",
                activations,
                reshape_to_kernel(self.second_weights, BLOCK_SIDE),
                self.second_bias,
                dilations=[BLOCK_SIDE] * 2,
            ),
        )
        return graph.add_node("Conv", activations, reshape_to_kernel(self.output_weights, 1), self.output_bias)


class NetworkTrainer:
    """AdamW on whitened blocks. The whitening is folded into the first layer on export.

    Args:
        sample_windows: (n, 9, 9, CHANNEL_COUNT) windows to fit the whitening to.
        rng: The source of the initial weights and of dropout.
    """

    def __init__(self, sample_windows: Floats, rng: np.random.Generator) -> None:
        blocks = _split_into_blocks(sample_windows)
        basis = fit_basis(blocks, rank=_WHITENING_RANK)
        self._mean = basis.mean
        self._whitening = basis.axes.T * (basis.variances + basis.variances[0] * 1e-4 + 1e-9) ** -0.35
        self._whitening /= ((blocks - basis.mean) @ self._whitening).std() + 1e-6
        shapes = ((basis.rank, _FIRST_LAYER_UNITS), *PARAMETER_SHAPES[1:])
        self._parameters = [
            (rng.standard_normal(shape) * (len(shape) - 1) / shape[0] ** 0.5).astype(np.float32) for shape in shapes
        ]
        self._first_moments, self._second_moments = (
            [np.zeros_like(parameter) for parameter in self._parameters] for _ in range(2)
        )
        self._step_count, self._rng = 0, rng

    def export_network(self, input_scale: float = 1.0) -> ProposalNetwork:
        """Return a copy of the network, for inputs that are the training inputs divided by `input_scale`."""
        first_weights = (self._whitening @ self._parameters[0]).astype(np.float32)
        return ProposalNetwork(
            first_weights * input_scale,
            self._parameters[1] - self._mean @ first_weights,
            *(parameter.copy() for parameter in self._parameters[2:]),
        )

    def run_step(self, windows: Floats, box_targets: Floats, learning_rate_factor: float) -> None:
        """Take one optimizer step.

        Args:
            windows: (n, 9, 9, CHANNEL_COUNT) windows: m positives, then the negatives.
            box_targets: (m, 4) regression targets of the positives.
            learning_rate_factor: The schedule's multiplier of the learning rate.
        """
        self._step_count += 1
        learning_rate = _LEARNING_RATE * learning_rate_factor * min(self._step_count / 20, 1)
        for parameter, gradient, first_moment, second_moment in zip(
            self._parameters,
            self._compute_gradients(windows, box_targets),
            self._first_moments,
            self._second_moments,
            strict=True,
        ):
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += max(0.01, 1 / self._step_count) * (gradient * gradient - second_moment)
            parameter -= learning_rate * (
                first_moment / (np.sqrt(second_moment) + 1e-7) + _WEIGHT_DECAY * (parameter.ndim - 1) * parameter
            )

    def _compute_gradients(self, windows: Floats, box_targets: Floats) -> tuple[NDArray[Any], ...]:
        """Return each parameter's gradient of the log loss on all windows plus the Huber loss on the boxes."""
        network, blocks = self.export_network(), _split_into_blocks(windows)
        dropout_mask = (self._rng.random((len(blocks), 1), np.float32) > _DROPOUT_RATE) / np.float32(1 - _DROPOUT_RATE)
        first_activations = (np.maximum(blocks @ network.first_weights + network.first_bias, 0) * dropout_mask).reshape(
            len(windows), -1
        )
        second_activations = np.maximum(first_activations @ network.second_weights + network.second_bias, 0)
        outputs = second_activations @ network.output_weights + network.output_bias
        output_gradient = np.zeros_like(outputs)
        output_gradient[:, 0] = (1 + np.tanh(outputs[:, 0] / 2)) / 2 - (np.arange(len(windows)) < len(box_targets))
        output_gradient[: len(box_targets), 1:] = _BOX_LOSS_WEIGHT * (
            outputs[: len(box_targets), 1:] - box_targets
        ).clip(-0.2, 0.2)
        second_gradient = output_gradient @ network.output_weights.T * (second_activations > 0)
        first_gradient = (second_gradient @ network.second_weights.T * (first_activations > 0)).reshape(
            len(blocks), -1
        ) * dropout_mask
        first_bias_gradient = first_gradient.sum(axis=0)
        whitened_gradient = self._whitening.T @ (blocks.T @ first_gradient - np.outer(self._mean, first_bias_gradient))
        return (
            whitened_gradient,
            first_bias_gradient,
            first_activations.T @ second_gradient,
            second_gradient.sum(axis=0),
            second_activations.T @ output_gradient,
            output_gradient.sum(axis=0),
        )


def _split_into_blocks(windows: Floats) -> Floats:
    """Reshape n windows to (9 n, 9 * CHANNEL_COUNT) float32 blocks."""
    split = windows.reshape(len(windows), BLOCK_SIDE, BLOCK_SIDE, BLOCK_SIDE, BLOCK_SIDE * CHANNEL_COUNT).transpose(
        0, 1, 3, 2, 4
    )
    return np.ascontiguousarray(split).reshape(-1, WINDOW_SIDE * CHANNEL_COUNT).astype(np.float32)
