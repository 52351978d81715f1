"""Printing results to stdout, as text, JSON or CSV, and diagnostics to stderr."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import click

from ..results import Details, Match
from ..utils.text import escape_csv_cell, escape_unprintable

_CSV_COLUMNS = (
    "query rank path key id score verdict rotation mirrored width height taken camera latitude longitude tags uri"
)


def print_line(line: str = "") -> None:
    """Print `line` to stdout. It may contain users' text, so control characters are escaped."""
    click.echo(escape_unprintable(line))


def print_diagnostic(line: str) -> None:
    """Print `line` to stderr, with control characters escaped."""
    click.echo(escape_unprintable(line), err=True)


def print_json(result: object) -> None:
    """Print `result` to stdout as one line of JSON."""
    click.echo(json.dumps(result, allow_nan=False))


def print_result(as_json: bool, result: object, *lines: str) -> None:
    """Print `result` as one line of JSON if `as_json` is true, and otherwise the text `lines`."""
    if as_json:
        print_json(result)
        return
    for line in lines:
        print_line(line)


def print_skipped(skipped: Iterable[dict[str, str]]) -> None:
    """Print the `path` and `reason` of each entry of `skipped` to stderr."""
    for entry in skipped:
        print_diagnostic(f"Skipped {entry['path']}: {entry['reason']}")


def print_match(match: Match | Details) -> None:
    """Print the first location of `match` with its score and metadata, then one line per further location."""
    prefix, annotations = "", []
    if isinstance(match, Match):
        prefix = f"  {match.score:.3f}  {match.verdict:<7}  "
        if match.rotation:
            annotations.append(f"rotated {match.rotation:g}°")
        if match.mirrored:
            annotations.append("mirrored")
    if match.taken:
        annotations.append(match.taken[:10])
    if match.tags:
        annotations.append(f"tags: {', '.join(match.tags)}")
    locations = [*match.paths, *_get_member_uris(match), *(f"key {key}" for key in match.all_keys)]
    first_location, *other_locations = locations or [""]
    print_line(prefix + first_location + (f"  ({', '.join(annotations)})" if annotations else ""))
    for location in other_locations:
        print_line(f"{'also at':>16}  {location}")


class MatchPrinter:
    """Prints the matches of any number of queries.

    Args:
        as_json: Print one JSON object per query, instead of text.
        as_csv: Print one CSV table for all queries, instead of text. Its header is printed immediately.
    """

    def __init__(self, as_json: bool, as_csv: bool) -> None:
        self._as_json, self._as_csv = as_json, as_csv
        self._csv_writer = csv.DictWriter(sys.stdout, _CSV_COLUMNS.split(), extrasaction="ignore", lineterminator="\n")
        if as_csv:
            self._csv_writer.writeheader()

    def print_matches(
        self, query: str | None, matches: Sequence[Match | Details], *, heading: bool = False, **json_fields: object
    ) -> None:
        """Print the results of one query.

        Args:
            query: The query's path or text, or None for a listing by filters.
            matches: The results, in rank order.
            heading: In text output, print `query` above the matches.
            **json_fields: Additional fields of the JSON object.
        """
        if self._as_json:
            print_json({"query": query, "matches": [match.to_dict() for match in matches], **json_fields})
        elif self._as_csv:
            for rank, match in enumerate(matches, 1):
                self._csv_writer.writerows(_build_csv_rows(query, rank, match))
        else:
            if heading:
                print_line(query or "")
            for match in matches:
                print_match(match)


def _get_member_uris(match: Match | Details) -> list[str]:
    """Return `[match.uri]` if it locates something other than a local file, such as an archive member, else `[]`."""
    uri = None if match.path else match.uri
    return [uri] if uri else []


def _build_csv_rows(query: str | None, rank: int, match: Match | Details) -> Iterator[dict[str, Any]]:
    """Yield one row per file, archive member and key of `match`."""
    latitude, longitude = match.place or (None, None)
    shared_cells = match.to_dict() | {"query": query, "rank": rank, "latitude": latitude, "longitude": longitude}
    shared_cells |= {"tags": "; ".join(match.tags), "path": None, "key": None, "uri": None}
    locations = [
        *({"path": path, "uri": PurePath(path).as_uri()} for path in match.paths),
        *({"uri": uri} for uri in _get_member_uris(match)),
        *({"key": key} for key in match.all_keys),
    ]
    for location in locations:
        row = shared_cells | location
        yield {column: escape_csv_cell(cell) if isinstance(cell, str) else cell for column, cell in row.items()}
