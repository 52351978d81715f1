"""The segments of a JPEG file."""

import re
from collections.abc import Iterator
from itertools import pairwise

FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # start of frame: baseline, extended, progressive
END_MARKER, SCAN_MARKER, QUANTIZATION_MARKER = 0xD9, 0xDA, 0xDB
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")


def iter_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, content start and content end of each segment of the first image in the JPEG file `data`."""
    offset = 2
    while match := _MARKER.search(data, offset):
        marker, start = match[0][1], match.end()
        offset = start if marker == END_MARKER else start + int.from_bytes(data[start : start + 2])
        yield marker, start + 2, offset
        if marker == END_MARKER:
            return


def strip_ac_scans(data: bytes) -> bytes | None:
    """Return the progressive JPEG `data` with only its DC scans, which suffice at 1/8 scale; None if truncated.

    The first AC quantizer is set to 0, which keeps libjpeg from smoothing over the missing coefficients.
    """
    segments, parts = list(iter_segments(data)), [data[:2]]
    if not segments or segments[-1][0] != END_MARKER:
        return None
    for (marker, start, end), (_, next_start, _) in pairwise(segments):
        part, offset = bytearray(data[start - 4 : next_start - 4]), 4
        while marker == QUANTIZATION_MARKER and offset < end - start:
            value_size = 2 if part[offset] >> 4 else 1
            part[offset + 1 + value_size : offset + 1 + 2 * value_size] = bytes(value_size)
            offset += 1 + 64 * value_size
        if marker != SCAN_MARKER or data[end - 3] == 0:  # the scan's first coefficient
            parts.append(bytes(part))
    return b"".join([*parts, b"\xff\xd9"])
