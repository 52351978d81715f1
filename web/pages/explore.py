"""The Explore page: a map, the eigenimages, the explained variance and the reconstruction of an image."""

import numpy as np
from flask import Blueprint, Response, render_template
from flask.typing import ResponseReturnValue
from PIL import Image

from ...errors import NotFoundError
from ...media.encoding import encode_image
from ...search.components import Components
from ...tools.eigenimages import render_axis, render_vector
from ..openapi import parse_request
from ..schemas import ExploreRequest
from ..state import app_state

blueprint = Blueprint("explore", __name__, url_prefix="/explore")

_EIGENIMAGE_COUNT = 23
_SAMPLE_COUNT = 12
_SPACE_LABELS = {"pixels": "Light and shape", "colour": "Colour", "words": "Subject", "neural": "Kind of thing"}


@blueprint.get("")
def show_components() -> ResponseReturnValue:
    """Render the page for an `ExploreRequest`."""
    parameters, components, sample_ids = (
        parse_request(ExploreRequest),
        app_state.get_components(),
        app_state.library.sample_ids(_SAMPLE_COUNT),
    )
    if components is None or not sample_ids:
        return render_template("explore.html", basis=None)
    basis = components.basis
    return render_template(
        "explore.html",
        basis=basis,
        shape=components.shape,
        variance_ratios=basis.variance_ratios[:_EIGENIMAGE_COUNT].tolist(),
        cumulative_ratios=[0.0, *np.cumsum(basis.variance_ratios).clip(0, 1).round(4).tolist()],
        k=min(parameters.k, basis.rank),
        selected_image=app_state.library.details(sample_ids[0] if parameters.id is None else parameters.id),
        space=parameters.space,
        sample_images=app_state.library.get_many_details(sample_ids),
        space_labels={
            basis.space: _SPACE_LABELS[basis.space]
            for basis in app_state.get_status().bases
            if basis.space in _SPACE_LABELS
        },
    )


@blueprint.get("/components/<id:number>")
def render_component(number: int) -> ResponseReturnValue:
    """Return a PNG of the principal component `number`, counted from 1, or of the mean for 0.

    Raises:
        NotFoundError: The library has no basis yet, or its rank is less than `number`.
    """
    components = _require_components()
    basis, shape = components.basis, components.shape
    if number > basis.rank:
        raise NotFoundError(f"component {number} does not exist: the basis has rank {basis.rank}")
    if number == 0:
        return _build_png_response(render_vector(basis.mean, shape, stretch=True))
    return _build_png_response(render_axis(basis.axes[number - 1], shape))


@blueprint.get("/rebuilt/<id:image_id>")
def render_reconstruction(image_id: int) -> ResponseReturnValue:
    """Return a PNG of the image `image_id` reconstructed from `k` components or, without `k`, of the PCA's input.

    Raises:
        NotFoundError: The library has no basis yet, or `image_id` is unknown.
    """
    parameters, components = parse_request(ExploreRequest), _require_components()
    output_vectors = vectors = components.describe_previews([app_state.library.read_preview(image_id)])
    if "k" in parameters.model_fields_set:
        basis = components.basis.truncate_to_rank(parameters.k)
        output_vectors = basis.reconstruct_vectors(basis.project_vectors(vectors))
    min_value, value_range = vectors.min(), float(np.ptp(vectors))
    return _build_png_response(
        render_vector((output_vectors[0] - min_value) * (255 / (value_range or 1.0)), components.shape)
    )


def _require_components() -> Components:
    if (components := app_state.get_components()) is None:
        raise NotFoundError("the library has no components yet")
    return components


def _build_png_response(image: Image.Image) -> Response:
    return Response(encode_image(image, "PNG"), mimetype="image/png")
