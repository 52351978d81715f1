import numpy as np
import pytest
from PIL import Image
from synthetic_images import make_scene

from eigenlens import Recognizer


def _make_view(subject, view_index):
    """Return a seeded image of `subject` with a small shift, rotation, gain and noise."""
    rng = np.random.default_rng([subject, view_index])
    rotated = make_scene(subject, (96, 96)).rotate(rng.uniform(-5, 5), Image.Resampling.BICUBIC)
    left, top = rng.integers(4, 13, 2)
    pixels = np.asarray(rotated)[top : top + 80, left : left + 80] * rng.uniform(0.6, 1.1)
    return (pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="session")
def view():
    return _make_view


@pytest.fixture(scope="session")
def views():
    """A function that returns images and labels for the given subjects and view indices."""

    def make_labeled_views(subjects, view_indices):
        pairs = [(subject, view_index) for subject in subjects for view_index in view_indices]
        return [_make_view(*pair) for pair in pairs], [f"s{subject}" for subject, _ in pairs]

    return make_labeled_views


@pytest.fixture(scope="session")
def save_views():
    def save_dataset(directory, subjects, view_indices):
        for subject in subjects:
            (directory / f"s{subject}").mkdir(parents=True, exist_ok=True)
            for view_index in view_indices:
                Image.fromarray(_make_view(subject, view_index)).save(directory / f"s{subject}" / f"{view_index}.png")
        return directory

    return save_dataset


@pytest.fixture(scope="session")
def trained(views):
    """A recognizer fitted to classes s0 to s7. Tests must not modify it."""
    return Recognizer().fit(*views(range(8), range(4)))
