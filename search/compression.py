"""Low-rank image compression: a PCA per channel, whose samples are the rows of pixels."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import InputError
from ..media.color import array_to_image, convert_to_srgb, infer_value_range
from ..media.contact_sheet import render_contact_sheet
from ..media.image import ImageLike
from ..media.outputs import check_output_path
from ..media.samples import Samples, cast_samples, check_layout, compute_bounds, compute_psnr, load_samples
from ..pca.basis import Basis
from ..pca.fit import fit_basis, fit_to_variance_ratio
from ..utils.array_archive import open_archive, require_valid, write_archive
from ..utils.files import write_atomically
from ..utils.paths import StrPath

FORMAT_VERSION = 1  # `load` reads every version up to this one
DEFAULT_VARIANCE_RATIO = 0.99
_QUANTIZATION_ERROR_RATIO = 0.025  # relative to the truncation error; costs 0.11 dB
_LOSSLESS_ERROR = 0.003  # mean squared error at which integer pixels round to their original values
_MAX_RELATIVE_STEP = 0.5  # relative to a factor's root mean square
_TILE_SIDE = 400
_HEADER_DTYPE = np.dtype(
    [("version", "<u2"), ("shape", "<i4", 3), ("dtype", "S4"), ("bounds", "<f8", 2), ("quality", "<f8", 2)]
)


@dataclass(frozen=True, eq=False)
class Compressed:
    """An image stored as `rank` + 1 outer products per channel, one of which is the mean row.

    Attributes:
        codes: (channels, rank + 1, height + width) quantized factors: each column factor, then its row factor.
        weights: (channels, rank + 1) scale of each outer product.
        shape: Shape of the original array.
        dtype: Its dtype.
        bounds: The range to which restored values are clipped.
        variance_kept: Fraction of the variance that the components explain.
        psnr: Peak signal-to-noise ratio of `restore()` in decibels; infinity if it is lossless.
    """

    codes: NDArray[np.int64]
    weights: NDArray[np.float64]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    bounds: tuple[float, float]
    variance_kept: float
    psnr: float

    @property
    def rank(self) -> int:
        """The number of principal components per channel."""
        return int(self.weights.shape[1]) - 1

    @property
    def nbytes(self) -> int:
        """The size of the file that `save` writes."""
        return len(self._serialized)

    def __repr__(self) -> str:
        return f"<Compressed {self.shape}: rank {self.rank}, {self.psnr:.1f} dB>"

    def format_report(self) -> tuple[str, str]:
        """Return two lines of text: the rank and variance kept, then the PSNR and file size."""
        quality = f"{self.psnr:.1f} dB" if math.isfinite(self.psnr) else "exact"
        return (
            f"rank {self.rank:,}, {self.variance_kept:.2%} of the variance",
            f"{quality}, {self.nbytes:,} bytes",
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the size, rank and quality for JSON, which has no infinity: a lossless `psnr` is None."""
        return {
            "width": self.shape[1],
            "height": self.shape[0],
            "rank": self.rank,
            "variance_kept": self.variance_kept,
            "psnr": self.psnr if math.isfinite(self.psnr) else None,
            "bytes": self.nbytes,
        }

    def restore(self) -> Samples:
        """Return the decompressed pixels, in the original's shape, dtype and range."""
        height = self.shape[0]
        result = np.empty((height, self.shape[1], len(self.codes)), self.dtype)
        for channel, (codes, weights) in enumerate(zip(self.codes, self.weights, strict=True)):
            column_factors, row_factors = codes[:, :height].T * weights, codes[:, height:].astype(np.float64)
            for top in range(0, height, 256):
                strip = column_factors[top : top + 256] @ row_factors
                result[top : top + 256, :, channel] = cast_samples(strip, self.dtype, self.bounds)
        return result.reshape(self.shape)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write an `.npz` file atomically.

        Args:
            path: The destination.
            overwrite: Replace an existing file.

        Raises:
            InputError: `path` exists and `overwrite` is false.
        """
        check_output_path(path, overwrite=overwrite)
        with write_atomically(path) as file:
            file.write(self._serialized)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Return the compressed image that `save` wrote to `path`.

        Raises:
            InputError: The file is missing, unreadable, damaged or of a newer format version.
        """
        if not Path(path).is_file():
            raise InputError(f"{path} is not a file")
        with open_archive(path, InputError, f"{path} is damaged, or not from `eigenlens pca compress`") as archive:
            header = archive.read_array("header", dtype=_HEADER_DTYPE)
            archive.check_version(int(header["version"]), FORMAT_VERSION)
            height, width, channel_count = header["shape"].tolist()
            shape, dtype = (height, width, channel_count)[: 3 if channel_count else 2], np.dtype(header["dtype"].item())
            check_layout(shape, dtype)
            require_valid(np.isfinite(header["bounds"]).all())
            max_bytes = 8 * (channel_count or 1) * (min(height, width) + 1)
            weights = archive.read_array("weights", channel_count or 1, None, dtype=np.float64, max_bytes=max_bytes)
            max_bytes = 8 * weights.size * (height + width)
            codes = archive.read_array(
                "codes", None, *weights.shape, height + width, dtype=np.uint8, max_bytes=max_bytes
            )
        return cls(_unpack_codes(codes), weights, shape, dtype, tuple(header["bounds"]), *header["quality"].tolist())

    @cached_property
    def _serialized(self) -> bytes:
        shape, quality = (*self.shape, 0)[:3], (self.variance_kept, self.psnr)
        header = np.array((FORMAT_VERSION, shape, self.dtype.str, self.bounds, quality), _HEADER_DTYPE)
        buffer = io.BytesIO()
        write_archive(
            buffer, {"header": header, "weights": self.weights, "codes": _pack_codes(self.codes)}, deflate=True
        )
        return buffer.getvalue()


