"""Pydantic models that validate requests and describe responses.

A model's `title` is its name in the OpenAPI document, where generated clients depend on it, and its docstring is its
description there.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, RootModel, WithJsonSchema
from werkzeug.datastructures import FileStorage
from werkzeug.exceptions import RequestEntityTooLarge

from ..media.boxes import parse_box
from ..recognition.results import Detection
from ..results import Details, DirectorySummary, DuplicateGroup, Match, PathProblem, TextCoverage, parse_verdicts
from ..search.query import MAX_TEXT_LENGTH
from ..storage.filters import Filter
from ..utils.tags import MAX_TAG_COUNT
from .uploads import MAX_UPLOAD_BYTES, TOO_LARGE_MESSAGE

MAX_ID = 2**53 - 1  # JavaScript's Number.MAX_SAFE_INTEGER
MAX_MATCHES = 1000
MAX_POINTS = 20_000


def _read_upload(value: object) -> bytes:
    if not isinstance(value, FileStorage):
        raise ValueError("send the image as a file part of a multipart form")
    data: bytes = value.stream.getvalue()  # type: ignore[attr-defined]
    if len(data) > MAX_UPLOAD_BYTES:
        raise RequestEntityTooLarge(TOO_LARGE_MESSAGE)
    return data


Id = Annotated[int, Field(ge=0, le=MAX_ID)]
Upload = Annotated[bytes, PlainValidator(_read_upload), WithJsonSchema({"type": "string", "format": "binary"})]
BoxField = Annotated[
    tuple[float, ...] | None,
    BeforeValidator(parse_box),
    WithJsonSchema({"type": "string", "examples": ["10,10,200,150"]}),
    Field(description="Use only this part: left,top,right,bottom in pixels of the upright picture."),
]
VerdictsField = Annotated[
    tuple[str, ...] | None,
    BeforeValidator(lambda value: parse_verdicts(str(value))),
    WithJsonSchema({"type": "string", "examples": ["copy,view"]}),
    Field(description="Keep only these of same, copy, view and similar. Without similar, k is 1,000 by default."),
]
DateText = Annotated[str | None, WithJsonSchema({"type": "string", "examples": ["2020-05-31"]})]
TagList = Annotated[list[str], Field(max_length=MAX_TAG_COUNT)]
SpaceName = Literal["pixels", "colour", "neural", "words"]
ThumbnailSize = Literal["preview", "small", "large"]


class RequestModel(BaseModel):
    """The base of all requests: immutable, and with no unknown fields."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class FilterParameters(RequestModel):
    """The fields that restrict a search or a listing."""

    folder: Id | None = Field(None, description="Only pictures in or below this folder of /api/folders.")
    after: DateText = Field(None, description="Only pictures taken then or later: a year, a month, a day or a time.")
    before: DateText = Field(None, description="Only pictures taken earlier.")
    tags: TagList = Field([], description="Only pictures with all of these tags.")

    def get_filter_query(self) -> dict[str, Any]:
        """Return the filter fields that are set, as query parameters for a link."""
        return self.model_dump(include=set(FilterParameters.model_fields), exclude_defaults=True)

    def build_filter(self, get_directory_path: Callable[[int | None], str | None]) -> Filter:
        """Convert these fields to the library's filter. `get_directory_path` resolves the id in `folder`.

        Raises:
            InputError: A date or a tag is invalid.
        """
        return Filter.from_arguments(
            under=get_directory_path(self.folder), after=self.after, before=self.before, tags=self.tags
        )


class BrowseRequest(FilterParameters):
    """One page of the images that match the filters."""

    k: int = Field(100, ge=1, le=MAX_MATCHES, description="How many pictures.")
    skip: Id = Field(0, description="How many to pass over first.")


class SearchRequest(FilterParameters):
    """The options that all searches share."""

    k: int = Field(10, ge=1, le=MAX_MATCHES, description="How many matches.")
    box: BoxField = None
    verdict: VerdictsField = None
    text: str | None = Field(None, max_length=MAX_TEXT_LENGTH, description="Words to rank by; needs words features.")


class UploadSearchRequest(SearchRequest, title="SearchByUpload"):
    """A search for an uploaded image."""

    image: Upload


class IdSearchRequest(SearchRequest):
    """A search for a stored image, or for text."""

    id: Id | None = Field(None, description="A picture of the library. Without one, `text` alone is searched for.")


class AddRequest(RequestModel, title="Addition"):
    """Images to store under the caller's keys."""

    images: list[Upload]
    keys: list[str] = Field(description="One for each image. A key that is given again names its new picture.")
    tags: TagList = Field([], description="For all of the images.")


class RemoveRequest(RequestModel, title="Removal"):
    """The keys to remove."""

    keys: list[str | int]


class RemoveResponse(BaseModel, title="Removed"):
    """The result of removing keys."""

    removed: int = Field(description="How many of the keys were known.")


class TagRequest(RequestModel, title="Tagging"):
    """The tags to add to an image, and to remove from it."""

    add: TagList = []
    remove: TagList = []


class CountsResponse(RootModel[dict[str, int]], title="Counts"):
    """The number of images for each tag or month."""


class BrowseResponse(BaseModel, title="Pictures"):
    """The matching images, newest first."""

    pictures: list[Details]


class AddRootRequest(RequestModel):
    """The absolute path of a directory to index."""

    path: str = Field(max_length=4096)


class CompareRequest(RequestModel, title="Comparison"):
    """Two images to compare."""

    a: Upload
    b: Upload
    box: BoxField = None


class ImagePairRequest(RequestModel):
    """The ids of two stored images."""

    id: Id
    other_id: Id


