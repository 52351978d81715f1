"""Images for tests: generated scenes, and the public-domain samples that scikit-image ships."""

import io

import numpy as np
import skimage.data
from PIL import ExifTags, Image, ImageDraw, ImageFilter

SAMPLE_NAMES = ["astronaut", "camera", "chelsea", "coffee", "rocket", "hubble_deep_field"]


def load_sample(name):
    """Return the scikit-image sample `name` as an RGB PIL image."""
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def make_scene(seed, size=(320, 240)):
    """Return an RGB image of `size` (width, height): random polygons under uneven illumination, distinct per `seed`."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, tuple(rng.integers(40, 216, 3).tolist()))
    draw = ImageDraw.Draw(image)
    palette = rng.integers(20, 236, (5, 3))
    for radius in np.geomspace(max(size) / 4, max(size) / 60, 120):
        corners = rng.uniform(0, size) + rng.normal(0, radius * 0.7, (4, 2))
        color = (rng.choice(palette) * rng.uniform(0.4, 1.2)).clip(0, 255).astype(int)
        draw.polygon(corners.ravel().tolist(), tuple(color.tolist()))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7)), np.float32)
    for grid_size, sigma in ((8, 18), (50, 7)):
        illumination = Image.fromarray(rng.normal(0, sigma, (grid_size, grid_size)).astype(np.float32))
        pixels = pixels + np.asarray(illumination.resize(size, Image.Resampling.BICUBIC))[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def encode_image(image, image_format="JPEG", **options):
    """Return the bytes of `image` saved in `image_format`. `options` go to `PIL.Image.save`."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def save_scenes(directory, seeds, size=(320, 240)):
    """Write `<seed>.jpg` to `directory` for each of `seeds`, and return the paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{seed}.jpg" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        make_scene(seed, size).save(path, quality=90)
    return paths


def decode_to_rgb(data):
    """Return the encoded image `data` as an RGB PIL image."""
    return Image.open(io.BytesIO(data)).convert("RGB")


def build_exif(time="2020:05:01 12:00:00", latitude=None, **tags):
    """Return EXIF bytes with the capture `time`, a `latitude` in degrees north, and IFD0 `tags` by name."""
    exif_data = Image.Exif()
    exif_data.update({ExifTags.Base[name]: value for name, value in tags.items()})
    if time:
        exif_data.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    if latitude:
        exif_data.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (latitude, 0.0, 0.0), 3: "E", 4: (2.0, 15.0, 0.0)})
    return exif_data.tobytes()


def build_xmp(*keywords, date=""):
    """Return an XMP packet with `keywords` in dc:subject and `date` in xmp:CreateDate."""
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        f'xmp:CreateDate="{date}"><dc:subject><rdf:Bag>{"".join(f"<rdf:li>{tag}</rdf:li>" for tag in keywords)}'
        "</rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def save_dated_scenes(directory, seeds, size=(320, 240)):
    """Like `save_scenes`, with a capture date `seed` months after January 2020 and the keyword "even" or "odd"."""
    for seed, path in zip(seeds, paths := save_scenes(directory, seeds, size), strict=True):
        exif_bytes = build_exif(f"{2020 + seed // 12}:{seed % 12 + 1:02}:15 12:00:00", 48.5, Make="Acme", Model="One")
        make_scene(seed, size).save(path, quality=90, exif=exif_bytes, xmp=build_xmp("odd" if seed % 2 else "even"))
    return paths


def add_sensor_noise(image, seed, sigma=2):
    """Return `image` plus Gaussian noise of standard deviation `sigma`, to simulate another exposure."""
    noise = np.random.default_rng(seed).normal(0, sigma, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


SIGN_LABELS = ("ring", "cross", "lamp")


def draw_sign(label, side):
    """Return an RGBA sign that is `side` pixels high. "lamp" has an aspect ratio of 1:2, and the others are square."""
    image = Image.new("RGBA", (60 if label == "lamp" else 120, 120))
    draw = ImageDraw.Draw(image)
    if label == "ring":
        draw.ellipse((0, 0, 119, 119), "white", "red", 20)
    elif label == "cross":
        draw.rectangle((0, 0, 119, 119), "blue")
        for bar in ((48, 14, 72, 106), (14, 48, 106, 72)):
            draw.rectangle(bar, "yellow")
    else:
        draw.rectangle((0, 0, 59, 119), "black")
        for center_y, color in ((22, "red"), (60, "orange"), (98, "lime")):
            draw.circle((30, center_y), 15, color)
    return image.resize((round(side * image.width / 120), side), Image.Resampling.LANCZOS)


def make_street_scene(seed, size=(192, 128), sides=(20, 56)):
    """Return a scene with a sign in each half, their (left, top, right, bottom) boxes, and their labels."""
    rng, image, boxes, labels = np.random.default_rng(seed), make_scene(1000 + seed, size), [], []
    for half in range(2):
        labels.append(SIGN_LABELS[(seed + half) % 3])
        sign_image = draw_sign(labels[-1], int(rng.integers(*sides)))
        left = half * size[0] // 2 + int(rng.integers(0, size[0] // 2 - sign_image.width))
        top = int(rng.integers(0, size[1] - sign_image.height))
        image.paste(sign_image, (left, top), sign_image)
        boxes.append((left, top, left + sign_image.width, top + sign_image.height))
    return image, boxes, labels
