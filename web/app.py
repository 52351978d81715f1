"""The Flask application factory and its error handler."""

import mimetypes
import os
from collections.abc import Iterable

from flask import Flask, jsonify, make_response, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge
from werkzeug.routing import IntegerConverter, Map

from ..errors import EigenlensError, ImageError, ImageTooLargeError, InputError, NotFoundError
from ..library import Library
from ..library import open as open_library
from ..utils.paths import StrPath
from . import api, template_filters
from .guards import AccessGuard, get_next_url, is_owner
from .pages import browse, duplicates, explore, maintenance, recognition, search
from .schemas import MAX_ID
from .state import AppState, RecognitionModel
from .uploads import TOO_LARGE_MESSAGE, limit_uploads

_BLUEPRINTS = [page.blueprint for page in (api, search, browse, duplicates, explore, recognition, maintenance)]
# The Windows registry can map these suffixes to other types, which browsers reject.
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ERROR_STATUS_CODES = {ImageTooLargeError: 413, InputError: 400, NotFoundError: 404, EigenlensError: 503}


class _IdConverter(IntegerConverter):
    regex = r"[0-9]{1,16}"

    def __init__(self, url_map: Map) -> None:
        super().__init__(url_map, max=MAX_ID)


def create_app(
    library: Library | StrPath | None = None,
    *,
    token: str | None = None,
    model: "RecognitionModel | StrPath | None" = None,
    hosts: Iterable[str] = (),
    processes: bool = False,
) -> Flask:
    """Create the site and its API as a WSGI app.

    Args:
        library: A library, or its directory. The default is that of `eigenlens.open`.
        token: The secret that requests must carry; by default `EIGENLENS_TOKEN`. Without one, only direct requests
            from this machine are accepted.
        model: A recognizer or a detector, or its file. It adds the Recognise page.
        hosts: Host names to accept when there is a token, besides IP addresses and this machine's name.
        processes: Run concurrent searches in worker processes, for a server that has none of its own.

    Returns:
        The app.

    Raises:
        InputError: `token` contains a space, or a character that is not printable ASCII.
        ModelError: `model` cannot be loaded.
    """
    token = token or os.environ.get("EIGENLENS_TOKEN")
    if token and not (token.isascii() and token.isprintable() and " " not in token):
        raise InputError("token must consist of ASCII letters, digits and punctuation, with no spaces")
    if isinstance(model, str | os.PathLike):
        model = _load_model(model)
    if not isinstance(library, Library):
        library = open_library(library)

    for suffix, media_type in _STATIC_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app = Flask(__name__)
    app.extensions["eigenlens"] = state = AppState(library, model, needs_token=bool(token), processes=processes)
    app.url_map.converters["id"] = _IdConverter
    app.jinja_options = {"finalize": template_filters.finalize_value, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(template_filters.FILTERS)
    app.jinja_env.globals.update(app_state=state, is_owner=is_owner, **template_filters.CONSTANTS)
    AccessGuard(token, [hosts] if isinstance(hosts, str) else hosts, library.path).init_app(app)
    limit_uploads(app)
    for blueprint in _BLUEPRINTS:
        app.register_blueprint(blueprint)
    app.register_error_handler(HTTPException, _render_error)
    app.register_error_handler(EigenlensError, _render_error)
    return app


def _load_model(path: StrPath) -> "RecognitionModel":
    from ..recognition.detection.detector import Detector
    from ..recognition.model_file import DETECTOR, read_model_format
    from ..recognition.recognizer import Recognizer

    return Detector.load(path) if read_model_format(path) == DETECTOR else Recognizer.load(path)


def _render_error(error: HTTPException | EigenlensError) -> ResponseReturnValue:
    """Return the message of `error` as JSON for an API request, and otherwise as a page."""
    headers = []
    if isinstance(error, HTTPException):
        status, reason = error.code or 500, error.description or error.name
        headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
        if reason == RequestEntityTooLarge.description:
            reason = f"{TOO_LARGE_MESSAGE}, or its form has too many or too long fields"
    else:
        status, reason = (
            next(code for error_type, code in _ERROR_STATUS_CODES.items() if isinstance(error, error_type)),
            str(error),
        )
    if request.path.startswith("/api/"):
        return make_response(jsonify(error=reason), status, headers)
    template = "standalone_error.html" if status in (401, 403) or status >= 500 else "error.html"
    is_image_error = isinstance(error, ImageError) or status == 413
    page = render_template(
        template, status=status, reason=reason, is_image_error=is_image_error, next_url=get_next_url()
    )
    return make_response(page, status, headers)
