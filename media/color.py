"""Conversion of arrays, Pillow modes, ICC profiles and HDR transfer functions to 8-bit sRGB."""

import io
import math
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageStat

from ..errors import ImageError

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform


def array_to_image(array: NDArray[Any], *, strict: bool = False) -> Image.Image:
    """Convert an array to an 8-bit image, scaling from the range that `infer_value_range` gives.

    Args:
        array: (height, width) or (height, width, 1 to 4) numbers.
        strict: Reject floats that look like normalized pixels or embeddings, instead of stretching them.

    Returns:
        An L, LA, RGB or RGBA image.

    Raises:
        ImageError: `array` has another shape or dtype, or is rejected by `strict`.
    """
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    has_valid_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (2, 3, 4))
    if not has_valid_shape or array.size == 0 or array.dtype.kind not in "buif":
        raise ImageError(
            "an image array holds numbers in the shape (height, width) or (height, width, 3 or 4), "
            f"not {array.dtype} in the shape {array.shape}"
        )
    if strict and array.dtype.kind == "f":
        if min(array.shape[:2]) == 1 < array.size:
            raise ImageError(f"floats in the shape {array.shape} are a vector, such as an embedding, not an image")
        if _has_small_floats(array) and not _infer_unit_range(array):
            raise ImageError(
                f"floats from {np.nanmin(array):.3g} to {np.nanmax(array):.3g} look normalized, or like embeddings; "
                "pass pixel values from 0 to 1, from -1 to 1 or from 0 to 255"
            )
    return Image.fromarray(convert_to_uint8(array))


def infer_value_range(array: NDArray[Any]) -> tuple[float, float]:
    """Return the values that represent black and white in the image `array`.

    The dtype does not determine them: sensors store 10, 12 or 14 bits in 16, and floats range up to 1 or 255.
    """
    if array.dtype.kind == "b":
        return 0.0, 1.0
    if array.dtype == np.uint8:
        return 0.0, 255.0
    is_float, (low, high) = array.dtype.kind == "f", _compute_extremes(array)
    if is_float and _has_small_floats(array):
        return _infer_unit_range(array) or (low, high)
    for white in (255, 4095, 65535) if is_float else (255, 1023, 4095, 16383, 65535):
        overshoot = white / 2 if is_float else 0  # filters and noise leave floats a little out of range
        if -overshoot <= low and high <= white + overshoot:
            return 0.0, float(white)
    return low, high


def _compute_extremes(array: NDArray[Any]) -> tuple[float, float]:
    finite = np.isfinite(array) if array.dtype.kind == "f" else True
    return float(array.min(where=finite, initial=0)), float(array.max(where=finite, initial=0))


def _subsample_array(array: NDArray[Any]) -> NDArray[Any]:
    step = max(int(math.sqrt(array.size / 20_000)), 1)
    return np.asarray(np.nan_to_num(array[::step, ::step], posinf=0, neginf=0))


def _has_small_floats(array: NDArray[Any]) -> bool:
    """Return whether `array` would be near-black on a scale to 255. Integers above 1 are a dark image's levels."""
    (low, high), sample = _compute_extremes(array), _subsample_array(array)
    is_dark = low >= 0 and high > 1.5 and bool((sample == sample.round()).all())
    return max(high, -low) < 16 and not is_dark


def _infer_unit_range(array: NDArray[Any]) -> tuple[float, float] | None:
    """Return (0, 1) or (-1, 1), whichever holds nearly all of `array`, or None. Noise and filters overshoot."""
    low, quantile_10, quantile_33, high = np.quantile(_subsample_array(array), (0.005, 0.1, 0.33, 0.995))
    if quantile_33 < 0 and low < -0.02 and high < 0.3 and low > -0.3 and high < -1.5 * low:
        return None  # small and symmetric about zero, like an embedding
    if low > -1.1 and high < 1.1 and (low < -0.5 or quantile_10 < -0.25):
        return -1.0, 1.0
    return (0.0, 1.0) if low >= -0.5 and high <= 1.5 else None


