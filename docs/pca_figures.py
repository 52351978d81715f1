"""Draw the figures of pca.md from scikit-image's public-domain samples: `python docs/pca_figures.py`."""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

import eigenlens
from eigenlens.media.contact_sheet import render_contact_sheet
from eigenlens.media.samples import compute_psnr
from eigenlens.search.compression import draw_rank_sheet
from eigenlens.tools.eigenimages import fit_eigenimages

OUTPUT_DIRECTORY = Path(__file__).parent / "images"


def plot_points(points, axes=()):
    """Return a scatter plot of (n, 2) `points` with `axes` as lines from the origin, supersampled four times."""
    side, scale = 800, 52
    image = Image.new("RGB", (side, side), "#f5f5f2")
    draw = ImageDraw.Draw(image)

    def to_pixels(x, y):
        return side / 2 + x * scale, side / 2 - y * scale

    draw.line([to_pixels(-9, 0), to_pixels(9, 0)], "#aaa", 4)
    draw.line([to_pixels(0, -9), to_pixels(0, 9)], "#aaa", 4)
    for point in points:
        draw.circle(to_pixels(*point), 8, "#3b6ea5")
    for axis in axes:
        draw.line([to_pixels(0, 0), to_pixels(*axis)], "#c8401e", 12)
    return image.reduce(4)


def draw_method_figure():
    """Return the four steps of PCA on two-dimensional points."""
    points = np.random.default_rng(0).multivariate_normal([3, 3], [[2.6, 1.7], [1.7, 1.6]], 70)
    pca = eigenlens.PCA().fit(points)
    axes = pca.components_ * 2 * np.sqrt(pca.explained_variance_)[:, None]
    tiles = [
        (plot_points(points), "The rows"),
        (plot_points(points - pca.mean_), "1. Centred"),
        (plot_points(points - pca.mean_, axes), "2, 3. The covariance's axes"),
        (plot_points(pca.transform(points) * [1, 0]), "4. Projected on the first"),
    ]
    return render_contact_sheet(tiles, columns=4)


def draw_ranks_figure():
    """Return one photo compressed to four ranks."""
    photo = Image.fromarray(skimage.data.astronaut()).resize((1024, 1024), Image.Resampling.LANCZOS)
    return draw_rank_sheet([eigenlens.compress(photo, rank) for rank in (5, 20, 80, 1024)])


def draw_denoising_figure():
    """Return one photo clean, noisy and denoised."""
    clean = skimage.data.chelsea()[40:, 90:380]
    noisy = (clean + np.random.default_rng(0).normal(0, 25, clean.shape)).clip(0, 255).astype(np.uint8)
    versions = {"With noise": noisy, "Denoised": eigenlens.denoise(noisy)}
    tiles = [
        (Image.fromarray(pixels), f"{name}: {compute_psnr(clean, pixels):.1f} dB") for name, pixels in versions.items()
    ]
    return render_contact_sheet([(Image.fromarray(clean), "Original"), *tiles], columns=3)


def draw_eigenimages_figure():
    """Return the eigenimages of windows cut from one photo."""
    windows = np.lib.stride_tricks.sliding_window_view(skimage.data.camera(), (48, 48))[::12, ::12]
    return fit_eigenimages(list(windows.reshape(-1, 48, 48)), count=9).draw_sheet()


if __name__ == "__main__":
    draw_method_figure().quantize(64).save(OUTPUT_DIRECTORY / "pca-method.png", optimize=True)
    draw_ranks_figure().save(OUTPUT_DIRECTORY / "pca-ranks.jpg", quality=72, optimize=True)
    draw_denoising_figure().save(OUTPUT_DIRECTORY / "pca-denoise.jpg", quality=80, optimize=True)
    draw_eigenimages_figure().convert("L").save(OUTPUT_DIRECTORY / "pca-eigenimages.png", optimize=True)
