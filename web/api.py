"""The JSON API. Each view's docstring is published in the OpenAPI document, whose schemas describe its parameters."""

from dataclasses import asdict

import numpy as np
from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from ..recognition.results import Recognition
from ..results import Details, IndexReport, Status, TidyReport
from ..search.verification.comparison import compare as compare_pair
from . import schemas
from .jobs import create_lock_timeout_callback
from .openapi import ApiRouter
from .review import compute_groups_key, compute_key
from .state import app_state

blueprint = Blueprint("api", __name__, url_prefix="/api")
router = ApiRouter(blueprint)

_DUPLICATES_TIMEOUT_SECONDS = 5.0


@blueprint.get("/openapi.json")
def get_openapi_document() -> ResponseReturnValue:
    """Return the OpenAPI document."""
    return router.build_document(prefix=request.script_root, needs_token=app_state.needs_token)


@router.add_route(
    "POST", "/search", "search", request_model=schemas.UploadSearchRequest, responses={200: schemas.SearchResponse}
)
def search_by_upload(parameters: schemas.UploadSearchRequest) -> ResponseReturnValue:
    """The closest pictures to an upload, best first."""
    return {"matches": [match.to_dict() for match in app_state.search_image(parameters.image, parameters)]}


@router.add_route(
    "GET", "/search", "search_by_id", request_model=schemas.IdSearchRequest, responses={200: schemas.SearchResponse}
)
def search_by_id(parameters: schemas.IdSearchRequest) -> ResponseReturnValue:
    """The closest pictures to one of the library's own, which comes first; or to words."""
    if parameters.id is None:
        matches, status = app_state.search_text(parameters), app_state.text_search.get_status()
        coverage = {name: status[name] for name in ("done", "pictures")}
        return {"matches": [match.to_dict() for match in matches], "matched": matches.matched, "coverage": coverage}
    return {"matches": [match.to_dict() for match in app_state.search_image(parameters.id, parameters)]}


@router.add_route(
    "GET", "/browse", "browse", request_model=schemas.BrowseRequest, responses={200: schemas.BrowseResponse}
)
def browse_images(parameters: schemas.BrowseRequest) -> ResponseReturnValue:
    """With no query: the pictures that the filters admit, the newest first."""
    return {"pictures": app_state.browse_images(parameters, parameters.k, parameters.skip)}


@router.add_route("POST", "/add", "add", request_model=schemas.AddRequest, responses={200: IndexReport})
def add_images(parameters: schemas.AddRequest) -> ResponseReturnValue:
    """Store pictures that have no file, under the caller's keys. They can be found as soon as it answers.

    Like every change, it answers 409 if another job keeps the library for ten seconds.
    """
    tags_per_image = [parameters.tags] * len(parameters.keys)
    progress = create_lock_timeout_callback()
    return app_state.library.add(parameters.images, parameters.keys, tags_per_image, progress=progress).to_dict()


@router.add_route(
    "POST", "/remove", "remove", request_model=schemas.RemoveRequest, responses={200: schemas.RemoveResponse}
)
def remove_images(parameters: schemas.RemoveRequest) -> ResponseReturnValue:
    """Take away pictures that /api/add stored."""
    return {"removed": app_state.library.remove(parameters.keys, progress=create_lock_timeout_callback())}


@router.add_route("GET", "/tags", "tags", responses={200: schemas.CountsResponse})
def get_tag_counts() -> ResponseReturnValue:
    """The library's tags."""
    return app_state.get_tag_counts()


@router.add_route("GET", "/months", "months", responses={200: schemas.CountsResponse})
def get_month_counts() -> ResponseReturnValue:
    """The months in which the library's pictures were taken, such as 2020-05."""
    return app_state.get_month_counts()


@router.add_route("GET", "/words", "words", responses={200: schemas.TextSearchStatus})
def get_text_search_status() -> ResponseReturnValue:
    """Whether the library can be searched by words, and what adding that would take."""
    return app_state.text_search.get_status()


