import numpy as np
import pytest
from PIL import Image
from synthetic_images import make_scene, save_scenes

from eigenlens.tools import eigenimages as module
from eigenlens.tools.eigenimages import fit_eigenimages, render_axis


def test_first_eigenimage_covers_varying_pixels():
    images = np.full((6, 30, 20), 100, np.uint8)
    images[:, :10] = np.arange(0, 180, 30)[:, None, None]
    result = fit_eigenimages(list(images), count=1)
    assert result.shape == (30, 20)
    assert result.basis.variance_ratios[0] == pytest.approx(1)
    rendered = np.asarray(render_axis(result.basis.axes[0], result.shape))
    assert (rendered[:10] == 255).all() and np.abs(rendered[10:] - 127.5).max() < 1


def test_large_collection_is_sampled(monkeypatch):
    monkeypatch.setattr(module, "MAX_PIXEL_BYTES", 4 * 32 * 24 * 3)
    result = fit_eigenimages([make_scene(seed, (64, 48)) for seed in range(9)], size=32)
    assert (result.basis.sample_count, result.shape) == (4, (24, 32, 3))


def test_cli_skips_undecodable_files(cli, tmp_path):
    save_scenes(tmp_path / "photos" / "inner", range(5))
    (tmp_path / "photos" / "broken.jpg").write_bytes(b"no picture")
    (tmp_path / "photos" / "notes.txt").write_text("no picture")
    [report] = cli("pca", "eigenimages", tmp_path / "photos", "-o", tmp_path / "sheet.png", "--json").objects
    assert (report["images"], len(report["variance_shares"])) == (5, 4)
    assert [entry["path"] for entry in report["skipped"]] == [str(tmp_path / "photos" / "broken.jpg")]
    mean = np.mean([make_scene(seed).resize((128, 96)) for seed in range(5)], axis=0)
    assert np.abs(np.asarray(Image.open(tmp_path / "sheet.png"))[8:104, 8:136] - mean).mean() < 2
