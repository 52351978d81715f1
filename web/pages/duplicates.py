"""The duplicate pages: the list of groups, the review of one group, and their actions."""

import csv
import io
from dataclasses import dataclass
from typing import Any

from flask import Blueprint, Response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Conflict

from ...errors import InputError
from ...results import DuplicateGroup, DuplicateGroups, PathProblem
from ...utils.text import escape_csv_cell, escape_unprintable
from ..openapi import parse_request
from ..review import compute_groups_key, compute_key
from ..schemas import KeepRequest, MarkRequest, ReviewPageRequest, TidyRequest
from ..state import app_state
from .controls import get_requested_page, list_directory_options

blueprint = Blueprint("duplicates", __name__, url_prefix="/duplicates")

GROUPS_PER_PAGE = 20
_LIST_TIMEOUT_SECONDS = 0.5
_STEP_TIMEOUT_SECONDS = 0.05
_ACTION_TIMEOUT_SECONDS = 5.0
_EXPORT_TIMEOUT_SECONDS = 20.0


@dataclass(frozen=True)
class ActionOutcome:
    """What an action did, for the page that follows it.

    Attributes:
        message: One sentence, or None if there was no action.
        skipped: The files that were not moved or not restored.
        mark: The mark that was made, so that it can be undone.
        chosen_path: The file that was chosen as `keep`, so that this can be undone.
        focus_path: A file whose group the review shows, in place of the group with the requested number.
    """

    message: str | None = None
    skipped: tuple[PathProblem, ...] = ()
    mark: MarkRequest | None = None
    chosen_path: str | None = None
    focus_path: str | None = None


_NO_OUTCOME = ActionOutcome()


@blueprint.get("")
def show_list(
    outcome: ActionOutcome = _NO_OUTCOME, timeout_seconds: float = _LIST_TIMEOUT_SECONDS
) -> ResponseReturnValue:
    """Render one page of groups with `outcome`, after waiting up to `timeout_seconds` for the search."""
    review = app_state.review
    groups_by_size, is_complete = review.get_groups(timeout_seconds)
    groups = review.sort_for_review(groups_by_size)
    page = get_requested_page(groups, GROUPS_PER_PAGE)
    preferred_path = review.store.read_preferred_directory()
    preferred_id = next(
        (directory.id for directory in app_state.list_directories() if directory.path == preferred_path), None
    )
    return render_template(
        "duplicates.html",
        **_build_context(groups, is_complete, list(page.items), outcome),
        page=page,
        first_number=(page.number - 1) * GROUPS_PER_PAGE + 1,
        is_sorted_by_size=groups == groups_by_size,
        copy_count=sum(len(group.copies) for group in groups),
        exact_count=sum(len(group.exact) for group in groups),
        quarantine_directories=app_state.library.tidy([]).holdings,
        mark_count=len(app_state.library.marked_different()),
        directory_options=list_directory_options(preferred_id),
        preferred_id=preferred_id,
    )


@blueprint.get("/review")
def show_review(
    outcome: ActionOutcome = _NO_OUTCOME, timeout_seconds: float = _STEP_TIMEOUT_SECONDS
) -> ResponseReturnValue:
    """Render one file beside its group's `keep` with `outcome`, after waiting up to `timeout_seconds`."""
    review, position = app_state.review, parse_request(ReviewPageRequest)
    groups, is_complete = review.get_groups(timeout_seconds)
    if not is_complete and position.group > len(groups):  # this server process has not found that group yet
        groups, is_complete = review.get_groups(_ACTION_TIMEOUT_SECONDS)
    if not (groups := review.sort_for_review(groups)):
        return show_list(outcome)
    focused_numbers = (number for number, group in enumerate(groups, 1) if outcome.focus_path in group.reasons)
    number = next(focused_numbers, min(position.group, len(groups)))
    members = (group := groups[number - 1]).list_members()
    return render_template(
        "review.html",
        **_build_context(groups, is_complete, [group], outcome),
        group=group,
        number=number,
        members=members,
        file_index=min(position.member, len(members) - 1),
    )


@blueprint.get("/different")
def show_marks() -> ResponseReturnValue:
    """Render the pairs that are marked as different."""
    return render_template("excluded_pairs.html", page=get_requested_page(app_state.library.marked_different(), 50))