def compress(image: ImageLike, rank: int | None = None, *, variance: float | None = None) -> Compressed:
    """Compress an image to the leading principal components of each channel.

    Args:
        image: A path, encoded bytes, a Pillow image, or a (height, width) or (height, width, channels) array.
        rank: Components per channel, from 1 to min(height, width). Full rank is lossless for integer pixels.
        variance: Instead of `rank`, the fraction of the variance to keep, in (0, 1]. With neither, it is 0.99.

    Returns:
        The quantized factors, with their measured PSNR.

    Raises:
        InputError: `rank` or `variance` is out of range, or both are given.
        ImageError: `image` cannot be decoded.
    """
    pixels = load_samples(image)
    planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    if rank is None:
        bases = _fit_to_variance_ratio(planes, DEFAULT_VARIANCE_RATIO if variance is None else variance)
    elif variance is None:
        bases = _fit_to_rank(planes, rank)
    else:
        raise InputError("pass rank or variance, not both")
    black, white = infer_value_range(pixels)
    min_squared_error = ((white - black) * 1e-7) ** 2 if pixels.dtype.kind == "f" else _LOSSLESS_ERROR
    codes, weights = zip(
        *(_quantize_factors(*pair, min_squared_error) for pair in zip(planes, bases, strict=True)), strict=True
    )
    variance_kept = min(float(_compute_cumulative_variance_ratios(bases)[-1]), 1.0)
    result = Compressed(
        np.stack(codes), np.stack(weights), pixels.shape, pixels.dtype, compute_bounds(pixels), variance_kept, math.nan
    )
    return replace(result, psnr=compute_psnr(pixels, result.restore()))


def draw_rank_sheet(versions: Sequence[Compressed]) -> Image.Image:
    """Return a contact sheet of `versions` of one image, captioned with rank, variance kept, PSNR and size."""
    tiles = []
    for version in versions:
        image = convert_to_srgb(array_to_image(version.restore()), None)
        image.thumbnail((_TILE_SIDE, _TILE_SIDE), Image.Resampling.LANCZOS)
        tiles.append((image, "\n".join(version.format_report())))
    return render_contact_sheet(tiles, columns=4)