class MarkRequest(ImagePairRequest, title="Mark"):
    """Two stored images to keep out of each other's duplicate groups."""

    undo: bool = Field(False, description="Take the mark back.")


class KeepRequest(RequestModel, title="Choice"):
    """The file to keep in a duplicate group, or the preferred directory."""

    file: Id | None = Field(None, description="Keep this file, by its key in `file_keys`.")
    folder: Id | None = Field(None, description="Without `file`: of equal files, keep one in this folder, or in any.")
    undo: bool = Field(False, description="With `file`: delete that choice.")


class TidyRequest(RequestModel, title="Tidying"):
    """The copies to move or to restore."""

    yes: bool = Field(False, description="Move the exact copies. Without this or `undo`, nothing moves.")
    key: Id | None = Field(None, description="Only that group; or all, provided that they still have that key.")
    derived: bool = Field(False, description="Also move the `copies` that are not `exact`.")
    shown: list[Id] = Field([], description="With `key`: of those copies, move only these, by their `file_keys`.")
    undo: Literal["last", "all"] | None = Field(None, description="Put back the library's last move, or all files.")


class ReviewPageRequest(RequestModel):
    """The duplicate group and the member to display. Groups count from 1, and member 0 is the file to keep."""

    group: int = Field(1, ge=1, le=MAX_ID)
    member: int = Field(1, ge=1, le=MAX_ID)  # not `file`, which a `KeepRequest` posted to the same URL has


class ThumbnailRequest(RequestModel):
    """The size of a thumbnail."""

    size: ThumbnailSize = Field("small", description="About 128 pixels, at most 640, or at most 1,600.")


class PageRequest(RequestModel):
    """A page number, counted from 1."""

    page: int = Field(1, ge=1, le=MAX_ID)


class HomePageRequest(FilterParameters):
    """The filters of the home page, and the seed of its random sample."""

    seed: Id = 0


class MapRequest(RequestModel):
    """The feature space and the number of points of the map."""

    space: SpaceName = "pixels"
    count: int = Field(MAX_POINTS, ge=1, le=MAX_POINTS, description="A larger library is sampled.")


class ExploreRequest(RequestModel):
    """The feature space of the map, and the image to reconstruct from `k` components."""

    space: SpaceName = "pixels"
    id: Id | None = None
    k: int = Field(32, ge=0, le=MAX_ID)


class RecognitionRequest(RequestModel):
    """An image to classify."""

    image: Upload
    k: int = Field(3, ge=1, le=100, description="How many candidates and examples.")
    box: BoxField = None


class DetectionRequest(RequestModel):
    """An image to detect objects in."""

    image: Upload
    min_confidence: float | None = Field(None, ge=0, le=1, description="By default, the model's.")


class DetectionResponse(BaseModel, title="Detections"):
    """The detected objects."""

    detections: list[Detection]


class ErrorResponse(BaseModel, title="Error"):
    """The reason why a request failed."""

    error: str


class OkResponse(BaseModel, title="Health"):
    """Confirms that the request succeeded."""

    ok: bool


class SearchResponse(BaseModel, title="Matches"):
    """The matches, best first."""

    matches: list[Match]
    matched: bool = Field(True, description="For text alone: false if even the first probably does not show it.")
    coverage: TextCoverage | None = Field(None, description="For text alone: how many pictures were searched.")


class CompareResponse(RootModel[Match], title="Verdict"):
    """A match of `a` against `b`, with no id or path."""


class DirectoriesResponse(BaseModel, title="Folders"):
    """The directories that a search can be restricted to."""

    folders: list[DirectorySummary]


class JobStatus(BaseModel, title="Work"):
    """The progress and the last error of a background job."""

    running: bool
    stage: str | None
    done: int
    total: int | None
    error: str | None


class IndexingStatus(JobStatus, title="Indexing"):
    """The progress of indexing, and its latest result."""

    ended: int = Field(description="Rises whenever a job of this site's ends, or finds changes.")
    outcome: str | None = Field(description="What the last of those did, in words.")
    version: int = Field(description="Changes whenever the library does.")
    report: dict[str, Any] | None = Field(description="What the last finished pass did.")


class TextSearchSetupRequest(RequestModel, title="WordsAction"):
    """Starts or pauses the setup of text search."""

    action: Literal["start", "pause"] = Field(description="`start` also resumes.")


class TextSearchStatus(BaseModel, title="WordsState"):
    """How many images can be searched by text, and what the rest would cost."""

    state: Literal["off", "running", "paused", "partial", "ready"]
    searchable: bool
    done: int
    pictures: int
    download_bytes: int = Field(description="What starting would fetch.")
    seconds: int = Field(description="An estimate of the time that the remaining pictures take.")
    progress: JobStatus


class DuplicatesResponse(BaseModel, title="Duplicates"):
    """The duplicate groups, and the keys that identify them in later requests."""

    groups: list[DuplicateGroup]
    complete: bool = Field(description="False while the search runs: ask again for the rest.")
    progress: JobStatus
    offline: list[PathProblem] = Field(description="Folders whose files were not looked at.")
    skipped: list[PathProblem] = Field(description="Files that have changed or gone since they were indexed.")
    key: Id = Field(description="Of all these groups, for /api/tidy.")
    group_keys: list[Id] = Field(description="Of each group, for /api/tidy.")
    file_keys: dict[str, Id] = Field(description="Of each path, for /api/duplicates/keep.")


class MarksResponse(BaseModel, title="Marks"):
    """The pairs of images that are marked as different."""

    pairs: list[list[Details]]


class MapResponse(BaseModel, title="Map"):
    """Image ids and their map coordinates, in the same order."""

    ids: list[int]
    points: list[list[float]] = Field(description="Each picture's first two component scores.")