@router.add_route(
    "POST",
    "/words",
    "add_words",
    request_model=schemas.TextSearchSetupRequest,
    responses={202: schemas.TextSearchStatus},
)
def control_text_search_setup(parameters: schemas.TextSearchSetupRequest) -> ResponseReturnValue:
    """Download the model if need be, and describe the pictures in the background; or pause that."""
    app_state.text_search.apply_action(parameters.action)
    return app_state.text_search.get_status(), 202


@router.add_route(
    "POST", "/compare", "compare", request_model=schemas.CompareRequest, responses={200: schemas.CompareResponse}
)
def compare_images(parameters: schemas.CompareRequest) -> ResponseReturnValue:
    """Judge whether `a` is a copy of `b`."""
    return compare_pair(parameters.a, parameters.b, box=parameters.box).to_dict()


@router.add_route(
    "GET", "/duplicates", "duplicates", responses={200: schemas.DuplicatesResponse, 202: schemas.DuplicatesResponse}
)
def list_duplicates() -> ResponseReturnValue:
    """Groups of related files, the largest saving first. Only their `copies` are spare; `exact` ones provably.

    The search runs in the background. After five seconds the answer is 202, with the groups known so far.
    """
    review = app_state.review
    groups, complete = review.get_groups(_DUPLICATES_TIMEOUT_SECONDS)
    return {
        "groups": [group.to_dict() for group in groups],
        "complete": complete,
        "progress": review.get_search_status(),
        "offline": groups.offline,
        "skipped": groups.skipped,
        "key": compute_groups_key(groups),
        "group_keys": [compute_groups_key([group]) for group in groups],
        "file_keys": {path: compute_key(path) for group in groups for path in group.reasons},
    }, 200 if complete else 202


@router.add_route("GET", "/duplicates/progress", "duplicates_progress", responses={200: schemas.JobStatus})
def get_duplicate_search_status() -> ResponseReturnValue:
    """How far the search for duplicates is."""
    return app_state.review.get_search_status()


@router.add_route(
    "POST",
    "/duplicates/different",
    "mark_different",
    request_model=schemas.MarkRequest,
    responses={200: schemas.OkResponse},
)
def mark_different(parameters: schemas.MarkRequest) -> ResponseReturnValue:
    """Keep two pictures apart in `duplicates` from now on."""
    app_state.library.mark_different(parameters.id, parameters.other_id, undo=parameters.undo)
    return {"ok": True}


@router.add_route("GET", "/duplicates/different", "marked_different", responses={200: schemas.MarksResponse})
def list_marked_pairs() -> ResponseReturnValue:
    """The pairs that are kept apart."""
    return {"pairs": app_state.library.marked_different()}


@router.add_route(
    "POST", "/duplicates/keep", "choose", request_model=schemas.KeepRequest, responses={200: schemas.OkResponse}
)
def store_choice(parameters: schemas.KeepRequest) -> ResponseReturnValue:
    """Choose a group's file to keep, or a preferred folder. The choice is stored in the library."""
    if parameters.file is None:
        app_state.review.store.set_preferred_directory(app_state.get_directory_path(parameters.folder))
    else:
        app_state.review.choose_keeper(parameters.file, undo=parameters.undo)
    return {"ok": True}


@router.add_route(
    "GET", "/duplicates/difference", "difference", request_model=schemas.ImagePairRequest, responses={200: "image/jpeg"}
)
def send_difference(parameters: schemas.ImagePairRequest) -> ResponseReturnValue:
    """The other picture in grey: red where it differs from the first, and blue where the first has nothing."""
    return app_state.images.send_difference(parameters.id, parameters.other_id)


@router.add_route("POST", "/tidy", "tidy", request_model=schemas.TidyRequest, responses={200: TidyReport})
def run_tidy(parameters: schemas.TidyRequest) -> ResponseReturnValue:
    """Move exact copies into a hidden folder on their own disk, or back. Nothing is deleted or overwritten.

    The answer is 409 if the groups are not complete yet, or no longer have the `key`.
    """
    return app_state.review.run_tidy(parameters).to_dict()


