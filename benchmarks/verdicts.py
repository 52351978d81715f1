"""The verdicts on edits and images that the model was not fitted on.

AugLy's edits (see augly_edits.py) are of photos of the held-out classes, searched for among all the photos. They need
AUGLY_PYTHON to name a Python that has AugLy, and are left out otherwise.

Each set of distinct images is a library of its own, and every image is searched for in it. An image counts as a
`copy` if any other is called one, or else as a `view` if any other is. Each pair among the three best matches is also
given to `compare`, in both orders. The archive cases are those of archive_cases.py.

Logos are cut from held-out brands and pasted on `roads/test`, among all the photos. Crops are pasted on a blank page.
"""

import csv
import json
import os
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageOps

import eigenlens
from eigenlens.search.verification.geometry import compute_polygon_area

from . import copy_sets, edits
from .archive_cases import write_cases
from .harness import BenchmarkSetup, ResultTable, list_images

ARCHIVE_CASES = ["burst", "bracket", "one_backdrop", "tickets", "chats", "icons", "small_icons"]


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    output_directory = setup.work / f"verdicts-{setup.seed}"
    output_directory.mkdir(exist_ok=True)
    with eigenlens.open(output_directory / "photos.lens") as library:
        library.index(setup.data / "photos")
        if python := os.environ.get("AUGLY_PYTHON"):
            yield measure_augly_edits(setup, output_directory / "augly", library, python)
        yield measure_logo_search(setup, output_directory / "logos", library)
    yield from measure_distinct_sets(setup, output_directory)
    yield measure_resaved_graphics(setup)
    yield measure_region_error(setup)


def _format_rates(rows: list) -> list[str]:
    return [f"{fraction:.1%}" for fraction in np.mean(rows, axis=0)]


def measure_augly_edits(setup: BenchmarkSetup, output_directory: Path, library, python: str) -> ResultTable:
    """Return the verdicts of `library` on AugLy's edits, which the interpreter `python` generates."""
    sources, known_copies = (
        copy_sets.copy_photos(
            copy_sets.select_large_photos(copy_sets.list_held_out_photos(setup)), output_directory / "sources"
        ),
        copy_sets.load_true_copies(),
    )
    if not (output_directory / "truth.json").exists():
        script, others = Path(__file__).with_name("augly_edits.py"), setup.data / "roads" / "test"
        subprocess.run(
            [python, script, output_directory / "sources", others, output_directory, "40", "400", str(setup.seed)],
            check=True,
        )
    truth, results = json.loads((output_directory / "truth.json").read_text()), defaultdict(list)
    search_results = library.search_many([output_directory / query for query in truth], 5)
    for (query, source), (_, matches) in zip(truth.items(), search_results, strict=True):
        original = sources[output_directory / "sources" / source]
        verdict = {Path(match.path): match.verdict for match in matches}.get(original)
        correct_flags = [copy_sets.are_true_copies(original, Path(match.path), known_copies) for match in matches]
        has_false_copy = any(
            match.verdict == "copy" and not is_correct for match, is_correct in zip(matches, correct_flags, strict=True)
        )
        results[query.split("/")[0]].append([correct_flags[0], verdict == "copy", verdict == "view", has_false_copy])
    chains = results.pop("chain")
    results |= {
        "**All single edits**": [row for rows in results.values() for row in rows],
        "**Three in a row**": chains,
    }
    header = ["Edit", "It or a true copy first", "Called `copy`", "Called `view`", "Another photo called `copy`"]
    rows = [[name, *_format_rates(rows)] for name, rows in results.items()]
    return ResultTable(f"The original of an edit by AugLy ({len(truth)} queries)", header, rows)


def measure_distinct_sets(setup: BenchmarkSetup, output_directory: Path) -> Iterator[ResultTable]:
    """Yield the verdicts within sets of distinct images, and the agreement between searching and `compare`."""
    data = setup.data
    if not (output_directory / "archive").exists():
        write_cases(data / "camera", output_directory / "archive", ARCHIVE_CASES)
    sets = {
        "`objects`, second half": list_images(data / "objects")[200:],
        "`roads/test`": list_images(data / "roads" / "test"),
        "`faces`": list_images(data / "faces" / "test"),
        "`series/fixed_room` (fitted on)": list_images(data / "series" / "fixed_room"),
        "`series/focus_pcb`": list_images(data / "series" / "focus_pcb"),
        "`series/fixed_bottles` (fitted on)": list_images(data / "series" / "fixed_bottles"),
        "`icons`, held-out half": list_images(data / "icons")[1::2],
        **{f"Archive case: {case}": list_images(output_directory / "archive" / case) for case in ARCHIVE_CASES},
    }
    rows, pairs = [], []
    for number, (name, paths) in enumerate(sets.items()):
        files = list(copy_sets.copy_photos(paths, output_directory / f"set-{number}"))
        with eigenlens.open(output_directory / f"set-{number}.lens") as library:
            library.index(output_directory / f"set-{number}")
            matches_by_file = {
                file: [match for match in library.search(file, k=12) if match.verdict != "same"] for file in files
            }
        best = Counter(matches[0].verdict for matches in matches_by_file.values())
        rows.append([name, len(files), *(best[verdict] for verdict in ("copy", "view", "similar"))])
        pairs += [(file, match) for file, matches in matches_by_file.items() for match in matches[:3]]
    yield ResultTable(
        "Distinct pictures, by the verdict on the nearest other",
        ["Set", "Pictures", "`copy`", "`view`", "`similar`"],
        rows,
    )
    verdicts = [
        (match.verdict, eigenlens.compare(file, match.path).verdict, eigenlens.compare(match.path, file).verdict)
        for file, match in Random(setup.seed).sample(pairs, 600)
    ]
    rows = [
        [
            name,
            *_format_rates(
                [
                    (triple[first] == triple[second], (triple[first] == "copy") == (triple[second] == "copy"))
                    for triple in verdicts
                ]
            ),
        ]
        for name, first, second in [("A search and `compare`", 0, 1), ("`compare` in both orders", 1, 2)]
    ]
    yield ResultTable("Agreement on 600 of those pairs", ["", "Same verdict", "Same as to `copy`"], rows)


