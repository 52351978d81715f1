"""`duplicates` on planted groups, and on sets where a wrong answer loses an image.

120 held-out photos get edited copies, from the standard edits and from ours, among 600 other photos, collages of
the 120, and pairs that share only a caption, a frame or a page's layout. All files have random times, so age
cannot name the original. An edit is joined if it is in its original's group, in any role. A file is wrongly joined
if it is not a version of its group's `keep`; a collage may join any of its parts.

The archive cases come from `archive_cases`, whose file names identify the files that must be kept and those that
are spare. `series`, `icons` and `objects` hold no copies.

The resolution pairs come from `derivation_cases`, and are passed to `infer_derivation` directly. Their photos are
from the second half of each set; the thresholds were chosen on the first.

The peers group files within their usual distances (czkawka 5, its "high" similarity; PDQ 31 of 256 bits), and list
all but one of each group. They are given czkawka's own choice of that one: the most pixels, then the most bytes.
"""

import math
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import czkawka
import numpy as np
import pillow_heif
from PIL import Image
from scipy.sparse.csgraph import connected_components

import eigenlens
from eigenlens.search.duplicates.derivation import infer_derivation
from eigenlens.search.duplicates.original import DecodedFile

from . import copy_sets, edits
from .archive_cases import write_cases
from .copy_peers import HASHES, compute_hash_distances
from .derivation_cases import generate_pairs, select_test_photos
from .harness import BenchmarkSetup, ResultTable, list_images, time_call


class ToolGroup(NamedTuple):
    files: list[Path]  # the one to keep first
    spare: list[Path]


def write_planted_copies(
    setup: BenchmarkSetup, photos: list[Path], output_directory: Path
) -> tuple[dict[Path, Path], dict[Path, str]]:
    """Write the test set. Return each planted copy's original, and per file a name that only its versions share."""
    rng, known_copies, directory = Random(setup.seed), copy_sets.load_true_copies(), output_directory / "pictures"
    shutil.rmtree(output_directory, ignore_errors=True)
    unique_photos = [
        photo for photo in copy_sets.select_large_photos(photos) if copy_sets.get_photo_name(photo) not in known_copies
    ]
    rng.shuffle(unique_photos)
    originals, framed = unique_photos[:120], unique_photos[120:220]
    distractors = rng.sample(sorted(set(photos) - {*originals, *framed}), 600)
    photo_by_path = copy_sets.copy_photos(originals + distractors, directory / "photos")
    path_by_photo = {photo: path for path, photo in photo_by_path.items()}

    standard = copy_sets.write_standard_edits(setup, originals, output_directory, 15)
    (output_directory / "edits").rename(directory / "edits")
    photo_by_edit = {directory / query.relative_to(output_directory): photo for query, photo in standard.items()}
    photo_by_edit |= copy_sets.write_custom_edits(
        edits.DEGRADING_EDITS, originals, originals, directory / "edits", 12, rng
    )
    copy_sets.write_custom_edits([edits.build_collage], originals, originals + distractors, directory, 12, rng)
    copy_sets.write_hard_negatives(setup, framed, directory, 4, rng)

    names = {path: str(path) for path in list_images(directory)}
    names |= {
        path: known_copies.get(name := copy_sets.get_photo_name(photo), name)
        for path, photo in (photo_by_path | photo_by_edit).items()
    }
    for path in names:
        os.utime(path, (rng.uniform(1.5e9, 1.7e9),) * 2)
    return {copy: path_by_photo[photo] for copy, photo in photo_by_edit.items()}, names


def group_with_eigenlens(directory: Path, library: Path) -> list[ToolGroup]:
    shutil.rmtree(library, ignore_errors=True)
    with eigenlens.open(library) as opened:
        opened.index(directory)
        return [
            ToolGroup(*([Path(p) for p in paths] for paths in (group.reasons, group.copies)))
            for group in opened.duplicates()
        ]


def group_with_czkawka(directory: Path, library: Path) -> list[ToolGroup]:
    finder = czkawka.ImageSimilarity()
    finder.set_directories([directory])
    finder.set_similarity(5)
    return [keep_largest(paths) for paths in finder.find_similar()]


