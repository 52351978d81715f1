from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eigenlens.recognition.detection.boxes import suppress_non_maxima


def get_pixels(box):
    left, top, right, bottom = map(int, box)
    return {(x, y) for x in range(left, right) for y in range(top, bottom)}


@given(st.integers(0, 10**6), st.booleans())
def test_suppression_keeps_exactly_the_boxes_without_a_conflicting_predecessor(seed, use_classes):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 12, (25, 2))
    boxes = np.hstack([corners, corners + rng.integers(0, 12, (25, 2))]).astype(np.float32)
    class_ids, pixels = rng.integers(0, 2, 25), [get_pixels(box) for box in boxes]

    def is_conflict(first, second):
        intersection = len(pixels[first] & pixels[second])
        is_nested = intersection > 0.75 * min(len(pixels[first]), len(pixels[second]))
        is_overlapping = intersection > 0.5 * len(pixels[first] | pixels[second])
        return is_overlapping or (use_classes and is_nested and class_ids[first] == class_ids[second])

    survivors = suppress_non_maxima(boxes, 0.5, class_ids=class_ids if use_classes else None, max_containment=0.75)
    kept = [index for index, _ in survivors]
    assert kept == sorted(kept)
    assert all(pixels[index] for index in kept)
    assert not any(is_conflict(*pair) for pair in combinations(kept, 2))
    for index in set(range(25)) - set(kept):
        assert not pixels[index] or any(is_conflict(other, index) for other in kept if other < index)