def _fit_to_rank(planes: Samples, rank: int) -> list[Basis]:
    height, width = planes.shape[1:]
    max_rank = min(height, width)
    if not isinstance(rank, Integral) or not 1 <= int(rank) <= max_rank:
        raise InputError(f"rank must be an integer from 1 to {max_rank} for a {width} x {height} image, not {rank}")
    # Oversample the rank: an iterative fit is least accurate in its last axes, which set the residual error.
    return [
        fit_basis(plane.astype(np.float64), rank=2 * int(rank) + 16).truncate_to_rank(int(rank)) for plane in planes
    ]


def _fit_to_variance_ratio(planes: Samples, variance_ratio: float) -> list[Basis]:
    if not 0 < variance_ratio <= 1:
        raise InputError(f"variance must be above 0 and at most 1, such as 0.99, not {variance_ratio}")
    if variance_ratio == 1:
        return _fit_to_rank(planes, min(planes.shape[1:]))
    bases = _fit_to_rank(
        planes, max(fit_to_variance_ratio(plane.astype(np.float64), variance_ratio).rank for plane in planes)
    )
    rank = int(np.count_nonzero(_compute_cumulative_variance_ratios(bases) < variance_ratio)) + 1
    return [basis.truncate_to_rank(rank) for basis in bases]


def _compute_cumulative_variance_ratios(bases: list[Basis]) -> NDArray[np.float64]:
    """Return, for each rank, the fraction of all channels' variance that it explains."""
    total_variance = sum(basis.total_variance for basis in bases)
    variance_kept = np.cumsum(np.sum([basis.variances for basis in bases], axis=0))
    return variance_kept / total_variance if total_variance else np.ones_like(variance_kept)


def _quantize_factors(
    plane: Samples, basis: Basis, min_squared_error: float
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Quantize a plane's factors with equal error per coefficient and little added error; return codes and weights."""
    height, width = plane.shape
    column_factors = np.vstack([np.ones(height), basis.project_vectors(plane).T])
    row_factors = np.vstack([basis.mean, basis.axes])
    truncation_error = (basis.total_variance - basis.variances.sum()) * (height - 1) / plane.size
    error_budget = (
        _QUANTIZATION_ERROR_RATIO * truncation_error if truncation_error > min_squared_error else min_squared_error
    ) * plane.size
    step = math.sqrt(12 * error_budget / (len(row_factors) * (height + width)))
    factor_norms = np.linalg.norm(column_factors, axis=1) * np.linalg.norm(row_factors, axis=1)
    is_significant = factor_norms > math.sqrt(error_budget) * 1e-4
    codes, weights = [], np.ones(len(row_factors))
    for vectors in (column_factors, row_factors):
        rms = np.sqrt(np.mean(vectors**2, axis=1))
        relative_steps = np.minimum(
            step * math.sqrt(vectors.shape[1]) / factor_norms[is_significant], _MAX_RELATIVE_STEP
        )
        rounded = np.zeros_like(vectors)
        rounded[is_significant] = np.round(vectors[is_significant] / (rms[is_significant] * relative_steps)[:, None])
        weights *= np.vecdot(rounded, vectors) / np.maximum(np.vecdot(rounded, rounded), 1)
        codes.append(rounded.astype(np.int64))
    return np.hstack(codes), weights


def _pack_codes(codes: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Delta- and zigzag-encode `codes` and split them into byte planes, which deflate well."""
    deltas = np.diff(codes, prepend=0)
    zigzag = (deltas << 1) ^ (deltas >> 63)
    shifts = range(0, max(int(zigzag.max()).bit_length(), 1), 8)
    return np.stack([(zigzag >> shift).astype(np.uint8) for shift in shifts])


def _unpack_codes(planes: NDArray[np.uint8]) -> NDArray[np.int64]:
    zigzag = np.zeros(planes.shape[1:], np.int64)
    for plane in planes[:8][::-1]:
        zigzag = zigzag << 8 | plane
    return np.cumsum((zigzag >> 1) ^ -(zigzag & 1), axis=-1)
