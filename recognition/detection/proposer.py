"""Class-agnostic region proposals, from the network's outputs over an image pyramid."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ...features.inference.graph_builder import GraphBuilder
from ...features.inference.onnx_runtime import open_session
from ...utils.arrays import Floats, Indices, Pixels
from .boxes import build_boxes, compute_sizes, suppress_non_maxima
from .channels import BORDER_CELLS, CELL_SIDE, add_channel_nodes
from .network import WINDOW_SIDE, ProposalNetwork

DEFAULT_MIN_SIZE = 16  # pixels along an object's longer side
_PYRAMID_STEP = 2**0.5  # scale factor between levels
ANCHOR_SIZE = DEFAULT_MIN_SIZE * _PYRAMID_STEP**0.5  # an object's typical longer side, in pixels of its level
_PADDING = (WINDOW_SIDE // 2 + BORDER_CELLS) * CELL_SIDE
_STRIP_PIXELS = 90_000  # small enough for the CPU cache
_WINDOWS_PER_PROPOSAL = 12
_NMS_IOU = 0.4
_VOTING_IOU = 0.5


class PyramidStrip(NamedTuple):
    """A horizontal strip of one pyramid level.

    Attributes:
        pixels: (height, width, 3) RGB values, padded by half a window.
        top_row: The level's cell row at which the strip starts.
        scale: (2,) x and y factors from the level's pixels to the image's.
    """

    pixels: Pixels
    top_row: int
    scale: Floats

    def compute_window_centers(self, rows: Indices, columns: Indices) -> Floats:
        """Return the (n, 2) image coordinates of the windows at these (n,) cell `rows` and `columns` of the strip."""
        return np.asarray((np.stack([columns, rows + self.top_row], axis=1) + 0.5) * CELL_SIDE * self.scale, np.float32)


class Proposals(NamedTuple):
    """(n, 4) `boxes` and their (n,) objectness `logits`, in descending order."""

    boxes: Floats
    logits: Floats


@dataclass(frozen=True, eq=False)
class RegionProposer:
    """Runs a proposal `network` over image pyramids. Its ONNX session is built on first use, and is not pickled."""

    network: ProposalNetwork

    def __reduce__(self) -> tuple[Any, ...]:
        return RegionProposer, (self.network,)

    def run_network(self, strip: PyramidStrip) -> tuple[Floats, Floats]:
        """Return the network's (OUTPUT_COUNT, rows, columns) outputs for `strip`, and its input channels."""
        outputs, channels = self._session.run(None, {"input": strip.pixels[None]})
        return outputs[0], channels[0]

    def propose_boxes(
        self,
        image: Image.Image,
        min_logit: float,
        max_count: int,
        min_size: float = DEFAULT_MIN_SIZE,
        pool: Executor | None = None,
        *,
        early_stop: tuple[int, float] = (0, -np.inf),
    ) -> Proposals:
        """Score every window, then apply non-maximum suppression with box voting.

        Args:
            image: An RGB image.
            min_logit: Windows must have a higher objectness logit.
            max_count: The maximum number of proposals.
            min_size: The longer side, in pixels, of the smallest objects to search for.
            pool: Runs the strips in parallel, if given.
            early_stop: (count, logit). Once there are `count` proposals, stop at the first below `logit`.

        Returns:
            The proposals, clipped to the image.
        """

        def scan_strip(strip: PyramidStrip) -> Floats:
            outputs = self.run_network(strip)[0]
            rows, columns = np.nonzero(outputs[0] > min_logit)
            predictions = outputs[:, rows, columns].T
            centers = strip.compute_window_centers(rows, columns) + predictions[:, 1:3] * ANCHOR_SIZE * strip.scale
            box_sizes = np.exp(predictions[:, 3:].clip(-3, 1)) * ANCHOR_SIZE * strip.scale
            return np.hstack([build_boxes(centers, box_sizes), predictions[:, :1]])

        candidates = np.concatenate(list((pool.map if pool else map)(scan_strip, iter_pyramid_strips(image, min_size))))
        candidates = candidates[
            np.argsort(-candidates[:, 4], kind="stable")[: _WINDOWS_PER_PROPOSAL * (max_count + 16)]
        ]
        candidates[:, :4] = candidates[:, :4].clip(0, image.size * 2)
        candidates = candidates[compute_sizes(candidates[:, :4]).min(axis=1) >= 2]
        min_count, early_stop_logit = early_stop
        voted_boxes = [np.empty((0, 5), np.float32)]
        for best_index, ious in islice(suppress_non_maxima(candidates[:, :4], _NMS_IOU), max_count):
            if len(voted_boxes) > min_count and candidates[best_index, 4] < early_stop_logit:
                break
            vote_weights = (ious > _VOTING_IOU) * np.exp(
                np.minimum(candidates[:, 4] - candidates[best_index, 4], 0) / 2
            )
            voted_boxes.append(
                np.append(vote_weights @ candidates[:, :4] / vote_weights.sum(), candidates[best_index, 4])[None]
            )
        merged = np.concatenate(voted_boxes)
        return Proposals(merged[:, :4], merged[:, 4])

    @cached_property
    def _session(self) -> Any:
        graph = GraphBuilder()
        channels = add_channel_nodes(graph)
        outputs = [self.network.add_to_graph(graph, channels), channels]
        return open_session(graph.serialize_model(outputs, [None, None, None, 3], np.uint8), thread_count=1)


def iter_pyramid_strips(image: Image.Image, min_size: float = DEFAULT_MIN_SIZE) -> Iterator[PyramidStrip]:
    """Yield the strips of each level of `image`, from objects of `min_size` pixels to one that fills the image."""
    scale, level = min_size / DEFAULT_MIN_SIZE, image
    while True:
        size = [max(round(side / scale / CELL_SIDE), 1) * CELL_SIDE for side in image.size]
        if max(abs(new_side - old_side) for new_side, old_side in zip(size, image.size, strict=True)) < CELL_SIDE:
            size, ratios = list(image.size), np.ones(2, np.float32)  # avoids the blur of resampling
        else:
            level = level.resize((size[0], size[1]), Image.Resampling.HAMMING)
            ratios = np.divide(image.size, size).astype(np.float32)
        padded = np.pad(
            np.asarray(level), [*((_PADDING, _PADDING + -side % CELL_SIDE) for side in size[::-1]), (0, 0)], "edge"
        )
        row_count = math.ceil(size[1] / CELL_SIDE)
        rows_per_strip = math.ceil(row_count / math.ceil(row_count / max(_STRIP_PIXELS // size[0] // CELL_SIDE, 40)))
        for top_row in range(0, row_count, rows_per_strip):
            yield PyramidStrip(
                padded[top_row * CELL_SIDE : (top_row + rows_per_strip) * CELL_SIDE + 2 * _PADDING], top_row, ratios
            )
        if max(size) <= DEFAULT_MIN_SIZE * _PYRAMID_STEP:
            return
        scale *= _PYRAMID_STEP
