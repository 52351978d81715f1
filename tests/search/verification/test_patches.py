"""Patch descriptors, their packed geometry, and the filters and transforms that alignment uses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from synthetic_images import make_scene

from eigenlens.features import patch_descriptors as patches
from eigenlens.features.descriptors import GEOMETRY_BITS
from eigenlens.features.keypoints import build_gaussian_matrix, build_scale_space, find_keypoints
from eigenlens.features.preview import make_preview, open_preview
from eigenlens.search.verification.geometry import Overlap, build_full_image_transform, build_scaling_transform
from eigenlens.search.verification.image_filters import gaussian_blur


def make_grayscale_scene(seed, size=(128, 128)):
    return np.asarray(make_scene(seed, size).convert("L"))


def test_keypoint_matches_blob_position_and_scale():
    y, x = np.mgrid[:64, :64]
    sigmas = []
    for size in (2, 4):
        blob = 200 * np.exp(-((x - 30.3) ** 2 + (y - 25.6) ** 2) / (2 * size**2))
        points = find_keypoints(build_scale_space(blob.astype(np.float32), 8))
        best = points.strengths.argmax()
        assert abs(points.positions[best] - (30.3 + 25.6j)) < 0.15
        sigmas.append(points.sigmas[best])
    assert sigmas[1] / sigmas[0] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("transpose", list(Image.Transpose))
def test_descriptors_are_invariant_to_rotation_and_mirroring(transpose):
    plain, transposed = patches.describe_previews(
        [make_grayscale_scene(1), np.asarray(Image.fromarray(make_grayscale_scene(1)).transpose(transpose))]
    )
    similarities = plain.values @ transposed.values.T
    assert np.mean(similarities.max(axis=1) > 0.999) > 0.9
    flips = (
        patches.unpack_poses(plain.geometry).flipped
        != patches.unpack_poses(transposed.geometry[similarities.argmax(axis=1)]).flipped
    )
    assert (flips.mean() > 0.5) == ("ROTATE" not in transpose.name)


def test_batched_descriptors_equal_single_image_descriptors():
    images = [make_grayscale_scene(2), np.full((128, 128), 90, np.uint8), make_grayscale_scene(3, (256, 64))]
    batch_results = patches.describe_previews(images)
    assert [len(result.values) > 20 for result in batch_results] == [True, False, True]
    for image, batched in zip(images, batch_results, strict=True):
        (single_result,) = patches.describe_previews([image])
        assert single_result.values.shape == (len(single_result.geometry), patches.DESCRIPTOR_LENGTH)
        np.testing.assert_allclose(single_result.values, batched.values, atol=1e-4)


@pytest.mark.slow
@given(st.sampled_from([(143, 143), (3000, 40), (40, 3000), (320, 240), (2, 2)]), st.integers(0, 99))
def test_packed_geometry_fits_bit_width_and_round_trips(size, seed):
    noise = Image.fromarray(np.random.default_rng(seed).integers(0, 256, size[::-1], np.uint8))
    preview = open_preview(make_preview(noise), "L")
    (stored,) = patches.describe_previews([np.asarray(preview)])
    assert ((stored.geometry >= 0) & (stored.geometry < 2**GEOMETRY_BITS)).all()
    _, poses = patches.describe_query(preview, 200)
    unpacked = patches.unpack_poses(patches.pack_poses(poses))
    assert (np.abs(unpacked.positions - poses.positions) < 1.6).all()
    assert (np.abs(unpacked.axes / poses.axes - 1) < 0.1).all()
    assert (unpacked.flipped == poses.flipped).all()


@given(st.integers(5, 330), st.integers(5, 330))
def test_blockwise_blur_equals_full_matrix_blur(height, width):
    pixels = np.random.default_rng(0).uniform(0, 255, (2, height, width)).astype(np.float32)
    expected = build_gaussian_matrix(height, 2.5) @ pixels @ build_gaussian_matrix(width, 2.5).T
    np.testing.assert_allclose(gaussian_blur(pixels, 2.5), expected, atol=0.01)


@pytest.mark.parametrize("transpose", list(Image.Transpose))
def test_full_image_transform_matches_pillow_transpose(transpose):
    query = Image.fromarray(np.arange(12, dtype=np.uint8).reshape(3, 4))
    stored = query.transpose(transpose)
    x, y, _ = build_full_image_transform(stored.size, query.size, transpose) @ (1.5, 0.5, 1)
    assert query.getpixel((int(x), int(y))) == stored.getpixel((1, 0))


def test_anisotropic_scaling_has_no_shear():
    rotation = np.array([[0.8, -0.6, 40], [0.6, 0.8, 0], [0, 0, 1]])
    shear = np.array([[1, 0.1, 0], [0, 1, 0], [0, 0, 1]])
    transforms = rotation @ build_scaling_transform(1.5, 1), build_scaling_transform(1.5, 1) @ rotation, shear
    assert [
        Overlap.from_transform(transform, (128, 128), (128, 128)).distortion[2] > 0.01 for transform in transforms
    ] == [
        False,
        False,
        True,
    ]
