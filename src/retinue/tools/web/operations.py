"""An operation of an OpenAPI document as a tool."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from yarl import URL

from retinue import Context, Tool, ToolError
from retinue.core.net.service import Response, Service
from retinue.core.text import json_text, shorten
from retinue.core.tools import Effect
from retinue.tools.support.records import document
from retinue.tools.web import paging
from retinue.tools.web.bodies import BodyWriter
from retinue.tools.web.pages import body_of
from retinue.tools.web.paging import NEXT_PAGE
from retinue.tools.web.request_schemas import RequestSchemas
from retinue.tools.web.spec import Operation, swagger_style
from retinue.tools.web.styles import as_pairs, as_segment

_EFFECTS: dict[str, Effect] = {"GET": "read", "HEAD": "read", "DELETE": "destructive"}
_PLACES = ("path", "query", "header")
_IDEMPOTENCY = ("idempotency-key", "x-idempotency-key")
_OWN_HEADERS = ("accept", "authorization", "content-type", "content-length", "host", *_IDEMPOTENCY)
_PAGING_NAME = re.compile(r"^page$|page_?(token|number|no)|cursor|offset|after|skip|start", re.I)
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_URL_NAME = re.compile(r"(^|[_-])(url|uri)s?$|[a-z](Url|Uri|URL)s?$")
_CONTEXT = "retinue context"
_MAX_DESCRIPTION = 1_000
_OTHER_SERVER = (
    "Nothing was sent: this operation has a server of its own, which the application has not "
    "allowed. It can do so with OpenAPI(servers={{{0!r}: {0!r}}})."
)


def name_of(operation: Operation) -> str:
    """Its id, or else its method and path, in characters that every provider takes."""
    given = operation.details.get("operationId") or f"{operation.method.lower()} {operation.path}"
    return re.sub(r"[^A-Za-z0-9_-]+", "_", str(given)).strip("_")


class Endpoint:
    """Knows where each of a tool's arguments goes in the request.

    Args:
        service: Has the credentials, and no address of its own.
        server: The address that the operation's path is added to. It is empty if the operation
            names a server that the user has not allowed, and then every call is refused.
    """

    def __init__(
        self, schemas: RequestSchemas, operation: Operation, service: Service, server: str
    ) -> None:
        self._spec = schemas.spec
        self._schemas = schemas
        self._operation = operation
        self._service = service
        self._server = server
        self._body = BodyWriter(operation.body, schemas) if operation.body else None
        self._parameters: dict[str, dict[str, Any]] = {}
        for parameter in self._offered():
            name = re.sub(r"[^A-Za-z0-9_.-]+", "_", parameter["name"]).strip("_")
            while not name or name in self._parameters or name == "body":
                name = f"{parameter['in']}_{name}"
            self._parameters[name] = parameter
        self._follows_links = self._may_need_links()

    def tool(self, name: str, untrusted: bool) -> Tool:
        """Only GET and HEAD are taken to change nothing and to show nobody anything."""
        self._name, operation = name, self._operation
        effect = _EFFECTS.get(operation.method, "write")
        said = (operation.details.get(key) for key in ("summary", "description"))
        description = [f"{operation.method} {operation.path}", *dict.fromkeys(filter(None, said))]
        urls = [name for name, parameter in self._parameters.items() if self._is_url(parameter)]
        return Tool(
            name=name,
            description=shorten("\n".join(map(str, description)), _MAX_DESCRIPTION),
            parameters=self._schema(),
            function=self._call,
            context_parameter=_CONTEXT,
            effect=effect,
            untrusted=untrusted,
            # Nothing is known of what an operation does with its arguments, even with a URL.
            echoes=True,
            send=effect != "read" or len(urls) > 1,
            fetches=urls[0] if urls else "",
        )

    def _offered(self) -> Iterator[dict[str, Any]]:
        """The parameters that are the model's to give, and not the application's."""
        auth = self._service.auth
        own = {("header", name.lower()) for name in (*_OWN_HEADERS, *self._service.headers)}
        if auth is not None:
            own |= {("header", auth.name.lower()), ("query", auth.name.lower())}
            own |= {("header", "token"), ("query", "token")} if auth.prefix == "Bearer " else set()
        declared = self._operation.parameters
        for parameter in declared:
            place = parameter["in"]
            if place in _PLACES and (place, parameter["name"].lower()) not in own:
                yield parameter
        known = {parameter["name"] for parameter in declared if parameter["in"] == "path"}
        for name in sorted(set(_PLACEHOLDER.findall(self._operation.path)) - known):
            yield {"name": name, "in": "path", "type": "string"}

    def _may_need_links(self) -> bool:
        """Whether it may give a list in pages, and has no parameter with which to choose one."""
        operation = self._operation
        names = [name for name, one in self._parameters.items() if one["in"] == "query"]
        if operation.method != "GET" or any(map(_PAGING_NAME.search, names)):
            return False
        headers = [name.lower() for one in operation.answers for name in one.get("headers") or ()]
        is_one_thing = operation.path.rstrip("/").endswith("}")
        return NEXT_PAGE not in self._parameters and ("link" in headers or not is_one_thing)

    def _is_url(self, parameter: dict[str, Any]) -> bool:
        schema = self._spec.resolved(_schema_of(parameter))
        form = schema.get("format") if isinstance(schema, dict) else None
        return form in ("uri", "url") or bool(_URL_NAME.search(parameter["name"]))

    def _schema(self) -> dict[str, Any]:
        properties, needed = {}, []
        for name, parameter in self._parameters.items():
            properties[name] = dict(_schema_of(parameter))
            if description := parameter.get("description"):
                properties[name]["description"] = shorten(description, _MAX_DESCRIPTION)
            if parameter.get("required") or parameter["in"] == "path":
                needed.append(name)
        if self._body is not None:
            properties["body"] = self._body.schema
            needed += ["body"] if self._operation.body and self._operation.body.required else []
        if self._follows_links:
            properties[NEXT_PAGE] = {"type": "string", "description": "Only if an answer gave it."}
        whole = {"type": "object", "properties": properties, "required": needed}
        return self._schemas.standalone({**whole, "additionalProperties": False})

    async def _call(self, /, **arguments: Any) -> str:
        if not self._server:
            raise ToolError(_OTHER_SERVER.format(self._operation.server.rstrip("/")))
        context: Context[Any] = arguments.pop(_CONTEXT)
        if self._follows_links and (token := arguments.get(NEXT_PAGE)):
            url = paging.saved_link(token, self._name, context)
        else:
            url = self._url(arguments)
        headers, data = self._headers(arguments, context), None
        if self._body is not None and "body" in arguments:
            data, headers["Content-Type"] = await self._body.write(arguments["body"])
        method = self._operation.method
        response = await self._service.request(method, str(url), headers=headers, data=data)
        notes = [*paging.notes_on(response), *self._next_page(response, url, context)]
        # The notes come first, since the model may be shown only the start of a long answer.
        return document(
            "\n".join(f"[{note}]" for note in notes),
            body_of(response) or f"Done ({response.status}).",
        )

    def _given(self, arguments: dict[str, Any], place: str) -> Iterator[tuple[str, Any, Any]]:
        """The name, the value and the style of each argument that goes in one place."""
        for name, parameter in self._parameters.items():
            if parameter["in"] == place and (value := arguments.get(name)) is not None:
                if "content" in parameter:
                    yield parameter["name"], json_text(value), {}
                else:
                    rule = parameter if "schema" in parameter else swagger_style(parameter)
                    yield parameter["name"], value, rule

    def _url(self, arguments: dict[str, Any]) -> URL:
        segments = {}
        for name, value, rule in self._given(arguments, "path"):
            segments[name] = as_segment(name, value, rule, _escaped)
            if not segments[name].strip("."):
                raise ToolError(f"{name} cannot be {value!r}.")
        template = self._operation.path.partition("#")[0]
        if missing := set(_PLACEHOLDER.findall(template)) - segments.keys():
            raise ToolError(f"{', '.join(sorted(missing))} cannot be null.")
        path = _PLACEHOLDER.sub(lambda found: segments[found[1]], template)
        query = [pair for given in self._given(arguments, "query") for pair in as_pairs(*given)]
        return URL(self._server + path, encoded=True).extend_query(query)

    def _headers(self, arguments: dict[str, Any], context: Context[Any]) -> dict[str, str]:
        headers = {
            parameter["name"]: context.idempotency_key
            for parameter in self._operation.parameters
            if parameter["in"] == "header" and parameter["name"].lower() in _IDEMPOTENCY
        }
        accepted = self._spec.accepted_type(self._operation)
        if accepted and "accept" not in map(str.lower, self._service.headers):
            headers["Accept"] = f"{accepted}, */*;q=0.1"
        for name, value, rule in self._given(arguments, "header"):
            headers[name] = as_segment(name, value, rule, str)
            if not headers[name].isprintable():
                raise ToolError(f"{name} cannot hold a line break or a control character.")
        return headers

    def _next_page(self, response: Response, asked: URL, context: Context[Any]) -> list[str]:
        if (link := paging.next_link(response, asked)) is None:
            return []
        if (auth := self._service.auth) is not None and auth.place == "query":
            link = link.without_query_params(auth.name)
        # Following a link sends the keys, so it must stay on the same server.
        if self._follows_links and str(link).startswith(f"{asked.origin()}/"):
            return [paging.by_token(link, self._name, context)]
        queried = {one["name"]: n for n, one in self._parameters.items() if one["in"] == "query"}
        return [paging.by_arguments(link, asked, queried)]


def _escaped(text: str) -> str:
    return quote(text, safe="", errors="backslashreplace")


def _schema_of(parameter: dict[str, Any]) -> Any:
    for media in parameter.get("content", {}).values():
        return media.get("schema", {})
    return parameter.get("schema", parameter)
