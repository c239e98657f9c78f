"""The OpenAPI spec, from the routes' own types."""

import inspect
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Any, get_args

import msgspec
from starlette.responses import Response

from retinue.server.api.routing import ErrorBody, Operation, Owner, Tenant
from retinue.server.turns.address import Name

_PARAMETER = re.compile(r"{(\w+)(?::path)?}")
_JSON = "application/json"
_REFERENCE = "#/components/schemas/{name}"


def build_spec(operations: Sequence[Operation], agents: Iterable[str]) -> dict[str, Any]:
    """An OpenAPI 3.1 document."""
    forms = [ErrorBody]
    for operation in operations:
        forms += [form for form in (operation.body, _json_result(operation)) if form is not None]
    references, components = msgspec.json.schema_components(forms, ref_template=_REFERENCE)
    schemas = dict(zip(forms, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        methods = paths.setdefault(_PARAMETER.sub(r"{\1}", operation.path), {})
        methods[operation.method.lower()] = _describe(operation, schemas, list(agents))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Retinue", "version": version("retinue")},
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json_result(operation: Operation) -> Any:
    returns = operation.returns
    choices = get_args(returns) if isinstance(returns, UnionType) else (returns,)
    return next((form for form in choices if form not in (Response, NoneType)), None)


def _describe(operation: Operation, schemas: dict[Any, Any], agents: list[str]) -> dict[str, Any]:
    content: dict[str, Any] = {media_type: {} for media_type in operation.answers}
    if (result := _json_result(operation)) is not None:
        content = {_JSON: {"schema": schemas[result]}, **content}
    success = {"description": "Done."}
    responses = {"200": {**success, "content": content}} if content else {"204": success}
    failure = {"description": "An error.", "content": {_JSON: {"schema": schemas[ErrorBody]}}}
    described: dict[str, Any] = {
        "operationId": operation.handler.__name__,
        "description": inspect.getdoc(operation.handler) or "",
        "parameters": _parameters(operation, agents),
        "responses": {**responses, "default": failure},
    }
    if operation.body is not None:
        body = {_JSON: {"schema": schemas[operation.body]}}
        described["requestBody"] = {"required": True, "content": body}
    elif operation.takes_file:
        body = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
        described["requestBody"] = {"required": True, "content": body}
    if operation.is_open:
        described["security"] = []
    return described


def _parameters(operation: Operation, agents: list[str]) -> list[dict[str, Any]]:
    parameters = []
    for name in _PARAMETER.findall(operation.path):
        schema = {"enum": agents} if name == "agent" else msgspec.json.schema(Name)
        parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
    if "{conversation}" in operation.path or operation.names_in_body:
        parameters.append({"name": "owner", "in": "query", "schema": msgspec.json.schema(Owner)})
    if operation.names_in_body or not (operation.is_open or operation.action == "use"):
        parameters.append({"name": "tenant", "in": "query", "schema": msgspec.json.schema(Tenant)})
    for field in msgspec.structs.fields(operation.query) if operation.query else ():
        schema = msgspec.json.schema(field.type)
        present = [option for option in schema.get("anyOf", [schema]) if option != {"type": "null"}]
        parameters.append(
            {"name": field.name, "in": "query", "required": field.required, "schema": present[0]}
        )
    return parameters
