import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio as psnr
from skimage.restoration import denoise_nl_means
from synthetic_images import encode_image, load_sample, make_scene

from eigenlens import EigenlensError, denoise
from eigenlens.tools.denoising import estimate_noise


def add_noise(pixels, sigma=25):
    values = pixels + np.random.default_rng(0).normal(0, sigma, np.shape(pixels))
    return values.clip(0, 255).round().astype(np.uint8)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_psnr_exceeds_non_local_means(mode):
    clean = np.asarray(load_sample("astronaut").convert(mode))[:256, 100:356]
    axis = -1 if mode == "RGB" else None
    baseline = denoise_nl_means(add_noise(clean), 7, 6, 15, sigma=25, preserve_range=True, channel_axis=axis)
    assert psnr(clean, denoise(add_noise(clean))) > psnr(clean, baseline, data_range=255) + 0.5


@pytest.mark.parametrize("sigma", [5, 15, 40])
def test_noise_estimate_ignores_noiseless_border(sigma):
    pixels = np.pad(add_noise(make_scene(0), sigma), ((100, 100), (0, 0), (0, 0)), constant_values=30)
    assert estimate_noise(pixels) == pytest.approx(sigma, rel=0.08)


def test_removes_noise_after_jpeg_compression():
    clean = np.asarray(make_scene(1))
    saved = encode_image(Image.fromarray(add_noise(clean)), quality=90)
    assert psnr(clean, denoise(saved)) > psnr(clean, denoise(saved, sigma=0)) + 4


@pytest.mark.parametrize("name", ["camera", "chelsea"])
def test_clean_image_is_nearly_unchanged(name):
    clean = np.asarray(load_sample(name))
    assert np.abs(denoise(clean).astype(int) - clean).mean() < 1


def test_clipping_bias_is_corrected_near_black():
    clean = np.zeros((120, 120))
    clean[:, 60:] = 128
    assert denoise(add_noise(clean))[:, :50].mean() < 3  # the clipped noise has a mean of 10


@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1 / 255), (np.float64, 1), (np.uint16, 257)])
def test_result_is_independent_of_dtype_and_range(dtype, scale):
    pixels = add_noise(make_scene(2, (100, 80)))
    result = denoise((pixels * float(scale)).astype(dtype))
    assert result.dtype == dtype
    assert np.abs(result / scale - denoise(pixels)).mean() < 1


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([(), (1,), (2,), (3,), (4,)]), st.booleans())
def test_preserves_shape_dtype_input_and_alpha(height, width, channels, passes_sigma):
    pixels = add_noise(np.full((height, width, *channels), 128))
    before = pixels.copy()
    result = denoise(pixels, 25 if passes_sigma else None)
    assert (result.shape, result.dtype) == (pixels.shape, pixels.dtype)
    assert (pixels == before).all() and result.std() <= pixels.std() + 3
    if channels in ((2,), (4,)):
        assert (result[..., -1] == pixels[..., -1]).all()


@pytest.mark.slow
def test_tiling_bounds_memory_without_seams(monkeypatch):
    monkeypatch.setattr("eigenlens.tools.denoising._TILE_SIDE", 128)
    monkeypatch.setattr("eigenlens.tools.denoising._MAX_THREADS", 1)
    clean = np.asarray(make_scene(3, (768, 512)).convert("L"))
    pixels = add_noise(clean)
    tracemalloc.start()
    result = denoise(pixels, 25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.size * 40  # materializing all patches would take 64 bytes per pixel
    errors = (result - clean.astype(float)) ** 2
    assert errors[:, 127::128].mean() < 1.2 * errors.mean()


def test_cli_reports_estimated_sigma(cli, tmp_path):
    clean = np.asarray(make_scene(4, (160, 120)))
    Image.fromarray(add_noise(clean)).save(tmp_path / "a.png")
    [report] = cli("pca", "denoise", tmp_path / "a.png", "-o", tmp_path / "b.png", "--json").objects
    assert report["sigma"] == pytest.approx(25, rel=0.1)
    assert psnr(clean, np.asarray(Image.open(report["output"]))) > 27


@pytest.mark.parametrize(
    ("pixels", "sigma", "message"),
    [(np.full((9, 9), np.nan), None, "NaN"), (np.zeros(9), None, "shape"), (np.zeros((9, 9)), -1, "sigma")],
)
def test_invalid_input_raises_descriptive_errors(pixels, sigma, message):
    with pytest.raises(EigenlensError, match=message):
        denoise(pixels, sigma)


def test_noise_estimate_ignores_texture_beside_smooth_areas():
    engraving = np.asarray(load_sample("camera").convert("L").crop((100, 100, 300, 300)).convert("1").convert("L"))
    speckled = np.asarray(make_scene(5).convert("L").reduce(2).resize((320, 240))).copy()
    speckled[30:] = add_noise(speckled[30:])
    assert estimate_noise(engraving) == 0
    assert estimate_noise(speckled) < 2
