"""The Recognise page. The browser uploads each webcam frame as a separate request."""

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from ...media.encoding import build_data_url
from ...media.image import decode_image
from ..images import MAX_SIDE_PIXELS, create_thumbnail
from ..openapi import parse_request
from ..schemas import RecognitionRequest
from ..state import app_state

blueprint = Blueprint("recognition", __name__, url_prefix="/recognize")


@blueprint.get("")
def show_form() -> ResponseReturnValue:
    """Render the page with no result.

    Raises:
        NotFoundError: No model is loaded.
    """
    return render_template("recognition.html", model=app_state.model or app_state.get_recognizer(), image_url=None)


@blueprint.post("")
def recognize_upload() -> ResponseReturnValue:
    """Render the detections or the predicted class for a `RecognitionRequest`.

    Raises:
        ImageError: The upload cannot be decoded.
        NotFoundError: No model is loaded.
    """
    parameters, context = parse_request(RecognitionRequest), dict[str, object]()
    if app_state.has_detector:
        image = decode_image(parameters.image).image
        context = {"detections": app_state.get_detector().detect(image), "image_size": image.size}
    else:
        result = app_state.get_recognizer().recognize(parameters.image, parameters.box, k=parameters.k)
        context = {"recognition": result.to_dict(thumbnails=True)}
    image_url = build_data_url(create_thumbnail(parameters.image, MAX_SIDE_PIXELS["small"])[0])
    return render_template("recognition.html", model=app_state.model, image_url=image_url, **context)
