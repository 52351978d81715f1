"""Searches on worker processes, each of which opens the library itself."""

from collections.abc import Sequence

from ..errors import ImageError
from ..media.boxes import Box
from ..results import Match
from ..storage.filters import Filter
from ..storage.sessions import LibraryAddress, get_worker_storage
from .engine import search_by_image
from .query import Query, SearchParameters
from .retrieval import Retriever

MIN_PARALLEL_QUERIES = 48  # fewer are answered before the workers would have started

SearchOutcome = list[Match] | ImageError


def search_in_worker(
    address: LibraryAddress,
    parameters: SearchParameters,
    image_filter: Filter,
    box: Box | None,
    queries: Sequence[str | bytes | int],
) -> list[SearchOutcome]:
    """Search the library at `address`, with `parameters`, `image_filter` and `box`, for each of `queries`.

    A query is a path, the bytes of an image file, or an image id.

    Returns:
        For each query, its matches or the reason why it cannot be read.
    """
    outcomes: list[SearchOutcome] = []
    for image in queries:
        try:
            with get_worker_storage(address).open_read_session(image_filter) as session:
                query = (
                    Query.from_library(session, image, box) if isinstance(image, int) else Query.from_image(image, box)
                )
                outcomes.append(search_by_image(Retriever(session), query, parameters))
        except ImageError as error:
            outcomes.append(error)
    return outcomes


def warm_up_worker(address: LibraryAddress) -> None:
    """Load the indexes of the library at `address` and run one search, so that the next is fast."""
    with get_worker_storage(address).open_read_session() as session:
        for record in session.vectors.read_previews(session.catalog.images.sample_ids(1)).values():
            search_by_image(Retriever(session), Query.from_image(record.preview), SearchParameters())
