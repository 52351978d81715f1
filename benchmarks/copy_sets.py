"""Data sets shared by the copy and duplicate benchmarks.

Verification was tuned, and its classifier trained, on alternate classes of the photos, starting with the first. Queries
come from the other classes.
"""

import json
from pathlib import Path
from random import Random

from PIL import Image, ImageOps

from . import edits
from .harness import BenchmarkSetup, list_images
from .standard_edits import EDITS as STANDARD_EDITS
from .standard_edits import write_standard_queries

MIN_SIDE = 200
SHARED_EDITS = ["caption", "screenshot", "border"]


def list_held_out_photos(setup: BenchmarkSetup) -> list[Path]:
    """Return the photos in `setup.data` whose classes were not used for tuning or training."""
    return [path for directory in sorted((setup.data / "photos").iterdir())[1::2] for path in list_images(directory)]


def select_large_photos(photos: list[Path]) -> list[Path]:
    """Return the `photos` whose shorter side is at least `MIN_SIDE`."""
    return [path for path in photos if min(Image.open(path).size) >= MIN_SIDE]


def load_rgb(path: Path) -> Image.Image:
    """Decode the file at `path` in RGB mode."""
    return Image.open(path).convert("RGB")


def get_photo_name(photo: Path) -> str:
    """Return the identifier "<class>-<number>" of `photo`."""
    return f"{photo.parent.name}-{photo.stem.removeprefix('image_')}"


def copy_photos(photos: list[Path], directory: Path) -> dict[Path, Path]:
    """Copy `photos` into `directory`, and return the source of each new file."""
    directory.mkdir(parents=True, exist_ok=True)
    sources = {directory / f"{get_photo_name(photo)}{photo.suffix}": photo for photo in photos}
    for path, photo in sources.items():
        if not path.exists():
            path.write_bytes(photo.read_bytes())
    return sources


def write_standard_edits(
    setup: BenchmarkSetup, photos: list[Path], output_directory: Path, per_edit: int
) -> dict[Path, Path]:
    """Write `per_edit` queries for each standard edit of `photos`, seeded by `setup`, below `output_directory`.

    Returns the original of each query. A query's directory is named after its edit.
    """
    sources = copy_photos(photos, output_directory / "sources")
    write_standard_queries(output_directory / "sources", output_directory / "edits", per_edit, setup.seed)
    truth = json.loads((output_directory / "edits" / "truth.json").read_text())
    return {
        output_directory / "edits" / query: sources[output_directory / "sources" / source]
        for query, source in truth.items()
    }


def write_custom_edits(
    edit_functions: list, photos: list[Path], others: list[Path], output_directory: Path, count: int, rng: Random
) -> dict:
    """Write queries made by functions of the module `edits`, and return the original of each.

    Args:
        edit_functions: The edits to apply.
        photos: The originals to sample from.
        others: Photos for the edits that composite several.
        output_directory: Receives one directory per edit.
        count: Number of queries per edit.
        rng: Source of all random choices.
    """
    truth = {}
    for edit in edit_functions:
        (output_directory / edits.LABELS[edit]).mkdir(parents=True, exist_ok=True)
        for number, photo in enumerate(rng.sample(photos, count)):
            truth[path := output_directory / edits.LABELS[edit] / f"{number}.jpg"] = photo
            edit(load_rgb(photo), rng, [load_rgb(other) for other in rng.sample(others, 3)]).save(path, quality=80)
    return truth


def write_hard_negatives(
    setup: BenchmarkSetup, photos: list[Path], output_directory: Path, count: int, rng: Random
) -> list[tuple[Path, Path]]:
    """Write `count` pairs per design that share only a caption, a frame or a page layout, and return their paths.

    They are made from `photos` with `rng`, in the directories `first` and `second` of `output_directory`.
    """
    designs = {label: STANDARD_EDITS[label] for label in SHARED_EDITS}
    designs |= {edits.LABELS[design]: design for design in (*edits.TEMPLATES, *edits.DOCUMENTS)}
    unused = iter(rng.sample(photos, len(photos)))
    pairs = []
    for label, design in designs.items():
        for number in range(count):
            seed = rng.getrandbits(32)
            pairs.append(
                pair := tuple(output_directory / half / label / f"{number}.jpg" for half in ("first", "second"))
            )
            for path in pair:
                path.parent.mkdir(parents=True, exist_ok=True)
                if design in edits.DOCUMENTS:
                    image = design(seed, rng.getrandbits(32))
                else:
                    image = design(ImageOps.fit(load_rgb(next(unused)), (300, 225)), Random(seed))
                image.save(path, quality=80)
    return pairs


def load_true_copies() -> dict[str, str]:
    """Return a group key for each identifier of a photo that the data set holds more than once."""
    lines = (Path(__file__).parent / "true_copies.txt").read_text().splitlines()
    return {name: line for line in lines if not line.startswith("#") for name in line.split()}


def are_true_copies(first: Path, second: Path, known_copies: dict[str, str]) -> bool:
    """Return whether `first` and `second` are one file, or in one group of `known_copies`."""
    return known_copies.get(get_photo_name(first), first) == known_copies.get(get_photo_name(second), second)
