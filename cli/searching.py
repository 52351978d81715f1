"""`eigenlens search` and `compare`."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import ImageError, InputError
from ..results import Match, parse_verdicts
from .options import PATH, box_option, device_option, expand_wildcards, json_option, pass_filters, pass_library
from .output import MatchPrinter, print_diagnostic, print_json, print_match

if TYPE_CHECKING:
    from ..library import Library


@click.command("search")
@pass_library
@click.argument("queries", nargs=-1, type=PATH, callback=expand_wildcards, metavar="[IMAGE_OR_DIRECTORY]...")
@click.option("--text", metavar="WORDS", help="Search by text, alone or with the images; needs `words` features.")
@click.option(
    "-k", type=click.IntRange(1, 100_000), help="Number of matches.  [default: 10, or all if none is similar]"
)
@click.option(
    "--verdict", type=parse_verdicts, metavar="LIST", help="Only these verdicts, such as copy,view or same,copy."
)
@pass_filters
@box_option
@click.option("--csv", "as_csv", is_flag=True, help="Print results as one CSV table, with a row per file.")
@device_option
def search_library(
    library: "Library",
    queries: tuple[Path, ...],
    text: str | None,
    k: int | None,
    verdict: tuple[str, ...] | None,
    box: tuple[float, ...] | None,
    as_json: bool,
    as_csv: bool,
    filters: dict[str, Any],
) -> None:
    """Find the images closest to each query. With filters alone, list the newest.

    Examples: eigenlens search screenshot.png -k 3; eigenlens search --text "a red car" --after 2020
    """
    if not queries and (box or verdict or (text is None and not any(filters.values()))):
        raise click.UsageError("name an image or a directory to search for, or give --text or a filter")
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    if text is not None and (coverage := library.word_coverage()) and coverage.done < coverage.pictures:
        print_diagnostic(
            f"Only {coverage.done:,} of {coverage.pictures:,} images are searched; `eigenlens index` adds the rest."
        )
    if not library.sample_ids(1):
        print_diagnostic(f"The library at {library.path} has no images; run `eigenlens index DIRECTORY` first.")
    printer = MatchPrinter(as_json, as_csv)
    if queries:
        results = library.search_many(_expand_directories(queries), k, box=box, verdict=verdict, text=text, **filters)
        _print_results(results, {os.path.abspath(query): str(query) for query in queries}, printer)
    elif text is None:
        printer.print_matches(None, library.browse(k or 10, **filters))
    else:
        matches = library.search_text(text, k or 10, **filters)
        if not matches.matched:
            print_diagnostic("Nothing matches that text." + (" These are the nearest images." if matches else ""))
        printer.print_matches(text, matches, matched=matches.matched)


def _print_results(
    results: Iterator[tuple[str, list[Match] | ImageError]], explicit_queries: dict[str, str], printer: MatchPrinter
) -> None:
    """Print each query's matches, and exit with code 1 if one of `explicit_queries` cannot be read.

    `explicit_queries` maps absolute paths to the arguments as typed. An unreadable image in a directory is skipped.
    """
    has_failed = False
    for path, matches in results:
        if isinstance(matches, ImageError):
            is_explicit = path in explicit_queries
            has_failed |= is_explicit
            print_diagnostic(f"{'Error:' if is_explicit else 'Skipped'} {path}: {matches}")
            if (
                is_explicit
                and not os.path.lexists(path)
                and not Path(path).suffix
                and os.sep not in explicit_queries[path]
            ):
                print_diagnostic(f"To search by text: eigenlens search --text {shlex.quote(explicit_queries[path])}")
        else:
            printer.print_matches(path, matches, heading=True)
    if has_failed:
        raise SystemExit(1)


def _expand_directories(queries: tuple[Path, ...]) -> Iterator[str | Path]:
    for query in queries:
        if query.is_dir():
            from ..sources.local.crawler import iter_image_paths

            yield from iter_image_paths(query)
        else:
            yield query


@click.command("compare")
@click.argument("query_path", type=PATH, metavar="A")
@click.argument("reference_path", type=PATH, metavar="B")
@box_option
@json_option
def compare_images(query_path: Path, reference_path: Path, box: tuple[float, ...] | None, as_json: bool) -> None:
    """Report whether image A is a copy or another view of image B. Needs no library."""
    from ..search.verification.comparison import compare

    for path in (query_path, reference_path):
        if not path.is_file():
            raise InputError(f"there is no file {path}")
    match = compare(query_path, reference_path, box=box)
    if as_json:
        print_json(match.to_dict())
    else:
        print_match(match)