def convert_to_uint8(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale the image `array` from its inferred value range to uint8 of the same shape. NaN becomes 0."""
    if array.dtype == np.uint8:
        return array
    black, white = infer_value_range(array)
    result = np.empty(array.shape, np.uint8)
    for top in range(0, len(array), 256):
        strip = (array[top : top + 256].astype(np.float32) - black) * (255 / (white - black))
        result[top : top + 256] = np.nan_to_num(strip).clip(0, 255).round()
    return result


def convert_to_resizable_mode(image: Image.Image) -> Image.Image:
    """Return `image` in a mode that Pillow resamples correctly: L, RGB or CMYK, or LA or RGBA with transparency."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        gray_image = Image.fromarray(convert_to_uint8(values))
        if isinstance(transparent_value := image.info.get("transparency"), int):
            gray_image.putalpha(Image.fromarray(values != transparent_value).convert("L"))
        return gray_image
    if image.mode in ("L", "RGB", "CMYK", "LA", "RGBA") and "transparency" not in image.info:
        return image
    if image.has_transparency_data:
        return image.convert("LA" if image.mode in ("L", "La") else "RGBA")
    return image.convert("L" if image.mode == "1" else "RGB")


def convert_to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Apply an ICC profile and remove the alpha channel.

    Args:
        image: The result of `convert_to_resizable_mode`.
        profile: The profile's bytes. Anything else, and an invalid profile, is ignored.

    Returns:
        An RGB image, composited on white, or on black if its content would be invisible on white.
    """
    alpha = image.getchannel("A") if image.mode in ("LA", "RGBA") else None
    if alpha:
        image = image.convert(image.mode[:-1])
    transform = _build_srgb_transform(profile, image.mode) if profile and isinstance(profile, bytes) else None
    if transform:
        image = transform.apply(image)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is None:
        return image
    on_white = composite_on_background(image, alpha, "white")
    darkness, mean_alpha = 255 - min(ImageStat.Stat(on_white).mean), ImageStat.Stat(alpha).mean[0]
    return (
        composite_on_background(image, alpha, "black")
        if darkness < 0.05 * mean_alpha and mean_alpha < 0.75 * 255
        else on_white
    )


def composite_on_background(image: Image.Image, alpha: Image.Image, background: str) -> Image.Image:
    """Return the RGB `image` composited through the mask `alpha` on the color named `background`."""
    return Image.composite(image, Image.new("RGB", image.size, background), alpha)


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """Return None if `profile` is sRGB already or is invalid, in which case viewers ignore it too."""
    from PIL import ImageCms

    try:
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source_profile.profile.profile_description or "").startswith("sRGB IEC"):
            return None
        flags = ImageCms.Flags.NOCACHE  # lets threads share the transform
        return ImageCms.buildTransform(source_profile, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None


_PQ_TRANSFER, _BT_2020_PRIMARIES, _P3_PRIMARIES = 16, 9, 12  # code points of ITU-T H.273
_WHITE_NITS = 203  # the reference white of ITU-R BT.2408
_KNEE = 0.75  # luminance above this fraction of white is compressed into the remaining range
_SRGB_MATRICES = {
    _BT_2020_PRIMARIES: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    _P3_PRIMARIES: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
_LUT_SIZE = 65


def select_tone_map(info: dict[Any, Any]) -> ImageFilter.Color3DLUT | None:
    """Return the lookup table from PQ (SMPTE ST 2084) to sRGB for an image's `info`, or None if it is not PQ."""
    nclx_profile = info.get("nclx_profile") or {}
    return (
        _build_tone_map(nclx_profile["color_primaries"])
        if nclx_profile.get("transfer_characteristics") == _PQ_TRANSFER
        else None
    )


@cache
def _build_tone_map(primaries: int) -> ImageFilter.Color3DLUT:
    root = np.linspace(0, 1, _LUT_SIZE) ** (32 / 2523)
    nits = 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    linear_rgb = np.stack(np.meshgrid(*[nits / _WHITE_NITS] * 3, indexing="ij")[::-1], axis=-1)
    linear_rgb = np.maximum(linear_rgb @ np.transpose(_SRGB_MATRICES.get(primaries, np.eye(3))), 0)
    linear_rgb = np.minimum(linear_rgb, _KNEE) + (1 - _KNEE) * np.tanh(np.maximum(linear_rgb - _KNEE, 0) / (1 - _KNEE))
    encoded = np.where(linear_rgb < 0.0031308, 12.92 * linear_rgb, 1.055 * linear_rgb ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_LUT_SIZE, encoded.astype(np.float32))
