"""Seeded file pairs of two resolutions: downscaled copies, enlargements and faint watermarks."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

Size = tuple[int, int]
Resampler = Callable[[Image.Image, Size], Image.Image]
MAX_SIDE = 800


class FilePair(NamedTuple):
    """Two encoded files. `smaller` is redundant if `category` is "downscaled", and must be kept otherwise."""

    category: str
    variant: str
    parameters: str
    larger: bytes
    smaller: bytes


def _make_pillow_resampler(resampling: Image.Resampling) -> Resampler:
    return lambda image, size: image.resize(size, resampling)


def _make_opencv_resampler(interpolation: int) -> Resampler:
    return lambda image, size: Image.fromarray(cv2.resize(np.asarray(image), size, interpolation=interpolation))


def _add_grain(image: Image.Image, rng: Random) -> Image.Image:
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=(image.height, image.width))
    noise = cv2.GaussianBlur(noise, (0, 0), rng.choice([0.1, 0.1, 0.7]))
    noise *= rng.choice([1.5, 3, 5, 8, 12]) / noise.std()
    if rng.random() < 0.5:  # film grain is strongest in the midtones
        noise *= np.sin(np.asarray(image.convert("L")) / 255 * np.pi)
    pixels = np.asarray(image) + noise[..., None]
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _sharpen(image: Image.Image, rng: Random) -> Image.Image:
    return image.filter(ImageFilter.UnsharpMask(rng.choice([1, 2, 3]), rng.choice([50, 100, 150]), rng.choice([0, 3])))


def _denoise(image: Image.Image, rng: Random) -> Image.Image:
    pixels = np.asarray(image)
    if rng.random() < 0.5:
        return Image.fromarray(cv2.medianBlur(pixels, rng.choice([3, 5])))
    return Image.fromarray(cv2.bilateralFilter(pixels, 7, rng.choice([15, 30, 50]), 3))


RESAMPLERS = {
    "lanczos": _make_pillow_resampler(Image.Resampling.LANCZOS),
    "bicubic": _make_pillow_resampler(Image.Resampling.BICUBIC),
    "bilinear": _make_pillow_resampler(Image.Resampling.BILINEAR),
    "hamming": _make_pillow_resampler(Image.Resampling.HAMMING),
    "opencv lanczos": _make_opencv_resampler(cv2.INTER_LANCZOS4),
    "nearest": _make_pillow_resampler(Image.Resampling.NEAREST),
    "opencv area": _make_opencv_resampler(cv2.INTER_AREA),
    "opencv cubic": _make_opencv_resampler(cv2.INTER_CUBIC),
    "opencv linear": _make_opencv_resampler(cv2.INTER_LINEAR),
}
POSTPROCESSORS: dict[str, Callable[[Image.Image, Random], Image.Image]] = {
    "plain": lambda image, rng: image,
    "re-saved": lambda image, rng: _decode(_encode(image, ("JPEG", rng.choice([50, 70, 85])))),
    "denoised": _denoise,
    "sharpened": _sharpen,
    "grain": _add_grain,
    "denoised, sharpened, grain": lambda image, rng: _add_grain(_sharpen(_denoise(image, rng), rng), rng),
}
WATERMARKS = ("text", "logo", "tiled")
_FACTORS = (1.25, 1.5, 2, 3, 4)
_ENCODINGS = (("JPEG", 60), ("JPEG", 75), ("JPEG", 85), ("JPEG", 90), ("JPEG", 95), ("PNG", 0), ("WEBP", 80))


def _encode(image: Image.Image, encoding: tuple[str, int]) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, encoding[0], quality=encoding[1], compress_level=1)
    return buffer.getvalue()


def _decode(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).convert("RGB")


def _add_watermark(image: Image.Image, form: str, colour: str, opacity: float, rng: Random) -> Image.Image:
    mask = Image.new("L", image.size)
    draw, (width, height) = ImageDraw.Draw(mask), image.size
    x, y = rng.uniform(0.25, 0.75) * width, rng.uniform(0.2, 0.9) * height
    if form == "text":
        draw.text((x, y), "(c) Studio 2020", 255, ImageFont.load_default(width // rng.choice([12, 20])), "mm")
    elif form == "logo":
        draw.circle((x, y), width / 14, outline=255, width=width // 50)
        draw.regular_polygon((x, y, width / 28), 3, fill=255)
    else:
        for row in range(6):
            draw.text((0, row * height / 6), "sample    " * 8, 255, ImageFont.load_default(width // 18))
        mask = mask.rotate(25, Image.Resampling.BILINEAR)
    mask = mask.point(lambda level: round(level * opacity))
    return Image.composite(Image.new("RGB", image.size, colour), image, mask)


def select_test_photos(data_directory: Path) -> list[Path]:
    """Return 24 photos under `data_directory`: every second camera file, and samples from three sets' second halves."""
    photo_paths = sorted((data_directory / "camera").glob("*"))[1::2]
    for name, photo_count in (("covers", 8), ("photos", 8), ("objects", 4)):
        paths = sorted((data_directory / name).rglob("*.jpg"))
        photo_paths += Random(1).sample(paths[len(paths) // 2 :], photo_count)
    return photo_paths


def generate_pairs(photo_path: Path, seed: int) -> Iterator[FilePair]:
    """Yield 6 enlargements, 3 watermarked files and 4 downscaled copies of one photo, with random parameters.

    Args:
        photo_path: An image file. It is reduced to at most `MAX_SIDE` pixels a side.
        seed: Combined with the file's directory and name to seed the parameters.
    """
    rng = Random(f"{seed} {photo_path.parent.name} {photo_path.name}")
    with Image.open(photo_path) as opened:
        opened.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
        photo = Image.fromarray(np.asarray(opened.convert("RGB")))

    def resize_randomly(image: Image.Image, factor: float) -> tuple[Image.Image, str]:
        name = rng.choice(list(RESAMPLERS))
        size = round(image.width * factor), round(image.height * factor)
        return RESAMPLERS[name](image, size), f"{name} x{factor:.2f}"

    for variant, postprocess in POSTPROCESSORS.items():
        factor, small_encoding, large_encoding = rng.choice(_FACTORS), *rng.choices(_ENCODINGS, k=2)
        scale = min(1, MAX_SIDE / factor / max(photo.size))
        smaller = _encode(ImageOps.scale(photo, scale, Image.Resampling.LANCZOS), small_encoding)
        enlarged, resizing = resize_randomly(_decode(smaller), factor)
        larger = _encode(postprocess(enlarged, rng), large_encoding)
        yield FilePair("enlarged", variant, f"{small_encoding} {resizing} {large_encoding}", larger, smaller)

    source = _encode(photo, ("JPEG", 92))
    for variant in (*WATERMARKS, "plain", "plain", "plain", "sharpened"):
        encoding = rng.choice(_ENCODINGS)
        downscaled, resizing = resize_randomly(_decode(source), 1 / rng.choice(_FACTORS))
        if variant == "sharpened":
            downscaled = downscaled.filter(ImageFilter.UnsharpMask(0.8, 60, 0))
        smaller, parameters = _encode(downscaled, encoding), f"{resizing} {encoding}"
        if variant in WATERMARKS:
            colour, opacity = rng.choice(["white", "black"]), rng.choice([0.05, 0.07, 0.1])
            larger = _encode(_add_watermark(_decode(source), variant, colour, opacity, rng), ("JPEG", 92))
            yield FilePair("watermarked", variant, f"{parameters} {colour} {opacity}", larger, smaller)
        else:
            yield FilePair("downscaled", variant, parameters, source, smaller)
