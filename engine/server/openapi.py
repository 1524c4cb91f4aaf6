"""The OpenAPI document, derived from the request types."""

import inspect
from importlib.metadata import version
from typing import Any

import msgspec

from missiond_protocol.api.routes import EVENTS_PATH, ErrorBody, Route, list_routes
from missiond_protocol.feed import Change

type Schema = dict[str, Any]

_ERROR_RESPONSES = {
    400: "The request is wrong in itself.",
    401: "Not signed in.",
    403: "The caller may not do this.",
    404: "There is no such thing.",
    409: "The request does not fit the present state.",
    413: "The body is over 1 MiB.",
    503: "It may work later. Repeat it with the same request id.",
}


def build_openapi_document() -> Schema:
    routes = list_routes()
    types = [
        ErrorBody,
        Change,
        *(kind for route in routes for kind in (route.request_type, route.reply_type)),
    ]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    reference_to = dict(zip(types, references, strict=True))

    paths: dict[str, Schema] = {}
    for route in routes:
        request = schemas.pop(reference_to[route.request_type]["$ref"].rpartition("/")[2])
        operation = _build_operation(route, request, reference_to[route.reply_type])
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "missiond",
            "version": version("missiond"),
            "description": f"Besides these, the WebSocket `{EVENTS_PATH}` sends one `Change` a message.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {
                str(status): {"description": meaning, **_build_json_content(reference_to[ErrorBody])}
                for status, meaning in _ERROR_RESPONSES.items()
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation(route: Route, request: Schema, reply: Schema) -> Schema:
    summary, _, description = inspect.cleandoc(route.request_type.__doc__ or "").partition("\n\n")
    fields: Schema = dict(request["properties"])
    required = [name for name in request["required"] if name not in route.path_fields]
    parameters = [
        _build_parameter(name, "path", fields.pop(name), required=True) for name in route.path_fields
    ]
    operation = {
        "operationId": route.request_type.__name__,
        "tags": [route.request_type.__module__.rpartition(".")[2]],
        "summary": summary,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", **_build_json_content(reply)},
            **{str(status): {"$ref": f"#/components/responses/{status}"} for status in _ERROR_RESPONSES},
        },
    }
    if description:
        operation["description"] = description
    if not route.has_body:
        parameters += [
            _build_parameter(name, "query", _remove_null(schema), required=name in required)
            for name, schema in fields.items()
        ]
    elif fields:
        body = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
        operation["requestBody"] = {"required": bool(required), **_build_json_content(body)}
    return operation


def _build_parameter(name: str, location: str, schema: Schema, *, required: bool) -> Schema:
    return {"name": name, "in": location, "required": required, "schema": schema}


def _remove_null(schema: Schema) -> Schema:
    """Remove null from `schema`, since a query parameter is omitted instead."""
    if "anyOf" not in schema:
        return schema
    (option,) = (option for option in schema["anyOf"] if option != {"type": "null"})
    return {key: value for key, value in (schema | option).items() if key not in ("anyOf", "default")}


def _build_json_content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