@blueprint.post("/different")
def mark_different() -> ResponseReturnValue:
    """Store or delete a `MarkRequest`, and render the page that it came from."""
    mark = parse_request(MarkRequest)
    app_state.review.freeze_order()
    app_state.library.mark_different(mark.id, mark.other_id, undo=mark.undo)
    if not {"group", "page"} & request.args.keys():
        return redirect(url_for(".show_marks"), 303)
    return _show_outcome(
        ActionOutcome("The mark is undone.") if mark.undo else ActionOutcome("Marked as not the same.", mark=mark)
    )


@blueprint.post("/keep")
def store_choice() -> ResponseReturnValue:
    """Store a `KeepRequest` of a keeper or of the preferred directory, and render the page that it came from."""
    choice, review = parse_request(KeepRequest), app_state.review
    if choice.file is None:
        review.store.set_preferred_directory(app_state.get_directory_path(choice.folder))
        return redirect(url_for(".show_list"), 303)
    review.freeze_order()
    path = review.choose_keeper(choice.file, undo=choice.undo)
    if choice.undo:
        return _show_outcome(ActionOutcome("The choice is undone.", focus_path=path))
    return _show_outcome(ActionOutcome("That file is now the one to keep.", chosen_path=path, focus_path=path))


@blueprint.post("/sort")
def sort_by_size() -> ResponseReturnValue:
    """Delete the stored order, so that the groups with the largest `spare_bytes` come first again."""
    app_state.review.store.clear_positions()
    return redirect(url_for(".show_list"), 303)


@blueprint.post("/tidy")
def run_tidy() -> ResponseReturnValue:
    """Move or restore files as a `TidyRequest` says, and render the page that it came from.

    Raises:
        InputError: The request has `derived`. A page may move only the derived copies that it names in `shown`.
    """
    tidying, review = parse_request(TidyRequest), app_state.review
    if tidying.derived:
        raise InputError("a page moves only the derived copies that it has shown; name them in `shown`")
    review.freeze_order()
    report = review.run_tidy(tidying)
    file_count = f"{len(report.moves):,} file{'' if len(report.moves) == 1 else 's'}"
    if not tidying.undo:
        return _show_outcome(ActionOutcome(f"Moved {file_count}." if tidying.yes else None, report.skipped))
    offline = tuple(PathProblem(directory.path, "its drive is offline") for directory in report.offline)
    outcome = ActionOutcome(
        f"Put back {file_count}.",
        report.skipped + offline * (tidying.undo == "all"),
        focus_path=report.moves[0]["to"] if report.moves else None,
    )
    return _show_outcome(outcome, timeout_seconds=_ACTION_TIMEOUT_SECONDS)


@blueprint.get("/export.csv")
def export_csv() -> ResponseReturnValue:
    """Return a CSV file with one row for each file of each group.

    Raises:
        Conflict: The search is still running.
    """
    groups, is_complete = app_state.review.get_groups(_EXPORT_TIMEOUT_SECONDS)
    if not is_complete:
        raise Conflict("the search for duplicates is still running; export them when it has finished")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["group", "role", "path", "width", "height", "bytes", "reason", "exact"])
    for number, group in enumerate(app_state.review.sort_for_review(groups), 1):
        exact_paths = set(group.exact)
        for role, image_id, path in group.list_members():
            image, reason = (
                app_state.library.details(image_id),
                escape_csv_cell(escape_unprintable(group.reasons[path])),
            )
            is_exact = "true" if path in exact_paths else "false"
            writer.writerow(
                [number, role, escape_csv_cell(path), image.width, image.height, image.size, reason, is_exact]
            )
    return Response(
        text.getvalue().encode("utf-8-sig"),
        mimetype="text/csv",
        headers={"Content-Disposition": "attachment; filename=duplicates.csv"},
    )


def _show_outcome(outcome: ActionOutcome, **options: float) -> ResponseReturnValue:
    return show_review(outcome, **options) if "group" in request.args else show_list(outcome, **options)


def _build_context(
    groups: DuplicateGroups, is_complete: bool, shown_groups: list[DuplicateGroup], outcome: ActionOutcome
) -> dict[str, Any]:
    image_ids = {image_id for group in shown_groups for _, image_id, _ in group.list_members()}
    return {
        "groups": groups,
        "is_complete": is_complete,
        "search_status": app_state.review.get_search_status(),
        "images": {image.id: image for image in app_state.library.get_many_details(image_ids)},
        "outcome": outcome,
        "can_undo_move": app_state.review.store.has_actions(),
        "compute_key": compute_key,
        "compute_groups_key": compute_groups_key,
    }
