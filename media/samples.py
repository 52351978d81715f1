"""An image's sample values at their stored depth, for tools that return the shape and range of their input."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image, ImageOps

from ..errors import ImageError, ImageTooLargeError, InputError
from ..utils.files import write_atomically
from ..utils.image_limits import MAX_PIXELS
from ..utils.paths import StrPath
from .codecs.registry import open_image, skip_thumbnails
from .color import array_to_image, convert_to_resizable_mode, convert_to_srgb, infer_value_range
from .image import ImageLike, decode_image, read_image_bytes

Samples = NDArray[Any]

_SAVE_OPTIONS_BY_SUFFIX: dict[str, tuple[str, dict[str, object]]] = {
    ".png": ("PNG", {"compress_level": 3}),
    ".tif": ("TIFF", {"compression": "tiff_adobe_deflate"}),
    ".tiff": ("TIFF", {"compression": "tiff_adobe_deflate"}),
    ".jpg": ("JPEG", {"quality": 95, "subsampling": 0}),
    ".jpeg": ("JPEG", {"quality": 95, "subsampling": 0}),
    ".webp": ("WEBP", {"lossless": True}),
    ".bmp": ("BMP", {}),
}


def load_samples(image: ImageLike) -> Samples:
    """Load an image without discarding its bit depth, alpha channel or gray mode.

    Args:
        image: An array, which is returned unchanged, or anything else that `decode_image` accepts.

    Returns:
        Upright samples of shape (height, width) or (height, width, 1 to 4).

    Raises:
        ImageError: `image` cannot be decoded, has another shape, or holds NaN or infinity.
    """
    try:
        array = np.asarray(image) if isinstance(image, np.ndarray) else _decode_samples(image)
    except ImageError as error:
        if isinstance(image, str | os.PathLike):
            raise type(error)(f"{image}: {error}") from error
        raise
    check_layout(array.shape, array.dtype)
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise ImageError("the image holds NaN or infinity")
    return array


def check_layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Raise `ImageError` unless `shape` and `dtype` are those of an image array of at most `MAX_PIXELS`."""
    has_valid_shape = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    if not has_valid_shape or min(shape) < 1 or dtype.kind not in "buif":
        raise ImageError(
            "an image array holds numbers in the shape (height, width) or (height, width, 1 to 4), "
            f"not {dtype} in the shape {shape}"
        )
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ImageTooLargeError(f"the image exceeds the limit of {MAX_PIXELS // 10**6} megapixels")


def compute_bounds(array: Samples) -> tuple[float, float]:
    """Return the black and white values of `array`, widened to include its minimum and maximum."""
    black, white = infer_value_range(array)
    return min(black, float(array.min())), max(white, float(array.max()))


def cast_samples(values: Samples, dtype: DTypeLike, bounds: tuple[float, float]) -> Samples:
    """Clip the floats `values` to `bounds` in place, and return them as `dtype`, rounded unless that is a float."""
    values.clip(*bounds, out=values)
    if np.dtype(dtype).kind != "f":
        values.round(out=values)
    return values.astype(dtype, copy=False)


def compute_psnr(original: Samples, approximation: Samples) -> float:
    """Return the PSNR in dB of `approximation` against `original`, of the same shape; infinity if they are equal."""
    black, white = infer_value_range(original)
    squared_error = 0.0
    for top in range(0, len(original), 64):
        error = np.subtract(original[top : top + 64], approximation[top : top + 64], dtype=np.float64).ravel()
        squared_error += float(error @ error)
    return float(10 * np.log10((white - black) ** 2 * original.size / squared_error)) if squared_error else float("inf")


def check_image_suffix(path: StrPath) -> None:
    """Raise `InputError` unless the suffix of `path` names a format that `save_image` writes."""
    if Path(path).suffix.lower() not in _SAVE_OPTIONS_BY_SUFFIX:
        raise InputError(
            f"cannot tell the format of {path}; end its name in one of {', '.join(_SAVE_OPTIONS_BY_SUFFIX)}"
        )


def save_image(image: Samples | Image.Image, path: StrPath) -> None:
    """Write an image atomically. PNG and TIFF keep 16-bit gray, and TIFF keeps 32-bit gray.

    Args:
        image: A Pillow image, or a (height, width[, channels]) array.
        path: The output file, whose suffix selects the format.

    Raises:
        InputError: The suffix is unsupported, or the format cannot store `image`.
    """
    check_image_suffix(path)
    format_name, options = _SAVE_OPTIONS_BY_SUFFIX[Path(path).suffix.lower()]
    if isinstance(image, np.ndarray):
        high_depth_dtypes = {"PNG": ["uint16"], "TIFF": ["uint16", "int32", "float32"]}.get(format_name, [])
        keeps_depth = image.ndim == 2 and image.dtype.name in high_depth_dtypes
        image = Image.fromarray(image) if keeps_depth else array_to_image(image)
    if image.has_transparency_data and format_name in ("JPEG", "BMP"):
        raise InputError(f"{format_name} cannot hold the image's transparency; name the output .png")
    with write_atomically(path) as file:
        try:
            image.save(file, format_name, **options)
        except ValueError as error:
            raise InputError(f"cannot write {path}: {error}") from error


def _decode_samples(image: StrPath | bytes | IO[bytes] | Image.Image) -> Samples:
    """Decode as `decode_image` does, but keep gray mode, alpha and bit depth."""
    source = image if isinstance(image, Image.Image) else read_image_bytes(image)
    srgb_image = decode_image(source).image
    if not isinstance(source, Image.Image):
        skip_thumbnails(source := open_image(source))
    is_gray, is_high_depth = source.mode in ("1", "L", "LA"), source.mode.startswith(("I", "F"))
    if not is_high_depth and not source.has_transparency_data:
        return np.asarray(srgb_image.getchannel(0) if is_gray else srgb_image)
    with suppress(Exception):  # damaged EXIF raises nearly every exception type; the pixels are still valid
        source = ImageOps.exif_transpose(source)
    if is_high_depth:
        values = np.asarray(source)
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    alpha_image = convert_to_resizable_mode(source)
    srgb_image = convert_to_srgb(alpha_image.convert(alpha_image.mode[:-1]), source.info.get("icc_profile"))
    return np.dstack(
        [np.asarray(srgb_image.getchannel(0) if is_gray else srgb_image), np.asarray(alpha_image.getchannel("A"))]
    )
