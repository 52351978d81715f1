"""Simulating two exposures of one scene from one photo.

Each scene change modifies `frames`, two (height, width, 3) float32 arrays, in place.
"""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .source_images import (
    convert_to_image,
    create_numpy_rng,
    crop_random_window,
    sample_log_uniform,
    sample_smooth_field,
)


def change_subject(frames, rng, sources):
    """Make a subject enter, move or be replaced."""
    height, width = frames[0].shape[:2]
    subject_height = sample_log_uniform(rng, 0.2, 0.85) * height
    size = max(round(min(subject_height * rng.uniform(0.3, 0.9), width * 0.6)), 6), max(round(subject_height), 6)
    scenario, subject = (
        rng.choice(["enters", "moves", "moves", "changes", "changes"]),
        _build_subject(size, rng, sources),
    )
    position = np.array([rng.uniform(0, width - size[0]), rng.uniform(0, height - size[1])])
    for frame in frames[scenario == "enters" :]:
        if scenario == "changes":
            subject = _build_subject(size, rng, sources, subject[1] if rng.random() < 0.4 else None)
        if scenario == "moves" or rng.random() < 0.5:
            position = position + create_numpy_rng(rng).normal(0, sample_log_uniform(rng, 0.08, 0.7) * size[0], 2) * (
                1,
                0.3,
            )
        transform = np.float32([[1, 0, position[0]], [0, 1, position[1]]])
        pixels, alpha = (
            cv2.warpAffine(part, transform, (width, height), borderMode=cv2.BORDER_REPLICATE) for part in subject
        )
        shadow = np.roll(cv2.GaussianBlur(alpha, (0, 0), size[0] / 6), round(rng.uniform(-0.4, 0.4) * size[0]), 1)
        frame *= 1 - rng.choice([0, 0.2, 0.4]) * shadow[..., None]
        frame += (pixels - frame) * alpha[..., None]


def _build_subject(size, rng, sources, alpha=None):
    """Return a photo's texture and an alpha mask of one or several joined ellipses."""
    if alpha is None:
        mask = Image.new("L", (100, 100))
        draw = ImageDraw.Draw(mask)
        if rng.random() < 0.25:
            draw.ellipse((6, 6, 94, 94), 255)
        else:
            draw.ellipse((35, 5, 65, 25), 255)
            for _ in range(rng.randint(2, 5)):
                draw.ellipse((rng.uniform(5, 45), rng.uniform(18, 50), rng.uniform(55, 95), rng.uniform(55, 95)), 255)
        alpha = cv2.GaussianBlur(np.asarray(mask.resize(size), np.float32) / 255, (0, 0), rng.uniform(0.3, 1.2))
        alpha[[0, -1]] = alpha[:, [0, -1]] = 0
    texture = np.asarray(
        ImageOps.fit(crop_random_window(sources.sample_scene(rng), rng, sample_log_uniform(rng, 0.06, 1)), size),
        np.float32,
    )
    return texture * rng.choice([1, 1, rng.uniform(0.2, 0.9)]), alpha


