"""Bounding boxes: (left, top, right, bottom) in pixels of the upright image."""

import math
from collections.abc import Sequence

from ..errors import ImageError, InputError

Box = Sequence[float]


def parse_box(text: object) -> tuple[float, ...]:
    """Parse `text` such as "10,10,200,150" into (left, top, right, bottom).

    Raises:
        InputError: `text` is not four finite numbers with left < right and top < bottom.
    """
    try:
        left, top, right, bottom = edges = tuple(map(float, str(text).split(",")))
        if all(map(math.isfinite, edges)) and left < right and top < bottom:
            return edges
    except ValueError:
        pass
    raise InputError(f"box must be left,top,right,bottom in pixels, such as 10,10,200,150, not {text!r:.60}")


def clip_box(box: Box, width: int, height: int) -> tuple[float, float, float, float]:
    """Return the intersection of `box` with an image of `width` x `height` pixels.

    Raises:
        ImageError: `box` is not four finite numbers, or the intersection is less than a pixel wide or high.
    """
    if len(box) != 4 or not all(math.isfinite(edge) for edge in box):
        raise ImageError(f"box must be four numbers (left, top, right, bottom), not {box!r:.60}")
    left, top, right, bottom = map(float, box)
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if right - left < 1 or bottom - top < 1:
        edges = ",".join(f"{edge:g}" for edge in box)
        raise ImageError(f"the box {edges} (left, top, right, bottom) holds none of the {width} x {height} image")
    return left, top, right, bottom
