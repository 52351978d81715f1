import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from synthetic_images import encode_image, load_sample, make_scene

from eigenlens import EigenlensError, compress
from eigenlens.search.compression import Compressed


def reconstruct_by_svd(pixels, rank):
    left, values, right = np.linalg.svd(np.moveaxis(np.atleast_3d(pixels), 2, 0) * 1.0, full_matrices=False)
    product = left[..., :rank] * values[:, None, :rank] @ right[:, :rank]
    return np.moveaxis(product, 0, 2).reshape(pixels.shape).clip(0, 255).round().astype(np.uint8)


@pytest.mark.parametrize("rank", [5, 20, 80])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_psnr_is_within_0_2_db_of_svd(mode, rank):
    pixels = np.asarray(load_sample("chelsea").convert(mode))
    result = compress(pixels, rank=rank)
    assert result.psnr == pytest.approx(peak_signal_noise_ratio(pixels, result.restore()))
    assert result.psnr > peak_signal_noise_ratio(pixels, reconstruct_by_svd(pixels, rank)) - 0.2
    assert result.nbytes < rank * sum(pixels.shape[:2]) * len(mode)  # under one byte per coefficient


def test_psnr_is_near_svd_for_large_image_with_dominant_components():
    ramp = np.outer(np.linspace(0, 1, 1100), np.linspace(-1, 1, 1100)) * 110 + 128
    pixels = (ramp + np.asarray(make_scene(0, (1100, 1100)).convert("L")) / 8 - 16).astype(np.uint8)
    assert compress(pixels, 40).psnr > peak_signal_noise_ratio(pixels, reconstruct_by_svd(pixels, 40)) - 0.2


def test_variance_selects_smallest_sufficient_rank():
    result = compress(make_scene(1), variance=0.95)
    assert compress(make_scene(1), result.rank - 1).variance_kept < 0.95 <= result.variance_kept


@given(
    st.integers(1, 20),
    st.integers(1, 20),
    st.sampled_from([(), (1,), (3,), (4,)]),
    st.sampled_from([("u1", 255), ("u2", 65535), ("u1", 0), ("?", 1), ("i2", 3000)]),
)
def test_full_rank_is_lossless(height, width, channels, dtype_and_max):
    pixels = (
        np.random.default_rng(height)
        .integers(0, dtype_and_max[1] + 1, (height, width, *channels))
        .astype(dtype_and_max[0])
    )
    result = compress(pixels, min(height, width))
    np.testing.assert_array_equal(result.restore(), pixels, strict=True)
    assert result.psnr == math.inf


def test_float_input_keeps_dtype_and_range():
    pixels = np.asarray(make_scene(2), np.float32) / 255
    restored = compress(pixels, 30).restore()
    assert restored.dtype == np.float32 and 0 <= restored.min() < restored.max() <= 1
    assert np.abs(restored - compress(make_scene(2), 30).restore() / 255).mean() < 0.01


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16"])
def test_cli_round_trip_applies_orientation_and_keeps_channels_and_depth(cli, tmp_path, mode):
    image = make_scene(3, (40, 30))
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 251)
    else:
        image.putalpha(make_scene(4, (40, 30)).convert("L"))
        image = image.convert(mode)
    exif = Image.Exif()
    exif[274] = 6
    source, compressed_path, restored_path = tmp_path / "a.png", tmp_path / "a.npz", tmp_path / "b.png"
    image.save(source, exif=exif)
    [report] = cli("pca", "compress", source, "--rank", 30, "-o", compressed_path, "--json").objects
    assert (report["bytes"], report["psnr"], report["rank"]) == (compressed_path.stat().st_size, None, 30)
    cli("pca", "restore", compressed_path, "-o", restored_path)
    np.testing.assert_array_equal(Image.open(restored_path), np.rot90(image, -1), strict=True)


def test_sheet_contains_each_rank(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_scene(0).save("a.png")
    reports = cli("pca", "compress", "a.png", "--sheet", "sheet.png", "--json").objects
    assert [report["rank"] for report in reports] == [5, 20, 80, 240]
    np.testing.assert_array_equal(np.asarray(Image.open("sheet.png"))[8:248, -328:-8], make_scene(0))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "sheet.png"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "from 1 to 240"),
        ({"rank": 241}, "from 1 to 240"),
        ({"rank": 0.5}, "must be an integer"),
        ({"variance": 95}, "at most 1"),
        ({"rank": 3, "variance": 0.5}, "not both"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    with pytest.raises(EigenlensError, match=message):
        compress(make_scene(0), **options)


def test_load_rejects_damaged_and_unrelated_files(tmp_path):
    path = tmp_path / "a.npz"
    compress(make_scene(0), 5).save(path)
    content, members = path.read_bytes(), dict(np.load(path))
    for data in (content[:-40], content[:900] + bytes(50) + content[950:], encode_image(make_scene(0)), b""):
        path.write_bytes(data)
        with pytest.raises(EigenlensError, match="damaged"):
            Compressed.load(path)
    for codes, message in (
        (np.zeros(10**7, np.uint8), "too large"),
        (members["codes"][..., 1:], "fit together"),
    ):
        np.savez_compressed(path, **{**members, "codes": codes})
        with pytest.raises(EigenlensError, match=message):
            Compressed.load(path)
