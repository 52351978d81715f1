"""Route declarations that both validate requests and generate the OpenAPI document."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from importlib.metadata import version
from typing import Any, TypeVar, get_origin

from apispec import APISpec
from flask import Blueprint, request
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from ..errors import InputError
from . import schemas

ModelT = TypeVar("ModelT", bound=BaseModel)
View = Callable[..., ResponseReturnValue]
Responses = Mapping[int, type | str]  # by status: a model or a dataclass, or a media type

_PATH_ID_PATTERN = re.compile(r"<id:(\w+)>")


def parse_request(model: type[ModelT], *, strict: bool = False) -> ModelT:
    """Validate the query string, form, files and JSON body of the current request.

    Args:
        model: The pydantic model of the request.
        strict: Reject unknown fields, as the API does. Pages ignore them.

    Returns:
        An instance of `model`.

    Raises:
        InputError: The body is not a JSON object, or a field is invalid. The message names up to five fields.
    """
    list_fields = {name for name, field in model.model_fields.items() if get_origin(field.annotation) is list}
    submitted: list[tuple[str, list[Any]]] = [
        *((name, list(filter(None, texts))) for name, texts in request.values.lists()),
        *request.files.lists(),
    ]
    fields: dict[str, Any] = {
        name: values if name in list_fields else values[0] for name, values in submitted if values
    }
    fields.pop("token", None)
    if request.is_json and request.method == "POST":
        body = request.get_json(silent=True)
        if not isinstance(body, dict):
            raise InputError("the body is not a JSON object")
        fields.update(body)
    try:
        return model.model_validate(fields, extra=None if strict else "ignore")
    except ValidationError as error:
        reasons = (
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg'].removeprefix('Value error, ')}"
            for detail in error.errors()[:5]
        )
        raise InputError("; ".join(reasons)) from error


def _get_schema_name(model: type) -> str:
    """Return the name under which `model` is published: its pydantic `title`, or else its class name."""
    return str(getattr(model, "model_config", {}).get("title", model.__name__))


class _SchemaGenerator(GenerateJsonSchema):
    """Names each definition with `_get_schema_name`."""

    def normalize_name(self, name: str) -> str:
        """Map the class `name` of a model in `schemas` to its published name."""
        return _get_schema_name(getattr(schemas, name)) if hasattr(schemas, name) else super().normalize_name(name)


@dataclass(frozen=True)
class _Operation:
    operation_id: str
    method: str
    rule: str
    view: View
    request_model: type[BaseModel] | None
    responses: Responses


class ApiRouter:
    """Registers validated routes on `blueprint`, and describes them in an OpenAPI document."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._operations: list[_Operation] = []

    def add_route(
        self,
        method: str,
        rule: str,
        operation_id: str,
        *,
        request_model: type[BaseModel] | None = None,
        responses: Responses,
    ) -> Callable[[View], View]:
        """Return a decorator that registers a view, whose docstring becomes the operation's summary and description.

        Args:
            method: The HTTP method.
            rule: The Flask URL rule, relative to the blueprint.
            operation_id: The published `operationId`, which is also the Flask endpoint.
            request_model: If given, a validated instance of it is the view's first argument.
            responses: The model, dataclass or media type of each status code.
        """

        def register_view(view: View) -> View:
            @wraps(view)
            def validate_and_call(**path_parameters: int) -> ResponseReturnValue:
                return (
                    view(parse_request(request_model, strict=True), **path_parameters)
                    if request_model
                    else view(**path_parameters)
                )

            self._operations.append(_Operation(operation_id, method, rule, view, request_model, responses))
            self._blueprint.add_url_rule(rule, operation_id, view_func=validate_and_call, methods=[method])
            return view

        return register_view

    def build_document(self, *, prefix: str, needs_token: bool) -> dict[str, Any]:
        """Return the OpenAPI 3.1 document for an app at `prefix`. `needs_token` adds bearer authentication."""
        spec = APISpec(
            "eigenlens",
            version("eigenlens"),
            "3.1.0",
            servers=[{"url": prefix or "/"}],
            security=[{"token": []}] if needs_token else [],
        )
        spec.components.security_scheme("token", {"type": "http", "scheme": "bearer"})
        models = {
            response_type
            for operation in self._operations
            for response_type in operation.responses.values()
            if not isinstance(response_type, str)
        }
        _, definitions = TypeAdapter.json_schemas(
            [
                (model, "serialization", TypeAdapter(model))
                for model in sorted(models | {schemas.ErrorResponse}, key=str)
            ],
            ref_template="#/components/schemas/{model}",
            schema_generator=_SchemaGenerator,
        )
        for name, schema in definitions["$defs"].items():
            spec.components.schema(name, schema)
        for operation in self._operations:
            path = (
                f"{self._blueprint.url_prefix}{_PATH_ID_PATTERN.sub(lambda match: f'{{{match[1]}}}', operation.rule)}"
            )
            spec.path(path, operations={operation.method.lower(): _describe_operation(operation)})
        return spec.to_dict()


def _describe_operation(operation: _Operation) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(operation.view) or "").partition("\n\n")
    responses = {
        str(status): _describe_response("Done.", response_type) for status, response_type in operation.responses.items()
    }
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": TypeAdapter(schemas.Id).json_schema()}
        for name in _PATH_ID_PATTERN.findall(operation.rule)
    ]
    specification = {
        "operationId": operation.operation_id,
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "responses": responses | {"default": _describe_response("Refused, with the reason.", schemas.ErrorResponse)},
    }
    if operation.request_model is None:
        return specification
    schema = operation.request_model.model_json_schema()
    for field in schema["properties"].values():  # a form can omit a field, but cannot send null
        field.update(field.pop("anyOf", [{}])[0])
        if field.get("default", 0) is None:
            del field["default"]
    if operation.method == "GET":
        parameters.extend(
            {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": field}
            for name, field in schema["properties"].items()
        )
        return specification
    has_uploads = any(field.get("items", field).get("format") == "binary" for field in schema["properties"].values())
    media_type = "multipart/form-data" if has_uploads else "application/json"
    return specification | {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def _describe_response(description: str, response_type: type | str) -> dict[str, Any]:
    content = (
        {response_type: {}}
        if isinstance(response_type, str)
        else {"application/json": {"schema": _get_schema_name(response_type)}}
    )
    return {"description": description, "content": content}