def _displace_pixels(frame, shift_x, shift_y):
    y, x = np.mgrid[: len(frame), : frame.shape[1]].astype(np.float32)
    frame[:] = cv2.remap(frame, x + shift_x, y + shift_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def add_parallax(frames, rng, sources):
    """Displace the second frame along a random depth map."""
    size = frames[0].shape[1::-1]
    depth = np.tanh(sample_smooth_field(rng, size, rng.randint(3, 7)) * rng.choice([1, 4])) * max(size)
    depth *= sample_log_uniform(rng, 0.002, 0.015)
    angle = rng.uniform(0, 2 * np.pi)
    _displace_pixels(frames[1], depth * float(np.cos(angle)), depth * float(np.sin(angle)))


def add_local_motion(frames, rng, sources):
    """Deform part of the second frame, as foliage, water and faces move."""
    size = frames[0].shape[1::-1]
    motion_mask = sample_smooth_field(rng, size, 4)
    motion_mask = ((motion_mask - np.quantile(motion_mask[::8, ::8], rng.uniform(0.4, 0.85))) * 3).clip(0, 1)
    amplitude, knots = max(size) * sample_log_uniform(rng, 0.005, 0.025), rng.choice([4, 10, 30])
    _displace_pixels(frames[1], *(motion_mask * sample_smooth_field(rng, size, knots) * amplitude for _ in range(2)))


def shift_focus(frames, rng, sources):
    """Blur each frame outside its own focal plane."""
    size = frames[0].shape[1::-1]
    depth = sample_smooth_field(rng, size, rng.randint(2, 4))
    depth = (depth - depth.min()) / np.ptp(depth)
    blurred, plane = (
        cv2.GaussianBlur(frames[0], (0, 0), max(size) * sample_log_uniform(rng, 0.004, 0.014)),
        rng.uniform(0, 0.5),
    )
    for frame, sharp_at in zip(frames, (plane, plane + rng.uniform(0.25, 0.6)), strict=True):
        frame += (blurred - frame) * (np.abs(depth - sharp_at) * 2.2).clip(0, 1)[..., None]


def bracket_exposure(frames, rng, sources):
    """Expose the frames differently, for a scene with more dynamic range than either holds."""
    grayscale = cv2.GaussianBlur(frames[0].mean(axis=2), (0, 0), max(frames[0].shape) / 40)
    radiance = np.exp((grayscale - grayscale.mean()) / (grayscale.std() + 10) * rng.uniform(0.3, 0.6))[..., None]
    for frame, gain in zip(frames, (rng.uniform(0.25, 0.6), rng.uniform(1.1, 2)), strict=True):
        frame *= radiance * gain
        frame -= 6


def simulate_exposure_pair(photo, rng, sources):
    """Return two exposures made from `photo`, and the names of the changes between them."""
    # Attenuates the photo's noise, which real exposures do not share.
    photo = ImageOps.scale(photo, rng.uniform(0.75, 1))
    frames = [np.array(photo, np.float32) for _ in range(2)]
    changes = [
        rng.choice(
            [change_subject] * 5
            + [add_parallax, add_parallax, add_local_motion, add_local_motion, shift_focus, bracket_exposure]
        )
    ]
    changes += rng.sample([change_subject, add_parallax, add_local_motion], rng.random() < 0.3)
    for change in changes:
        change(frames, rng, sources)
    shake = (
        rng.choice([0, sample_log_uniform(rng, 0.001, 0.04)])
        if changes[0] is not add_parallax
        else rng.uniform(0.003, 0.04)
    )
    noise_sigma, drift, exposures = sample_log_uniform(rng, 0.7, 4), rng.choice([0, 0.01, 0.05]), []
    size = tuple(round(side * (1 - 5 * shake)) for side in photo.size)
    corners = np.float32([(0, 0), (size[0], 0), size, (0, size[1])])
    for frame in frames:
        jitter = create_numpy_rng(rng).normal(0, shake, (5, 2)) * photo.size
        visible_corners = (
            corners + np.multiply(photo.size, 2.5 * shake) + jitter[0] + jitter[1:] * rng.choice([0, 0.15, 0.5])
        )
        transform = cv2.getPerspectiveTransform(np.float32(visible_corners), corners)
        frame = cv2.warpPerspective(frame, transform, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        frame *= 1 + drift * (
            sample_smooth_field(rng, size, 3)[..., None] / 2 + create_numpy_rng(rng).normal(rng.gauss(0, 1), 0.3, 3)
        )
        exposures.append(
            convert_to_image(frame + noise_sigma * create_numpy_rng(rng).standard_normal((*size[::-1], 1), np.float32))
        )
    return *exposures, "+".join(change.__name__ for change in changes)
