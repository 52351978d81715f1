"""`eigenlens duplicates` and `tidy`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..results import DuplicateGroups, PathProblem, QuarantineSummary
from .options import PATH, CommandFunction, add_options, pass_library
from .output import print_diagnostic, print_result
from .progress import show_progress

if TYPE_CHECKING:
    from ..library import Library

_OptionalPathPair = tuple[Path, Path] | None


def _add_choice_options(function: CommandFunction) -> CommandFunction:
    prefer_option = click.option(
        "--prefer", multiple=True, type=PATH, metavar="DIRECTORY", help="Among equal files, keep one in this directory."
    )
    keep_option = click.option("--keep", multiple=True, type=PATH, metavar="FILE", help="Always keep this file.")
    return add_options(function, [prefer_option, keep_option])


@click.command("duplicates")
@pass_library
@_add_choice_options
@click.option("--clear-choices", is_flag=True, help="First clear the keep and prefer choices made on the site.")
@click.option("--different", nargs=2, type=PATH, metavar="A B", help="First mark A and B as different images.")
@click.option("--undo-different", nargs=2, type=PATH, metavar="A B", help="First remove that mark.")
@click.option("--list-different", is_flag=True, help="List the marked pairs instead of the groups.")
def list_duplicates(
    library: "Library",
    clear_choices: bool,
    different: _OptionalPathPair,
    undo_different: _OptionalPathPair,
    list_different: bool,
    as_json: bool,
    **choices: Any,
) -> None:
    """Group related files. Only those listed as `exact` or `copy` are redundant.

    An `exact` copy has the same bytes or pixels as `keep`; any other `copy` was downscaled or recompressed from it.
    A `version` is a deliberate edit, and a `shot` is another exposure. Nothing is moved or deleted.
    """
    if clear_choices:
        library.clear_choices()
    for pair, undo in ((different, False), (undo_different, True)):
        if pair:
            library.mark_different(*map(library.id_of, pair), undo=undo)
    if list_different:
        for image, other_image in library.marked_different():
            print_result(as_json, {"path": image.path, "other": other_image.path}, image.name, other_image.name, "")
        return
    groups = _find_groups(library, choices)
    for group in groups:
        labels = dict.fromkeys(group.exact, "exact")
        lines = (
            f"{labels.get(path, role):<8} {path}  ({group.reasons[path]})" for role, _, path in group.list_members()
        )
        print_result(as_json, group.to_dict(), *lines, "")
    _print_problems(groups.skipped, groups.offline)
    if other_count := library.count_items_without_files():
        print_diagnostic(f"Only files are compared; {other_count:,} keyed images and archive members are left out.")
    copy_count, exact_count = sum(len(group.copies) for group in groups), sum(len(group.exact) for group in groups)
    megabytes = sum(group.spare_bytes for group in groups) / 1e6
    scope = " among the files that could be read" if groups.offline or groups.skipped else ""
    print_diagnostic(f"{len(groups):,} groups{scope}; their {copy_count:,} copies take {megabytes:,.1f} MB.")
    if exact_count:
        print_diagnostic(f"`eigenlens tidy` moves the {exact_count:,} exact copies.")
    if copy_count > exact_count:
        print_diagnostic(f"`eigenlens tidy --derived` moves the {copy_count - exact_count:,} derived copies too.")


@click.command("tidy")
@pass_library
@_add_choice_options
@click.option("--yes", is_flag=True, help="Move the files.")
@click.option("--derived", is_flag=True, help="Also move downscaled and recompressed copies.")
@click.option("--undo", is_flag=True, help="Restore every moved file that still exists.")
def tidy_duplicates(library: "Library", yes: bool, derived: bool, undo: bool, as_json: bool, **choices: Any) -> None:
    """Move exact copies into a hidden directory on their own disk.

    Without --yes it only shows what it would do. It never deletes or overwrites a file.
    """
    if undo and (yes or derived or any(choices.values())):
        raise click.UsageError("--undo cannot be combined with --yes, --derived, --keep or --prefer")
    if undo:
        report = library.undo_tidy()
    else:
        if yes:
            library.recover_tidy()  # before the search, which then sees the restored files
        groups = _find_groups(library, choices)
        _print_problems(groups.skipped, ())
        with show_progress() as progress:
            report = library.tidy(groups, yes=yes, derived=derived, progress=progress)
    print_result(as_json, report.to_dict(), *(f"{move['from']} -> {move['to']}" for move in report.moves))
    _print_problems(report.skipped, report.offline)
    move_count = len(report.moves)
    if undo:
        print_diagnostic(f"Restored {move_count:,} files.")
    elif yes:
        print_diagnostic(
            f"Moved {move_count:,} copies" + ("; `eigenlens tidy --undo` restores them." if move_count else ".")
        )
    else:
        print_diagnostic(
            f"{move_count:,} copies would move. Nothing has moved" + ("; add --yes to do it." if move_count else ".")
        )
    if report.derived:
        print_diagnostic(
            f"{len(report.derived):,} derived copies (downscaled or recompressed) stay. Review them with "
            "`eigenlens duplicates` or on the site; add --derived to move them."
        )
    for holding in report.holdings:
        _print_quarantine(holding)
    if undo and report.skipped:
        raise SystemExit(1)


def _find_groups(library: "Library", choices: dict[str, Any]) -> DuplicateGroups:
    with show_progress() as progress:
        return library.duplicates(progress=progress, **choices)


def _print_quarantine(holding: QuarantineSummary) -> None:
    summary = f"{holding.path} holds {holding.files:,} files, {holding.size / 1e6:,.1f} MB."
    if not holding.only_copies:
        print_diagnostic(f"{summary} Delete it yourself to free the space.")
        return
    print_diagnostic(
        f"{summary} Keep it: {len(holding.only_copies):,} may be the only copy. `eigenlens tidy --undo` restores files."
    )
    for problem in holding.only_copies:
        print_diagnostic(f"Only copy: {problem.path} ({problem.reason})")


def _print_problems(skipped: Sequence[PathProblem], offline: Sequence[PathProblem]) -> None:
    for problem in skipped:
        print_diagnostic(f"Skipped {problem.path}: {problem.reason}")
    for problem in offline:
        print_diagnostic(f"Offline: {problem.path} ({problem.reason}) Its files were not compared.")