def measure_resaved_graphics(setup: BenchmarkSetup) -> ResultTable:
    """Return the recall on icons, logos and documents that were recompressed or downscaled."""
    rng = Random(setup.seed)
    icons = [Image.open(path).convert("RGBA") for path in list_images(setup.data / "icons")[1::2]]
    documents = [kind(rng.getrandbits(32), 1) for kind in edits.DOCUMENTS[:-1] for _ in range(8)]
    icons = [Image.alpha_composite(Image.new("RGBA", icon.size, "white"), icon).convert("RGB") for icon in icons]
    rows = []
    for name, images in {
        "Icons": icons,
        "Logos": _sample_logos(setup, rng),
        "Pages, chats and slides": documents,
    }.items():
        variants = [[edits.recompress_jpeg(ImageOps.scale(image, scale), 75) for scale in (1, 0.5)] for image in images]
        outcomes = [
            [eigenlens.compare(variant, image).verdict == "copy" for variant in image_variants]
            for image, image_variants in zip(images, variants, strict=True)
        ]
        rows.append([name, len(images), *_format_rates(outcomes)])
    return ResultTable(
        "Plain copies of print, called `copy`", ["", "Pictures", "Saved as JPEG", "...at half size"], rows
    )


def _sample_logos(setup: BenchmarkSetup, rng: Random) -> list[Image.Image]:
    with (setup.data / "logos" / "boxes.csv").open() as file:
        rows = list(csv.DictReader(file))
    brands = sorted({row["label"] for row in rows})[1::2]
    boxes = {
        row["path"]: [int(row[side]) for side in ("left", "top", "right", "bottom")]
        for row in rows
        if row["label"] in brands
    }
    large = [(path, box) for path, box in boxes.items() if min(box[2] - box[0], box[3] - box[1]) > 70]
    return [copy_sets.load_rgb(setup.data / "logos" / path).crop(box) for path, box in rng.sample(large, 40)]


def measure_logo_search(setup: BenchmarkSetup, output_directory: Path, library) -> ResultTable:
    """Return the recall of `library` when searching for a logo that was pasted into a photo."""
    rng, rows = Random(setup.seed), []
    logo_images, scenes = _sample_logos(setup, rng), list_images(setup.data / "roads" / "test")
    output_directory.mkdir(exist_ok=True)
    for fraction in (0.04, 0.1):
        paths = [output_directory / f"{number}.jpg" for number in range(len(logo_images))]
        for logo, path, scene in zip(
            logo_images, paths, map(copy_sets.load_rgb, rng.sample(scenes, len(logo_images))), strict=True
        ):
            small = ImageOps.scale(logo, (fraction * scene.width * scene.height / (logo.width * logo.height)) ** 0.5)
            scene.paste(small, [round(rng.random() * (a - b)) for a, b in zip(scene.size, small.size, strict=True)])
            scene.save(path, quality=90)
        library.index(output_directory)
        outcomes = []
        for logo, path in zip(logo_images, paths, strict=True):
            verdict = {Path(match.path): match.verdict for match in library.search(logo)}.get(path)
            outcomes.append([verdict is not None, verdict == "copy", eigenlens.compare(logo, path).verdict == "copy"])
        rows.append([f"{fraction:.0%}", *_format_rates(outcomes)])
    header = ["Share of the photo", "In the first ten", "...and called `copy`", "`copy` by `compare`"]
    return ResultTable(f"A photo that holds the logo searched for ({len(logo_images)} logos)", header, rows)


def measure_region_error(setup: BenchmarkSetup) -> ResultTable:
    """Return the error of `Match.region` for crops inside screenshots."""
    rng, errors = Random(setup.seed), []
    for photo in map(
        copy_sets.load_rgb, rng.sample(copy_sets.select_large_photos(copy_sets.list_held_out_photos(setup)), 100)
    ):
        width, height = (round(side * rng.uniform(0.55, 0.9)) for side in photo.size)
        left, top = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
        crop = photo.crop((left, top, left + width, top + height))
        page = (
            edits.embed_in_post(ImageOps.expand(crop, 50, "white"), rng)
            if rng.random() < 0.5
            else edits.embed_in_post(crop, rng)
        )
        match = eigenlens.compare(edits.recompress_jpeg(page, 85), photo)
        if match.verdict == "copy":
            errors.append(abs(compute_polygon_area(list(match.region)) - width * height / (photo.width * photo.height)))
    row = [len(errors), f"{np.median(errors):.1%}", f"{np.mean(np.less(errors, 0.05)):.0%}"]
    header = ["Called `copy`", "Median error in the share of the photo", "Within 5 points"]
    return ResultTable("The region of 100 crops inside screenshots", header, [row])
