"""Data for the controls that several pages share: pagination and the directory selector."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Generic, TypeVar

from ..openapi import parse_request
from ..schemas import PageRequest
from ..state import app_state

T = TypeVar("T")
_MAX_DIRECTORY_OPTIONS = 500


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a list.

    Attributes:
        items: The items on this page.
        number: The page's number, counted from 1.
        page_count: The number of pages, at least 1.
    """

    items: Sequence[T]
    number: int
    page_count: int


def get_requested_page(items: Sequence[T], page_size: int) -> Page[T]:
    """Return the requested page of `items`, with `page_size` items per page.

    A number past the end selects the last page, because a list can shrink between requests.
    """
    page_count = max(math.ceil(len(items) / page_size), 1)
    number = min(parse_request(PageRequest).page, page_count)
    return Page(items[(number - 1) * page_size : number * page_size], number, page_count)


def list_directory_options(selected_id: int | None) -> list[tuple[int, str]]:
    """Return the id and label of the shallowest directories, sorted by path, always including `selected_id`.

    The list is empty if the library has fewer than two directories.
    """
    directories = app_state.list_directories()
    if len(directories) < 2:
        return []
    by_depth = sorted(directories, key=lambda directory: (directory.id != selected_id, directory.path.count(os.sep)))
    options = sorted(by_depth[:_MAX_DIRECTORY_OPTIONS], key=lambda directory: directory.path.casefold().split(os.sep))
    first_path = PurePath(options[0].path)
    has_single_root = all(PurePath(directory.path).is_relative_to(first_path) for directory in options)

    def shorten_path(path: str) -> str:
        return str(PurePath(path).relative_to(first_path.parent)) if has_single_root else path

    return [(directory.id, f"{shorten_path(directory.path)} ({directory.images:,})") for directory in options]