@router.add_route("GET", "/images/<id:image_id>", "details", responses={200: Details})
def get_details(image_id: int) -> ResponseReturnValue:
    """A picture's files, keys, size, date, camera, place and tags."""
    return app_state.library.details(image_id).to_dict()


@router.add_route(
    "POST", "/images/<id:image_id>/tags", "tag", request_model=schemas.TagRequest, responses={200: Details}
)
def update_tags(parameters: schemas.TagRequest, image_id: int) -> ResponseReturnValue:
    """Add and remove the user's own tags. No file is changed."""
    app_state.library.tag(image_id, parameters.add, parameters.remove, progress=create_lock_timeout_callback())
    return get_details(image_id)


@router.add_route(
    "GET",
    "/images/<id:image_id>/thumbnail",
    "thumbnail",
    request_model=schemas.ThumbnailRequest,
    responses={200: "image/jpeg"},
)
def send_thumbnail(parameters: schemas.ThumbnailRequest, image_id: int) -> ResponseReturnValue:
    """An upright JPEG of a picture. While its file is offline, that is the small stored preview."""
    return app_state.images.send_thumbnail(image_id, parameters.size)


@router.add_route("GET", "/images/<id:image_id>/original", "original", responses={200: "*/*"})
def send_original(image_id: int) -> ResponseReturnValue:
    """A picture's file, if its bytes are still the ones that were indexed."""
    return app_state.images.send_original(app_state.library.details(image_id))


@router.add_route("GET", "/folders", "folders", responses={200: schemas.DirectoriesResponse})
def list_directories() -> ResponseReturnValue:
    """The folders that a search can be limited to."""
    return {"folders": [asdict(directory) for directory in app_state.list_directories()]}


@router.add_route("GET", "/map", "picture_map", request_model=schemas.MapRequest, responses={200: schemas.MapResponse})
def get_map_points(parameters: schemas.MapRequest) -> ResponseReturnValue:
    """Pictures placed on the first two components of a space."""
    library = app_state.library
    image_ids, scores = library.read_projections(
        library.sample_ids(parameters.count), parameters.space, exclude_prior=True
    )
    points = np.zeros((len(image_ids), 2))
    points[:, : scores.shape[1]] = scores[:, :2]
    return {"ids": image_ids.tolist(), "points": points.round(5).tolist()}


@router.add_route(
    "POST", "/recognize", "recognize", request_model=schemas.RecognitionRequest, responses={200: Recognition}
)
def recognize_image(parameters: schemas.RecognitionRequest) -> ResponseReturnValue:
    """Name a picture with the model that the site was started with; 404 if it has none."""
    return app_state.get_recognizer().recognize(parameters.image, parameters.box, k=parameters.k).to_dict()


@router.add_route(
    "POST", "/detect", "detect", request_model=schemas.DetectionRequest, responses={200: schemas.DetectionResponse}
)
def detect_objects(parameters: schemas.DetectionRequest) -> ResponseReturnValue:
    """Find objects with the detector that the site was started with; 404 if it has none."""
    return {
        "detections": [
            detection.to_dict()
            for detection in app_state.get_detector().detect(parameters.image, parameters.min_confidence)
        ]
    }


@router.add_route("GET", "/status", "status", responses={200: Status})
def get_status() -> ResponseReturnValue:
    """The library's size, roots and skipped files."""
    return app_state.library.status().to_dict()


@router.add_route("GET", "/indexing", "indexing", responses={200: schemas.IndexingStatus})
def get_indexing_status() -> ResponseReturnValue:
    """How far indexing is, and how it last ended."""
    return app_state.indexer.get_status()


@router.add_route("POST", "/rescan", "rescan", responses={202: schemas.IndexingStatus})
def request_rescan() -> ResponseReturnValue:
    """Start to rescan the library's roots in the background."""
    app_state.indexer.request_rescan()
    return app_state.indexer.get_status(), 202


@router.add_route("GET", "/health", "health", responses={200: schemas.OkResponse})
def check_health() -> ResponseReturnValue:
    """Answers while the library can be read."""
    app_state.library.get_version()
    return {"ok": True}
