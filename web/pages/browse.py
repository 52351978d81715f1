"""The Browse page: images by date, tag and directory, with no query."""

from itertools import groupby

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from ..openapi import parse_request
from ..schemas import FilterParameters, PageRequest
from ..state import app_state
from .controls import list_directory_options

blueprint = Blueprint("browse", __name__, url_prefix="/browse")

PAGE_SIZE = 96


@blueprint.get("")
def show_images() -> ResponseReturnValue:
    """Render one page of the images that match the request's filters, grouped by month."""
    parameters, page_number = parse_request(FilterParameters), parse_request(PageRequest).page
    images = app_state.browse_images(parameters, PAGE_SIZE + 1, (page_number - 1) * PAGE_SIZE)
    return render_template(
        "browse.html",
        parameters=parameters,
        page_number=page_number,
        has_more=len(images) > PAGE_SIZE,
        images_by_month=[
            (month, list(group)) for month, group in groupby(images[:PAGE_SIZE], lambda image: (image.taken or "")[:7])
        ],
        counts_by_year=[
            (year, dict(group))
            for year, group in groupby(app_state.get_month_counts().items(), lambda pair: pair[0][:4])
        ],
        directory_options=list_directory_options(parameters.folder),
    )
