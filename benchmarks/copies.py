"""Finding the originals of edited copies, and calling nothing else a copy.

The library holds all the photos, and the queries are edits of held-out ones (see copy_sets.py): 50 for each of
the standard edits, and 20 for each of ours. The data set holds some photos more than once; ranking such a twin
above the original counts as a miss, and the table says how often that happened. A collage counts as found if
its original is among the first four.

False copies are counted on held-out photos that are left out of the library, unedited and edited, as the library
grows. Their classes are in it, so there are similar images. A match listed in true_copies.txt is right, and is counted
apart. The hashes call a copy at their usual distances: 10 of 64 bits, and 31 of 256 for PDQ.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np

import eigenlens

from . import copy_sets, edits
from .copy_peers import HASHES, compute_hash_distances, compute_pca_distances
from .harness import BenchmarkSetup, ResultTable, list_images, measure_latency

SIZES = (100, 1000, None)


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    output_directory, rng = setup.work / "copies", Random(setup.seed)
    shutil.rmtree(output_directory, ignore_errors=True)
    photos, held_out_photos = list_images(setup.data / "photos"), copy_sets.list_held_out_photos(setup)
    large_photos = copy_sets.select_large_photos(held_out_photos)
    standard_truth = copy_sets.write_standard_edits(setup, large_photos, output_directory / "standard", 50)
    custom_truth = copy_sets.write_custom_edits(
        edits.EDITS, large_photos, large_photos, output_directory / "own", 20, rng
    )
    with eigenlens.open(output_directory / "photos.lens") as library:
        library.index(setup.data / "photos")
        yield _measure_recall("Original ranked first: the standard edits", library, standard_truth, photos)
        yield _measure_recall("Original ranked first: our own edits", library, custom_truth, photos)
        times = measure_latency(library.search, list(standard_truth)[::3])
    yield ResultTable("Warm search of edited copies", ["Median", "95th percentile"], [[f"{ms:.1f} ms" for ms in times]])
    yield _measure_false_positives(setup, output_directory / "absent", photos, rng.sample(held_out_photos, 400), rng)
    yield _measure_hard_negatives(setup, output_directory / "alike", large_photos, rng)


def _measure_recall(title: str, library, truth: dict[Path, Path], photos: list[Path]) -> ResultTable:
    queries, known_copies = list(truth), copy_sets.load_true_copies()
    distances = [
        *(compute_hash_distances(name, queries, photos) for name in HASHES),
        compute_pca_distances(queries, photos),
    ]
    results, true_copy_count = defaultdict(list), 0
    for number, (query, (_, matches)) in enumerate(zip(queries, library.search_many(queries, 4), strict=True)):
        original, top_k = truth[query], 4 if query.parent.name == "collage" else 1
        verdicts = {Path(match.path): match.verdict for match in matches[:top_k]}
        peers = [
            original in [photos[index] for index in np.argsort(rows[number], kind="stable")[:top_k]]
            for rows in distances
        ]
        results[query.parent.name].append([original in verdicts, verdicts.get(original) == "copy", *peers])
        true_copy_count += original not in verdicts and copy_sets.are_true_copies(
            original, Path(matches[0].path), known_copies
        )
    results["**All**"] = [row for rows in results.values() for row in rows]
    rows = [[name, *(f"{rate:.1%}" for rate in np.mean(rows, axis=0))] for name, rows in results.items()]
    header = ["Edit", "eigenlens", "...and called `copy`", *HASHES, "Plain pixel PCA"]
    return ResultTable(
        f"{title} ({len(queries)} queries; {true_copy_count} misses ranked a true copy first)", header, rows
    )


def _measure_false_positives(
    setup: BenchmarkSetup, output_directory: Path, photos: list[Path], absent: list[Path], rng: Random
) -> ResultTable:
    truth = {photo: photo for photo in absent} | copy_sets.write_standard_edits(setup, absent, output_directory, 20)
    queries, known_copies = list(truth), copy_sets.load_true_copies()
    others = sorted(set(photos) - set(absent))
    rng.shuffle(others)
    rows = []
    with eigenlens.open(output_directory / "library") as library:
        for size in SIZES:
            sources = copy_sets.copy_photos(others[:size], output_directory / "stored")
            library.index(output_directory / "stored")
            reported_copies = [
                [
                    [sources[Path(match.path)] for match in matches if match.verdict == "copy"]
                    for _, matches in library.search_many(queries)
                ]
            ]
            for name, (_, limit) in HASHES.items():
                within_threshold = compute_hash_distances(name, queries, others[:size]) <= limit
                reported_copies.append([[others[index] for index in np.flatnonzero(row)] for row in within_threshold])
            correctness = [
                [
                    [copy_sets.are_true_copies(truth[query], photo, known_copies) for photo in reported_photos]
                    for query, reported_photos in zip(queries, method, strict=True)
                ]
                for method in reported_copies
            ]
            rates = [f"{np.mean([not all(correct_flags) for correct_flags in method]):.2%}" for method in correctness]
            rows.append([f"{len(sources):,}", *rates, sum(map(any, correctness[0]))])
    header = ["Library", "eigenlens", *HASHES, "Queries with a true copy, found"]
    return ResultTable(f"Absent photos given a false `copy` ({len(queries)} queries)", header, rows)


def _measure_hard_negatives(
    setup: BenchmarkSetup, output_directory: Path, photos: list[Path], rng: Random
) -> ResultTable:
    known_copies = copy_sets.load_true_copies()
    unique_photos = [photo for photo in photos if copy_sets.get_photo_name(photo) not in known_copies]
    stored, queries = map(
        list, zip(*copy_sets.write_hard_negatives(setup, unique_photos, output_directory, 20, rng), strict=True)
    )
    with eigenlens.open(output_directory / "library") as library:
        library.index(output_directory / "first")
        false_positives = [[matches[0].verdict != "similar" for _, matches in library.search_many(queries)]]
    false_positives += [
        compute_hash_distances(name, queries, stored).min(axis=1) <= limit for name, (_, limit) in HASHES.items()
    ]
    designs, false_positives = np.array([query.parent.name for query in queries]), np.array(false_positives)
    kinds = {**{name: designs == name for name in dict.fromkeys(designs)}, "**All**": slice(None)}
    rows = [
        [name, *(f"{rate:.1%}" for rate in false_positives[:, selection].mean(axis=1))]
        for name, selection in kinds.items()
    ]
    title = f"Absent pictures that share a design with a stored one, called `copy` or `view` ({len(queries)} queries)"
    return ResultTable(title, ["Shared", "eigenlens", *HASHES], rows)