def group_with_pdq(directory: Path, library: Path) -> list[ToolGroup]:
    paths = [path for path in sorted(directory.rglob("*")) if path.suffix.lower() in Image.registered_extensions()]
    count, labels = connected_components(
        compute_hash_distances("PDQ", paths, paths) <= HASHES["PDQ"][1], directed=False
    )
    groups = ([paths[index] for index in np.flatnonzero(labels == label)] for label in range(count))
    return [keep_largest(group) for group in groups if len(group) > 1]


def keep_largest(paths: list[Path]) -> ToolGroup:
    paths = sorted(paths, key=lambda path: (-math.prod(Image.open(path).size), -path.stat().st_size))
    return ToolGroup(paths, paths[1:])


TOOLS = {"eigenlens": group_with_eigenlens, "czkawka": group_with_czkawka, "PDQ": group_with_pdq}


def evaluate_resolution_pairs(setup: BenchmarkSetup) -> ResultTable:
    """Count, for each kind of pair from `generate_pairs`, how often the smaller file is judged redundant."""
    pair_counts, redundant_counts = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for photo_path in select_test_photos(setup.data):
        for pair in generate_pairs(photo_path, setup.seed):
            key = pair.category, pair.variant
            pair_counts[key] += 1
            redundant_counts[key] += infer_derivation(
                DecodedFile(pair.larger), DecodedFile(pair.smaller)
            ).is_other_redundant
    rows = [[*key, pair_count, redundant_counts[key]] for key, pair_count in pair_counts.items()]
    return ResultTable("Resolution pairs", ["Pair", "Variant", "Pairs", "Smaller file listed as spare"], rows)


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    pillow_heif.register_heif_opener()
    output_directory = setup.work / "duplicates"
    planted, names = write_planted_copies(setup, copy_sets.list_held_out_photos(setup), output_directory)
    rows = []
    for name, tool in TOOLS.items():
        groups, seconds = time_call(lambda tool=tool: tool(output_directory / "pictures", output_directory / "library"))
        keep_by_path = {path: group.files[0] for group in groups for path in group.files}
        joined = [
            copy in keep_by_path and keep_by_path[copy] == keep_by_path.get(original)
            for copy, original in planted.items()
        ]
        strays = {path for path, keep in keep_by_path.items() if names[path] != names[keep]}
        wrong = sum("collage" not in (path.parent.name, keep_by_path[path].parent.name) for path in strays)
        listed = {path for group in groups for path in group.spare}
        rows.append(
            [name, f"{np.mean(joined):.1%}", wrong, len(listed & {*strays, *planted.values()}), f"{seconds:.0f}"]
        )
    header = ["", "Edits joined", "Files wrongly joined", "Originals and strays listed as spare", "Seconds"]
    yield ResultTable(f"{len(planted)} planted edits among {len(names):,} files", header, rows)

    write_cases(setup.data / "camera", output_directory / "archive")
    cases = sorted((output_directory / "archive").iterdir())
    sets = {f"Archive, {len(cases)} cases": cases} | {
        f"`{n}`": [setup.data / n] for n in ("series", "icons", "objects")
    }
    rows = []
    for title, directories in sets.items():
        groups_by_tool = [
            [group for directory in directories for group in tool(directory, output_directory / "library")]
            for tool in TOOLS.values()
        ]
        files = [
            path
            for directory in directories
            for path in directory.rglob("*")
            if path.suffix in Image.registered_extensions()
        ]
        kinds = {
            "must be kept, and are listed": {p for p in files if not p.name.startswith(("spare", "related", "other"))}
        }
        kinds["are spare, and are listed"] = {path for path in files if path.name.startswith("spare")}
        for kind, selected_paths in kinds.items():
            if selected_paths:
                counts = (
                    len(selected_paths & {path for group in groups for path in group.spare})
                    for groups in groups_by_tool
                )
                rows.append([title, f"{len(selected_paths)} that {kind}", *counts])
        distinct = {path for path in files if path.parent.name in ("icons", "small_icons", "tickets", "chats")}
        if distinct:
            counts = (len(distinct & {path for group in groups for path in group.files}) for groups in groups_by_tool)
            rows.append([title, f"{len(distinct)} distinct icons, tickets and chats, in any group", *counts])
    yield ResultTable("What is listed", ["Set", "Of the files", *TOOLS], rows)
    yield evaluate_resolution_pairs(setup)
