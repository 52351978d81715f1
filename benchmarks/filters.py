"""What filters cost in the largest library of `scale`, and whether they lose an original that they admit.

The synthesized images have no dates or tags, so those are written straight into the database, scattered at random
over the ids. Each filter admits the planted originals of the queries, or the first ten of them.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

import eigenlens

from .harness import BenchmarkSetup, ResultTable, time_call
from .scale import prepare_largest_library

QUERY_COUNT = 130


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    work_directory, _, path = prepare_largest_library(setup)
    truth = list(json.loads((work_directory / "planted-queries" / "truth.json").read_text()).items())
    with eigenlens.open(path) as library:
        queries = [
            (work_directory / "planted-queries" / query, library.id_of(work_directory / "planted" / original))
            for query, original in truth
        ]
        queries = queries[:: len(queries) // QUERY_COUNT]
        count = library.count_images()
        sizes = [10, 1000, count // 10, count // 2]
        order = np.random.default_rng(setup.seed).permutation(library.sample_ids(count)).tolist()
        _write_dates_and_tags(path, list(dict.fromkeys([*(original for _, original in queries), *order])), sizes)
        library.search(queries[0][0])
        unfiltered_results = [time_call(lambda query=query: library.search(query)) for query, _ in queries]
        filters = [(f"A tag, {size:,} pictures", size, {"tags": str(size)}) for size in sizes]
        filters += [(f"Dates, {size:,} pictures", size, {"before": _format_date(size)}) for size in sizes]
        filters.append(
            (
                f"A folder, {len(list((work_directory / 'planted').iterdir())):,} pictures",
                count,
                {"under": work_directory / "planted"},
            )
        )
        filters.append(("A folder, all", count, {"under": work_directory}))
        rows = []
        for name, size, filter_arguments in filters:
            admitted_queries = queries[:size]
            first_seconds = time_call(
                lambda filter_arguments=filter_arguments: library.search(queries[0][0], **filter_arguments)
            )[1]
            filtered_results = [
                time_call(
                    lambda query=query, filter_arguments=filter_arguments: library.search(query, **filter_arguments)
                )
                for query, _ in admitted_queries
            ]
            added_seconds = np.median(
                [
                    result[1] - baseline[1]
                    for result, baseline in zip(filtered_results, unfiltered_results, strict=False)
                ]
            )
            hits = (
                sum(
                    result[0][0].id == original
                    for result, (_, original) in zip(results, admitted_queries, strict=False)
                )
                for results in (filtered_results, unfiltered_results)
            )
            times = (
                f"{seconds * 1000:+.0f} ms" for seconds in (first_seconds - unfiltered_results[0][1], added_seconds)
            )
            rows.append([name, *times, "{} ({}) of {}".format(*hits, len(admitted_queries))])
    header = ["Admitted", "First use", "Later, median", "Original first (with no filter)"]
    yield ResultTable(f"Time added to a search of {count:,} pictures", header, rows)


def _format_date(rank: int) -> str:
    return str(np.datetime64("2000-01-01T00:00:00") + rank * 600)


def _write_dates_and_tags(library: Path, ids: list[int], sizes: list[int]) -> None:
    with closing(sqlite3.connect(library / "library.sqlite")) as connection, connection:
        connection.execute("PRAGMA cache_size = -500000")
        dates = sorted((image_id, _format_date(rank)) for rank, image_id in enumerate(ids))
        connection.executemany("UPDATE notes SET taken = ?2 WHERE image_id = ?1", dates)
        connection.execute("DELETE FROM tags")
        tags = ((str(size), image_id) for size in sizes for image_id in sorted(ids[:size]))
        connection.executemany("INSERT INTO tags SELECT digest, ?1, ?1, 1, id FROM images WHERE id = ?2", tags)
        connection.execute("UPDATE state SET version = version + 1")
