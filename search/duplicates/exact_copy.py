"""Proof that a file holds nothing that another file lacks."""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import zip_longest
from typing import Any

from PIL import ExifTags, Image, ImageSequence

from ...errors import ImageError
from ...media.codecs.exif import read_orientation
from ...media.codecs.registry import open_image
from ...media.codecs.segments import split_segments
from ...media.containers import is_truncated
from ...media.image import read_image_bytes, translate_decoder_errors
from ...media.original import compute_digest
from ...utils.extended_attributes import read_extended_attributes
from ...utils.image_limits import MAX_PIXELS

_PNG_BIT_DEPTH_OFFSET = 24


def is_exact_copy(copy_path: str, keep_path: str) -> bool:
    """Read both files now, and check that deleting `copy_path` would lose no content and no extended attribute.

    Args:
        copy_path: The file that would be removed.
        keep_path: The file that would remain.

    Returns:
        False too if either file cannot be read. Whether both paths name one file is not checked.
    """
    try:
        copy_data, keep_data = read_image_bytes(copy_path), read_image_bytes(keep_path)
    except ImageError:
        return False
    return find_attribute_loss(copy_path, keep_path) is None and is_exact_content(copy_data, keep_data)


def is_exact_content(copy_data: bytes, keep_data: bytes) -> bool:
    """Check that two files have equal bytes, or identical pixels and no segment that only the copy has.

    Pixels are compared in every frame, at full bit depth, with alpha, palette, orientation and timing. Segments are
    compared as bytes, so unknown metadata counts. At most one frame of each file is in memory at a time.

    Args:
        copy_data: The file that would be removed.
        keep_data: The file that would remain.

    Returns:
        False too if the bytes differ and either file is damaged or cannot be split into segments.
    """
    if copy_data == keep_data:
        return True
    try:
        with translate_decoder_errors():
            copy_image, keep_image = open_image(copy_data), open_image(keep_data)
            copy_segments = split_segments(copy_data, copy_image.format)
            keep_segments = split_segments(keep_data, keep_image.format)
            if copy_segments is None or keep_segments is None or is_truncated(keep_data, keep_image):
                return False
            if copy_image.size != keep_image.size or not Counter(copy_segments) <= Counter(keep_segments):
                return False
            frame_pairs = zip_longest(_hash_frames(copy_data, copy_image), _hash_frames(keep_data, keep_image))
            return all(copy_frame == keep_frame for copy_frame, keep_frame in frame_pairs)
    except ImageError:
        return False


def _hash_frames(data: bytes, image: Image.Image) -> Iterator[tuple[object, ...]]:
    """Yield a value for each frame of `image`, opened from `data`, that is equal only for identical frames."""
    frames = [image] if image.format == "MPO" else ImageSequence.Iterator(image)  # Later MPO frames are the trailer.
    for index, frame in enumerate(frames):
        if frame.width * frame.height > MAX_PIXELS:
            raise ImageError(f"frame {index} has more than {MAX_PIXELS:,} pixels")
        frame.load()
        layout = frame.mode, frame.size, read_orientation(frame), frame.getpalette(None), frame.info.get("transparency")
        timing = frame.info.get("duration", 0), frame.info.get("loop")
        yield layout, timing, compute_digest(frame.tobytes()), _hash_full_samples(data, frame, index)


def _hash_full_samples(data: bytes, frame: Any, index: int) -> tuple[object, ...] | None:
    """Hash the samples of frame `index` with another decoder, if Pillow drops some of their bits or channels."""
    if frame.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] > 8:
        if frame.is_animated:
            raise ImageError("the frames of a 16-bit APNG cannot be decoded at full depth")
        samples = import_module("imagecodecs").png_decode(data)
    elif frame.format == "TIFF" and (
        max(frame.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8 or ExifTags.Base.ExtraSamples in frame.tag_v2
    ):
        samples = import_module("imagecodecs").tiff_decode(data, index)
    else:
        return None
    return samples.shape, samples.dtype.str, compute_digest(samples.tobytes())


def find_attribute_loss(copy_path: str, keep_path: str) -> str | None:
    """Compare the extended attributes that two files have now.

    Args:
        copy_path: The file that would be removed.
        keep_path: The file that would remain.

    Returns:
        A predicate about the copy ("has extended attributes ..."), or None if `keep_path` has all of its attributes.
        Attributes that cannot be read count as a loss.
    """
    try:
        return describe_attribute_loss(read_extended_attributes(copy_path), read_extended_attributes(keep_path))
    except OSError as error:
        return f"has extended attributes that cannot be compared ({error.strerror})"


def describe_attribute_loss(copy_attributes: Mapping[str, bytes], keep_attributes: Mapping[str, bytes]) -> str | None:
    """Name the `copy_attributes` that are absent from `keep_attributes` or differ there; return None if none is."""
    names = sorted(name for name, value in copy_attributes.items() if keep_attributes.get(name) != value)
    return f"has extended attributes that the kept file lacks ({', '.join(names[:3])})" if names else None
