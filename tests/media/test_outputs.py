from pathlib import Path

import pytest
from synthetic_images import save_scenes

from eigenlens import compress
from eigenlens.utils.files import write_atomically


@pytest.mark.parametrize(
    ("command", "source", "output"),
    [
        (["table", "a.csv", "-o"], "a.csv", "out.csv"),
        (["compress", "photos/0.jpg", "-o"], "photos/0.jpg", "out.npz"),
        (["compress", "photos/0.jpg", "--sheet"], "photos/0.jpg", "out.png"),
        (["restore", "a.npz", "-o"], "a.npz", "out.png"),
        (["denoise", "photos/0.jpg", "-o"], "photos/0.jpg", "out.png"),
        (["eigenimages", "photos", "-o"], "photos/1.jpg", "out.png"),
    ],
)
def test_overwriting_requires_force_and_never_replaces_input(cli, tmp_path, monkeypatch, command, source, output):
    monkeypatch.chdir(tmp_path)
    compress(save_scenes(Path("photos"), range(2), (40, 30))[0], 3).save("a.npz")
    Path("a.csv").write_text("x,y\n1,6\n2,8\n")
    Path(output).write_text("precious")
    original_bytes = Path(source).read_bytes()
    assert "--force" in cli("pca", *command, output, status=1).stderr
    assert "is an input" in cli("pca", *command, tmp_path / source, "--force", status=1).stderr
    assert (Path(output).read_text(), Path(source).read_bytes()) == ("precious", original_bytes)
    cli("pca", *command, output, "--force")
    assert Path(output).read_bytes() != b"precious"


@pytest.mark.slow
def test_non_image_output_never_replaces_image(cli, tmp_path):
    [image_path] = save_scenes(tmp_path / "photos", [0])
    original_bytes, link = image_path.read_bytes(), tmp_path / "out.npz"
    link.symlink_to(image_path)
    cli("index", image_path.parent)
    for output in (image_path, link):
        assert "never overwritten" in cli("export", output, "--force", status=1).stderr
    assert image_path.read_bytes() == original_bytes


def test_atomic_write_preserves_mode_and_symlinks(tmp_path):
    (tmp_path / "model").touch(0o600)
    (tmp_path / "link").symlink_to("model")
    with write_atomically(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "model").read_bytes() == b"new"
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
