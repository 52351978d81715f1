"""The real images that training may use, and drawing utilities. Every `rng` is a `random.Random`."""

import io
from functools import cache, cached_property, lru_cache
from pathlib import Path
from random import Random

import cv2
import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageFont, ImageOps

from ..harness import list_images

FONTS = [
    *("DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf", "DejaVuSerif-BoldItalic.ttf"),
    *("LiberationSans-Regular.ttf", "LiberationSansNarrow-Bold.ttf", "LiberationSerif-Regular.ttf", None, None),
]
LETTERS = "eeeeettttaaaooooiiinnnssshhrrrddllcumwfgypbvk"


class SourceImages:
    """The training split of the data sets in `data`.

    It has alternate classes of `photos`, brands of `logos` and icons; half of `objects`; the `train` directories of
    `roads`, `signs` and `lighting`; the video; the two fixed cameras of `series`; and three large photos.
    """

    def __init__(self, buffer: Path):
        self.classes = [list_images(directory) for directory in sorted((buffer / "photos").iterdir())[::2]]
        self.brands = [list_images(directory) for directory in sorted((buffer / "logos").glob("*/"))[::2]]
        self.roads = sorted(list_images(buffer / "roads" / "train"), key=lambda path: int(path.stem[4:]))
        self.objects = list_images(buffer / "objects")[:200]
        self.icons = list_images(buffer / "icons")[::2]
        self.large = [*list_images(buffer / "camera")[6:], buffer / "devices" / "ultra_hdr.jpg"]
        self.people = [list_images(directory) for directory in sorted((buffer / "lighting" / "train").iterdir())]
        self.signs = [list_images(directory) for directory in sorted((buffer / "signs" / "train").iterdir())]
        self.bottles = list_images(buffer / "series" / "fixed_bottles")
        self.room = list_images(buffer / "series" / "fixed_room")
        self._video = buffer / "devices" / "car-detection.mp4"

    @cached_property
    def frames(self) -> list[Image.Image]:
        """Every second frame of the video."""
        video = cv2.VideoCapture(str(self._video))
        frames = [video.read()[1] for _ in range(int(video.get(cv2.CAP_PROP_FRAME_COUNT)))]
        return [Image.fromarray(frame[..., ::-1]) for frame in frames[::2]]

    def sample_photo(self, rng: Random) -> Image.Image:
        """Return a random RGB photo."""
        sets = [rng.choice(self.classes), rng.choice(self.brands), self.roads, self.objects, self.large]
        (chosen,) = rng.choices(sets, [58, 20, 12, 5, 5])
        if chosen is not self.large:
            return Image.open(rng.choice(chosen)).convert("RGB")
        image = _load_downscaled(rng.choice(chosen))
        return ImageOps.contain(crop_random_window(image, rng, rng.uniform(0.2, 1)), (rng.randint(500, 900),) * 2)

    def sample_scene(self, rng: Random) -> Image.Image:
        """Return a random photo with high entropy, which excludes cutouts and drawings."""
        return next(photo for photo in iter(lambda: self.sample_photo(rng), None) if photo.entropy() > 8.2)

    def sample_cutout(self, rng: Random) -> tuple[Image.Image, Image.Image]:
        """Return a real person or object and its mask, found by background subtraction."""
        while True:
            if rng.random() < 0.15:
                image, background = (Image.open(path).convert("RGB") for path in (rng.choice(self.room), self.room[0]))
            else:
                image = Image.open(rng.choice(rng.choice(self.classes))).convert("RGB")
                background = Image.new("RGB", image.size, "white")
            differs = (
                np.asarray(ImageChops.difference(image, background).convert("L").filter(ImageFilter.BoxBlur(1))) > 28
            )
            outlines, _ = cv2.findContours(differs.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            mask = np.zeros(differs.shape, np.uint8)
            cv2.fillPoly(mask, sorted(outlines, key=cv2.contourArea)[-1:], 255)
            box = (mask := Image.fromarray(cv2.erode(mask, None))).getbbox()
            if 5 < np.mean(mask) < 130 and np.mean(mask.crop(box)) < 210 and image.crop(box).entropy() > 6:
                return image.crop(box), mask.crop(box)

    def sample_symbol(self, rng: Random, side: float) -> Image.Image:
        """Return a random icon's alpha mask, `side` pixels square."""
        mask = Image.open(rng.choice(self.icons)).convert("RGBA").getchannel("A")
        return mask.resize((max(round(side), 2),) * 2, Image.Resampling.BICUBIC)


@cache
def _load_downscaled(path: Path) -> Image.Image:
    return ImageOps.contain(Image.open(path).convert("RGB"), (1600, 1600))


def crop_random_window(image: Image.Image, rng: Random, area_fraction: float) -> Image.Image:
    """Return a random crop with `area_fraction` of the area of `image`."""
    width_fraction = min(area_fraction ** rng.uniform(0.3, 0.7), 1)
    width, height = (
        max(round(image.width * width_fraction), 1),
        max(round(image.height * area_fraction / width_fraction), 1),
    )
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def sample_log_uniform(rng: Random, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def sample_color(rng: Random) -> tuple[int, int, int]:
    """Return a random RGB color, biased toward black, white and saturated colors."""
    uniform_color = rng.randrange(256), rng.randrange(256), rng.randrange(256)
    saturated_color = tuple(rng.sample([rng.randint(200, 255), rng.randrange(256), rng.randint(0, 60)], 3))
    return rng.choice([(0, 0, 0), (255, 255, 255), uniform_color, uniform_color, saturated_color])


@lru_cache(maxsize=2048)
def _load_cached_font(name: str | None, size: int):
    return (
        ImageFont.truetype(name, size, layout_engine=ImageFont.Layout.BASIC) if name else ImageFont.load_default(size)
    )


def load_font(name: str | None, size: float):
    return _load_cached_font(name, max(round(size), 6))


def generate_phrase(rng: Random, word_count: int) -> str:
    return " ".join("".join(rng.choices(LETTERS, k=rng.randint(2, 8))) for _ in range(word_count))


def create_numpy_rng(rng: Random) -> np.random.Generator:
    """Return a numpy generator seeded from `rng`."""
    return np.random.default_rng(rng.getrandbits(32))


def sample_smooth_field(rng: Random, size: tuple[int, int], knots: int) -> np.ndarray:
    """Return a (height, width) random field of about unit variance, interpolated from `knots` x `knots` values."""
    return cv2.resize(
        create_numpy_rng(rng).standard_normal((knots, knots), np.float32), size, interpolation=cv2.INTER_CUBIC
    )


def convert_to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray((pixels + 0.5).clip(0, 255).astype(np.uint8))


def encode_image(image: Image.Image, quality: int | None) -> bytes:
    """Return `image` as JPEG bytes of `quality`, or as PNG if that is None."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG" if quality else "PNG", **({"quality": quality} if quality else {"compress_level": 1}))
    return buffer.getvalue()
