"""The home page and the search result pages."""

from dataclasses import dataclass, replace
from typing import TypeVar
from urllib.parse import urlencode

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ...media.encoding import build_data_url
from ...results import Details, Match, TextMatches
from ..images import MAX_SIDE_PIXELS, create_thumbnail
from ..jobs import create_lock_timeout_callback
from ..openapi import parse_request
from ..schemas import (
    MAX_MATCHES,
    FilterParameters,
    HomePageRequest,
    SearchRequest,
    TagRequest,
    TextSearchSetupRequest,
    UploadSearchRequest,
)
from ..state import app_state
from .controls import list_directory_options

blueprint = Blueprint("search", __name__)

SearchRequestT = TypeVar("SearchRequestT", bound=SearchRequest)
PAGE_SIZE = 24
UNMATCHED_RESULT_COUNT = 6  # the nearest images that are shown when a text query has no match


@dataclass(frozen=True)
class QueryImage:
    """The query image, as the results page displays it.

    Attributes:
        name: Its file name or key.
        url: The URL of its thumbnail, which is a data URL for an upload.
        width: The original's width, in pixels.
        height: The original's height, in pixels.
        details: Its details, if it is stored in the library.
    """

    name: str
    url: str
    width: int
    height: int
    details: Details | None = None


@blueprint.get("/")
def show_home() -> ResponseReturnValue:
    """Render the upload form with a random sample of images, or with the newest that match the request's filters."""
    parameters, library = parse_request(HomePageRequest), app_state.library
    if parameters.get_filter_query():
        images = app_state.browse_images(parameters, PAGE_SIZE)
    else:
        images = library.get_many_details(library.sample_ids(PAGE_SIZE, seed=parameters.seed))
    return render_template(
        "home.html",
        parameters=parameters,
        images=images,
        page_size=PAGE_SIZE,
        directory_options=list_directory_options(parameters.folder),
    )


@blueprint.get("/search")
def search_by_text() -> ResponseReturnValue:
    """Render the matches for the request's `text`.

    Without `text`, render the home page. That happens when an upload's results are reloaded, until a script uploads
    the image again.
    """
    parameters = _apply_default_page_size(parse_request(SearchRequest))
    if not (parameters.text or "").strip():
        return show_home()
    matches = app_state.search_text(parameters) if app_state.text_search.get_status()["searchable"] else TextMatches()
    shown_matches = matches if matches.matched else matches[:UNMATCHED_RESULT_COUNT]
    return render_template(
        "text_search.html",
        **_build_context(shown_matches, parameters),
        matches=shown_matches,
        has_match=matches.matched,
    )


@blueprint.get("/words")
def show_text_search() -> ResponseReturnValue:
    """Render the text search page with no query, which shows the status of its setup."""
    return render_template(
        "text_search.html",
        parameters=SearchRequest.model_validate({}),
        directory_options=list_directory_options(None),
        matches=[],
        next_k=None,
    )


@blueprint.post("/words")
def control_text_search_setup() -> ResponseReturnValue:
    """Apply a `TextSearchSetupRequest`, and redirect to the text search page."""
    app_state.text_search.apply_action(parse_request(TextSearchSetupRequest).action)
    return redirect(url_for(".show_text_search"), 303)


@blueprint.post("/search")
def search_by_upload() -> ResponseReturnValue:
    """Render the matches for an `UploadSearchRequest`.

    Raises:
        ImageError: The upload cannot be decoded.
    """
    parameters = _apply_default_page_size(parse_request(UploadSearchRequest))
    matches = app_state.search_image(parameters.image, parameters)
    jpeg, decoded = create_thumbnail(parameters.image, MAX_SIDE_PIXELS["large"])
    name = request.files["image"].filename or "Your picture"
    return _render_results(QueryImage(name, build_data_url(jpeg), decoded.width, decoded.height), matches, parameters)


@blueprint.get("/like/<id:image_id>")
def search_by_id(image_id: int) -> ResponseReturnValue:
    """Render the matches for the stored image `image_id`, without the file or key that is displayed as the query.

    Raises:
        NotFoundError: `image_id` is unknown.
    """
    parameters = _apply_default_page_size(parse_request(SearchRequest))
    details = app_state.get_details(image_id, parameters.folder)
    url = url_for("api.thumbnail", image_id=image_id, size="large")
    query = QueryImage(details.short_name, url, details.width, details.height, details)
    all_matches = app_state.search_image(image_id, parameters.model_copy(update={"k": parameters.k + 1}))
    matches = [other for match in all_matches if (other := _exclude_query_item(match, details)).name]
    return _render_results(query, matches[: parameters.k], parameters)


@blueprint.post("/like/<id:image_id>")
def update_tags(image_id: int) -> ResponseReturnValue:
    """Apply a `TagRequest` to the image `image_id`, and redirect to its results page.

    Raises:
        Conflict: Another job holds the write lock for too long.
    """
    parameters = parse_request(TagRequest)
    app_state.library.tag(image_id, parameters.add, parameters.remove, progress=create_lock_timeout_callback())
    return redirect(
        f"{url_for('.search_by_id', image_id=image_id)}?{urlencode(list(request.args.items(multi=True)))}", 303
    )


@blueprint.get("/original/<id:image_id>")
def send_original(image_id: int) -> ResponseReturnValue:
    """Return the file of the image `image_id`, named after its copy in the request's `folder` if it has one there.

    Raises:
        NotFoundError: `image_id` is unknown, or its file is offline or has changed.
    """
    return app_state.images.send_original(app_state.get_details(image_id, parse_request(FilterParameters).folder))


def _apply_default_page_size(parameters: SearchRequestT) -> SearchRequestT:
    return parameters if "k" in parameters.model_fields_set else parameters.model_copy(update={"k": PAGE_SIZE})


def _exclude_query_item(match: Match, details: Details) -> Match:
    """Return `match` without the query's own item. Other files and keys with the same bytes remain."""
    paths = tuple(path for path in match.paths if path != details.path)
    keys = tuple(key for key in match.all_keys if details.path or key != details.key)
    path, key = next(iter(paths), None), next(iter(keys), None)
    uri = None if match.id == details.id else match.uri
    return replace(match, path=path, other_paths=paths[1:], key=key, other_keys=keys[1:], uri=uri)


def _render_results(query: QueryImage, matches: list[Match], parameters: SearchRequest) -> str:
    return render_template(
        "results.html",
        **_build_context(matches, parameters),
        query=query,
        box_text=parameters.box and ",".join(f"{edge:.10g}" for edge in parameters.box),
        copies=[match for match in matches if match.verdict in ("same", "copy")],
        views=[match for match in matches if match.verdict == "view"],
        similar=[match for match in matches if match.verdict == "similar"],
    )


def _build_context(matches: list[Match], parameters: SearchRequest) -> dict[str, object]:
    images = app_state.library.get_many_details(match.id for match in matches if match.id is not None)
    return {
        "parameters": parameters,
        "file_sizes": {details.id: details.size for details in images},
        "directory_options": list_directory_options(parameters.folder),
        "next_k": min(parameters.k + PAGE_SIZE, MAX_MATCHES) if len(matches) == parameters.k < MAX_MATCHES else None,
    }
