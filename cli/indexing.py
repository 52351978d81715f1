"""`eigenlens index`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..features.choices import FEATURES
from ..results import IndexReport
from ..utils.timings import collect_stage_timings
from .options import PATH, device_option, expand_wildcards, pass_library
from .output import print_diagnostic, print_result
from .progress import show_progress

if TYPE_CHECKING:
    from ..library import Library


@click.command("index")
@pass_library
@click.argument("sources", nargs=-1, type=PATH, callback=expand_wildcards, metavar="[SOURCE]...")
@click.option(
    "--features",
    type=click.Choice(list(FEATURES)),
    help="The features to extract; stored in the library.  [default: visual]",
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Skip matching names or paths; stored in the library.")
@click.option("--unexclude", multiple=True, metavar="GLOB", help="Remove an earlier --exclude.")
@click.option("--model", metavar="NAME", help="For neural or words features: a hub name or a directory; stored.")
@device_option
@click.option("--watch", is_flag=True, help="Keep running, and index changes as they occur.")
@click.option(
    "--shards", type=click.IntRange(1), metavar="N", help="Split the library into N shards. N can only increase."
)
@click.option("--verbose", is_flag=True, help="Print the seconds spent in each stage.")
def index_sources(
    library: "Library", sources: tuple[Path, ...], watch: bool, verbose: bool, as_json: bool, **options: Any
) -> None:
    """Add directories of images, or .tar and .zip files, to the library, or rescan them.

    Only new and changed files are read. With no SOURCE, all indexed sources are rescanned.

    Example: eigenlens index ~/Pictures --exclude "*/exports"
    """
    if not sources and not options["shards"] and not library.sample_ids(1) and not library.status().roots:
        raise click.UsageError("name a directory to index")
    if not watch:
        with _report_stage_timings(verbose), show_progress() as progress:
            report = library.index(*sources, progress=progress, **options)
        print_index_report(report, as_json)
        return
    # The lambda looks up `progress` on each call, because every scan below has a new progress bar.
    reports = library.watch(*sources, progress=lambda update: progress(update), **options)
    with suppress(KeyboardInterrupt):
        while True:
            with _report_stage_timings(verbose), show_progress() as progress:
                report = next(reports)
            print_index_report(report, as_json)


@contextmanager
def _report_stage_timings(enabled: bool) -> Iterator[None]:
    """If `enabled`, print the seconds of each stage of the enclosed run to stderr when it ends."""
    start_time = time.perf_counter()
    with collect_stage_timings() as timings:
        yield
    if enabled:
        print_diagnostic(
            f"Elapsed: {time.perf_counter() - start_time:.2f} s. Stages, summed over processes and threads:"
        )
        for stage, seconds in timings.items():
            print_diagnostic(f"  {stage:<12}{seconds:9.2f} s")


def print_index_report(report: IndexReport, as_json: bool = False) -> None:
    """Print the problems in `report` to stderr, and its counts to stdout: as JSON if `as_json` is true."""
    for problem in report.skipped:
        print_diagnostic(f"Skipped {problem.path}: {problem.reason}")
    for problem in report.offline:
        print_diagnostic(
            f"Offline: {problem.path} ({problem.reason}) Its images stay searchable; `eigenlens forget` removes them."
        )
    if report.cloud_only:
        print_diagnostic(f"Skipped {report.cloud_only:,} cloud-only files. Download them to this device to index them.")
    print_result(as_json, report.to_dict(), report.format_summary())
