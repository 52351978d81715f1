"""The Library page: roots, offline directories, skipped files and rescanning."""

import os
from collections.abc import Iterable

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden

from ...errors import InputError, NotFoundError
from ...media.original import compute_digest
from ...results import PathProblem, RootSummary
from ..guards import is_owner
from ..openapi import parse_request
from ..schemas import AddRootRequest
from ..state import app_state
from .controls import get_requested_page

blueprint = Blueprint("maintenance", __name__, url_prefix="/library")

SKIPPED_FILES_PER_PAGE = 100


@blueprint.get("")
def show_library() -> ResponseReturnValue:
    """Render the library's status, with one page of its skipped files."""
    status = app_state.get_status()
    page = get_requested_page(status.skips, SKIPPED_FILES_PER_PAGE)
    return render_template(
        "library.html", status=status, offline_directories=_list_offline_directories(), hash_path=_hash_path, page=page
    )


@blueprint.post("/rescan")
def request_rescan() -> ResponseReturnValue:
    """Start a rescan of all roots, and redirect to the Library page."""
    app_state.indexer.request_rescan()
    return redirect(url_for(".show_library"), 303)


@blueprint.post("/add")
def add_root() -> ResponseReturnValue:
    """Queue the indexing of the directory in an `AddRootRequest`, and redirect to the Library page.

    Raises:
        Forbidden: The request is not the owner's.
        InputError: The path is relative, or is not a directory.
    """
    _require_owner()
    path = os.path.expanduser(
        parse_request(AddRootRequest).path.strip().strip('"')
    )  # Windows copies a path with quotes
    if not os.path.isabs(path):
        raise InputError(f"path must be absolute, such as {os.path.expanduser(os.path.join('~', 'Pictures'))}")
    if not os.path.isdir(path):
        raise InputError(f"there is no directory {path}")
    app_state.indexer.add_root(path)
    return redirect(url_for(".show_library"), 303)


@blueprint.post("/remove/<key>")
def remove_root(key: str) -> ResponseReturnValue:
    """Queue the removal of the root whose path hashes to `key`, and redirect to the Library page.

    Raises:
        Forbidden: The request is not the owner's.
        NotFoundError: No root has that key.
    """
    _require_owner()
    app_state.indexer.remove_path(
        _find_path(key, app_state.get_status().roots, "that directory is no longer in the library")
    )
    return redirect(url_for(".show_library"), 303)


@blueprint.post("/clear/<key>")
def reset_offline_directory(key: str) -> ResponseReturnValue:
    """Remove the images of the offline directory whose path hashes to `key`, and index its present contents.

    Raises:
        NotFoundError: No offline directory has that key.
    """
    app_state.indexer.reset_path(_find_path(key, _list_offline_directories(), "that directory is no longer offline"))
    return redirect(url_for(".show_library"), 303)


def _list_offline_directories() -> list[PathProblem]:
    """Return the directories that are missing or unmounted, or have been unreadable since the last scan."""
    status, unmounted = app_state.get_status(), app_state.library.find_offline_directories()
    missing = [PathProblem(root.path, "missing") for root in status.roots if not os.path.exists(root.path)]
    unreadable = [problem for problem in status.offline if not os.access(problem.path, os.R_OK | os.X_OK)]
    return list({problem.path: problem for problem in (*missing, *unreadable, *unmounted)}.values())


def _require_owner() -> None:
    if not is_owner():
        raise Forbidden("directories can be added and removed only when signed in, on the machine that runs eigenlens")


def _find_path(key: str, candidates: Iterable[PathProblem | RootSummary], error_message: str) -> str:
    for candidate in candidates:
        if _hash_path(candidate.path) == key:
            return candidate.path
    raise NotFoundError(error_message)


def _hash_path(path: str) -> str:
    return compute_digest(os.fsencode(path)).hex()
