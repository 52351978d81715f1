"""The state that the requests of one app share."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

from flask import Flask, current_app
from werkzeug.local import LocalProxy

from ..errors import InputError, NotFoundError
from ..library import Library
from ..results import Details, Match, TextMatches
from ..search.query import SearchParameters
from ..storage.filters import Filter
from .images import ImageResponder
from .indexing import IndexingService
from .jobs import JobManager
from .review import DuplicateReview
from .schemas import MAX_MATCHES, FilterParameters, SearchRequest
from .search_pool import SearchPool
from .text_search import TextSearchSetup

if TYPE_CHECKING:
    from ..recognition.detection.detector import Detector
    from ..recognition.recognizer import Recognizer

RecognitionModel: TypeAlias = "Recognizer | Detector"
T = TypeVar("T")


class AppState:
    """The library, services and caches of one app. Templates see it as `app_state`.

    `get_status`, `list_directories`, `get_components`, `count_images`, `get_tag_counts` and `get_month_counts` are
    queries of the library that are cached until its version changes.

    Args:
        library: The library to serve.
        model: The recognizer or detector to serve, if any.
        needs_token: Whether requests must be authenticated.
        processes: Whether concurrent searches may run in worker processes.
    """

    def __init__(
        self, library: Library, model: "RecognitionModel | None", *, needs_token: bool, processes: bool
    ) -> None:
        self.library, self.model, self.needs_token = library, model, needs_token
        self.images = ImageResponder(library)
        self.jobs = JobManager()
        self.indexer = IndexingService(library, self.jobs)
        self.review = DuplicateReview(library, self.jobs)
        self.text_search = TextSearchSetup(library, self.jobs, self.indexer)
        self._search_pool = SearchPool(library, enabled=processes)
        self.get_status = self._cache_by_version(library.status)
        self.list_directories = self._cache_by_version(library.list_directories)
        self.get_components = self._cache_by_version(functools.partial(library.read_components, exclude_prior=True))
        self.count_images = self._cache_by_version(library.count_images)
        self.get_tag_counts = self._cache_by_version(library.tags)
        self.get_month_counts = self._cache_by_version(library.months)

    def search_image(self, query: bytes | int, request: SearchRequest) -> list[Match]:
        """Search by image.

        Args:
            query: An encoded image, or the id of a stored one.
            request: The options. If its `verdict` excludes `similar`, `k` is `MAX_MATCHES` by default.

        Returns:
            The matches, best first.

        Raises:
            InputError: The image or an option is invalid.
            NotFoundError: The image id or the directory id is unknown.
        """
        is_unbounded = request.verdict and "similar" not in request.verdict and "k" not in request.model_fields_set
        parameters = SearchParameters.from_arguments(
            MAX_MATCHES if is_unbounded else request.k, request.verdict, request.text
        )
        return self._search_pool.search_image(query, parameters, self._build_filter(request), request.box)

    def search_text(self, request: SearchRequest) -> TextMatches:
        """Return the best matches for the text of `request`.

        Raises:
            InputError: `request` has no `text`, or has a `box` or a `verdict`.
            NotFoundError: The directory id is unknown.
        """
        if not request.text or request.box or request.verdict:
            raise InputError("pass an image id, or text without box and verdict")
        return self.library.search_text(request.text, request.k, where=self._build_filter(request))

    def browse_images(self, filters: FilterParameters, count: int, offset: int = 0) -> list[Details]:
        """Return up to `count` images that match `filters`, newest first, omitting the first `offset`.

        Raises:
            InputError: A date or a tag is invalid.
            NotFoundError: The directory id is unknown.
        """
        return self.library.browse(count, skip=offset, where=self._build_filter(filters))

    def get_details(self, image_id: int, directory_id: int | None) -> Details:
        """Return the details of the image `image_id`, with its files below the directory `directory_id` first.

        Raises:
            NotFoundError: Either id is unknown.
        """
        details, directory = self.library.details(image_id), self.get_directory_path(directory_id)
        paths = sorted(
            details.paths, key=lambda path: directory is None or not PurePath(path).is_relative_to(directory)
        )
        return replace(details, path=paths[0], other_paths=tuple(paths[1:])) if paths else details

    def get_directory_path(self, directory_id: int | None) -> str | None:
        """Return the path for `directory_id`, or None for None. Requests use ids, so that none can name a path.

        Raises:
            NotFoundError: The library has no such directory.
        """
        if directory_id is None:
            return None
        for directory in self.list_directories():
            if directory.id == directory_id:
                return directory.path
        raise NotFoundError("folder is not the id of a directory in the library")

    @property
    def has_detector(self) -> bool:
        """Whether `model` is a detector."""
        return hasattr(self.model, "detect")

    def get_recognizer(self) -> "Recognizer":
        """Return `model`.

        Raises:
            NotFoundError: It is not a recognizer.
        """
        if self.model is None or self.has_detector:
            raise NotFoundError("no recognizer is loaded; start the site with `eigenlens serve --model FILE`")
        return cast("Recognizer", self.model)

    def get_detector(self) -> "Detector":
        """Return `model`.

        Raises:
            NotFoundError: It is not a detector.
        """
        if not self.has_detector:
            raise NotFoundError("no detector is loaded; start the site with `eigenlens serve --model FILE`")
        return cast("Detector", self.model)

    def close(self) -> None:
        """Stop the background jobs and the worker processes. The library stays open."""
        self.jobs.shut_down()
        self._search_pool.close()

    def _build_filter(self, filters: FilterParameters) -> Filter:
        return filters.build_filter(self.get_directory_path)

    def _cache_by_version(self, compute: Callable[[], T]) -> Callable[[], T]:
        compute_cached = functools.lru_cache(1)(lambda version: compute())
        return lambda: compute_cached(self.library.get_version())


def get_app_state(app: Flask = current_app) -> AppState:
    """Return the state of `app`, which is by default the app of the current request."""
    state: AppState = app.extensions["eigenlens"]
    return state


app_state = cast(AppState, LocalProxy(get_app_state))  # of the current request, like `flask.current_app`
