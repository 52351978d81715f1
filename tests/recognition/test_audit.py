import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from synthetic_images import load_sample, make_scene

from eigenlens.recognition.crops import convert_to_gray, stack_square_crops
from eigenlens.recognition.registration import compute_aligned_correlations


@pytest.mark.slow
def test_injected_dataset_errors_are_reported(cli, tmp_path):
    def make_occluded_image(subject, view_index):
        """Return the subject with one corner occluded by another image."""
        image = make_scene(subject, (96, 96))
        image.paste(
            make_scene(100 * subject + view_index + 50, (36, 36)), (view_index % 2 * 60, view_index // 2 % 2 * 60)
        )
        return image

    for subject, view_index in np.ndindex(4, 9):
        (directory := tmp_path / ("train" if view_index < 7 else "test") / f"s{subject}").mkdir(
            parents=True, exist_ok=True
        )
        make_occluded_image(subject, view_index).save(directory / f"{view_index}.png")
    train, test = tmp_path / "train", tmp_path / "test"
    assert cli("audit", train, test, "--json").objects == []
    make_occluded_image(0, 1).resize((150, 150)).save(test / "s0/resized.jpg")
    ImageOps.mirror(make_occluded_image(1, 2)).save(test / "s1/mirrored.png")
    ImageEnhance.Brightness(make_occluded_image(2, 3).crop((5, 2, 92, 90))).enhance(0.7).save(test / "s2/cut.png")
    make_occluded_image(3, 4).save(train / "s3/again.webp", quality=90)
    (train / "s0/5.png").rename(train / "s1/moved.png")
    load_sample("astronaut").save(train / "s2/astronaut.png")
    findings = cli("audit", train, test, "--json", "--sheet", tmp_path / "sheet.png").objects
    assert {(finding["problem"], finding["path"], finding["other"]) for finding in findings} == {
        ("leak", str(test / "s0/resized.jpg"), str(train / "s0/1.png")),
        ("leak", str(test / "s1/mirrored.png"), str(train / "s1/2.png")),
        ("leak", str(test / "s2/cut.png"), str(train / "s2/3.png")),
        ("duplicate", str(train / "s3/again.webp"), str(train / "s3/4.png")),
        ("label", str(train / "s1/moved.png"), "s0"),
        ("outlier", str(train / "s2/astronaut.png"), None),
    }
    assert Image.open(tmp_path / "sheet.png").width > 1000
    assert "Leaks" not in cli("audit", train).stdout


def test_aligned_correlation_is_high_only_for_transformed_copies():
    originals = [make_scene(seed, (64, 64)) for seed in range(6)]
    gray_images = convert_to_gray(stack_square_crops(map(np.asarray, originals)))
    rotated = convert_to_gray(
        stack_square_crops(
            np.asarray(image.rotate(3, Image.Resampling.BICUBIC, translate=(2, -1))) for image in originals
        )
    )
    assert compute_aligned_correlations(gray_images, rotated).min() > 0.98
    assert compute_aligned_correlations(gray_images, gray_images[::-1]).max() < 0.7
    assert not compute_aligned_correlations(gray_images * 0, gray_images * 0).any()
