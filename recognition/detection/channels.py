"""The proposal network's input: rectified gradient and color channels, pooled in cells and contrast-normalized."""

from functools import cache
from typing import Any

import numpy as np

from ...features.inference.graph_builder import GraphBuilder
from ...features.inference.onnx_runtime import open_session
from ...utils.arrays import Floats, Pixels

CELL_SIDE = 3  # pixels
CHANNEL_COUNT = 24
BORDER_CELLS = 1  # on each side, consumed by contrast normalization
_ORIENTATION_COUNT = 12
_HUE_COUNT = 6


def add_channel_nodes(graph: GraphBuilder) -> str:
    """Add the channel computation to an ONNX `graph` whose `input` is (n, height, width, 3) uint8.

    Returns:
        The name of the (n, CHANNEL_COUNT, rows, columns) output, whose values are mostly from 0 to 2.
    """
    op = graph.add_node

    def mix_channels(tensor: str, weights: Floats) -> str:
        return op("Conv", tensor, weights.astype(np.float32)[:, :, None, None])

    def pool_average(tensor: str, side: int, stride: int) -> str:
        return op("AveragePool", tensor, kernel_shape=[side, side], strides=[stride, stride])

    def crop_border(tensor: str) -> str:
        return op("Slice", tensor, np.array([BORDER_CELLS] * 2), np.array([-BORDER_CELLS] * 2), np.array([2, 3]))

    rgb = op("Sqrt", op("Cast", op("Transpose", "input", perm=[0, 3, 1, 2]), to=1))
    gray = op("ReduceMean", rgb, np.array([1]))
    edges = pool_average(op("Relu", op("Conv", gray, _build_edge_filters(), pads=[1] * 4)), CELL_SIDE, CELL_SIDE)
    contrast = pool_average(mix_channels(edges, np.full((1, 16), 1 / 16)), 2 * BORDER_CELLS + 1, 1)
    edges = op("Div", crop_border(edges), op("Add", contrast, np.array(0.12, np.float32)))
    cells = pool_average(rgb, CELL_SIDE, CELL_SIDE)
    brightness = op(
        "Add",
        pool_average(mix_channels(cells, np.full((1, 3), 1 / 3)), 2 * BORDER_CELLS + 1, 1),
        np.array(2, np.float32),
    )
    colors = op("Div", op("Relu", mix_channels(crop_border(cells), _build_color_filters())), brightness)
    normalized = op("Sqrt", op("Concat", edges, colors, axis=1))
    return op("Concat", normalized, op("Mul", brightness, np.array(0.08, np.float32)), axis=1)


def compute_channels(images: Pixels) -> Floats:
    """Return the (n, rows, columns, CHANNEL_COUNT) channels of (n, height, width, 3) uint8 `images`."""
    return np.asarray(_get_session().run(None, {"input": images})[0].transpose(0, 2, 3, 1))


@cache
def _get_session() -> Any:
    graph = GraphBuilder()
    return open_session(
        graph.serialize_model([add_channel_nodes(graph)], [None, None, None, 3], np.uint8), thread_count=1
    )


def _build_edge_filters() -> Floats:
    """Return (16, 1, 3, 3) kernels: 12 oriented gradients, and light and dark vertical and horizontal lines."""
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    angles = np.arange(_ORIENTATION_COUNT) * 2 * np.pi / _ORIENTATION_COUNT
    line_filter = np.outer([1, 2, 1], [-1, 2, -1]) / 5
    kernels = np.array(
        [
            *(np.cos(angle) * sobel + np.sin(angle) * sobel.T for angle in angles),
            line_filter,
            -line_filter,
            line_filter.T,
            -line_filter.T,
        ]
    )
    return np.asarray(kernels[:, None], np.float32)


def _build_color_filters() -> Floats:
    """Return the (7, 3) projections of RGB on six hue directions and on brightness."""
    angles = 2 * np.pi * (np.arange(_HUE_COUNT)[:, None] / _HUE_COUNT - np.arange(3) / 3)
    return np.vstack([6 * np.cos(angles), [1, 1, 1]]).astype(np.float32)
