"""Any API that has an OpenAPI document, as a toolkit."""

import os
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import structs

from retinue import Auth, ConfigurationError, Context, Tool, ToolError
from retinue._support.html import absolute
from retinue._support.runtime import in_thread
from retinue.core.net.http import parse_url
from retinue.core.net.service import Service
from retinue.core.tools import as_tool
from retinue.tools.search import ToolSearch
from retinue.tools.support.toolkit import setting
from retinue.tools.web.operations import Endpoint, name_of
from retinue.tools.web.request_schemas import RequestSchemas
from retinue.tools.web.spec import Operation, Spec

MAX_LISTED = 40


class OpenAPI:
    """Makes a tool of each operation in an OpenAPI 3 or Swagger 2 document.

    Args:
        spec: A file in JSON or YAML, its URL, or the data itself.
        base_url: The server, in place of the document's.
        servers: For operations that name a server of their own: the address to use for each.
        include: Patterns, such as `list_*`, for the names or tags of the operations to offer.
        read_only: Offer only GET and HEAD.
        prefix: Goes before each tool's name.
        search: Whether the model searches the tools instead of getting all. By default, over 40.
        untrusted: Whether answers may hold strangers' text.
    """

    def __init__(
        self,
        spec: str | os.PathLike[str] | dict[str, Any] | None = None,
        *,
        base_url: str | None = None,
        servers: Mapping[str, str] | None = None,
        auth: Auth | None = None,
        headers: Mapping[str, str] | None = None,
        include: Collection[str] = ("*",),
        read_only: bool = False,
        prefix: str = "",
        search: bool | None = None,
        untrusted: bool = True,
    ) -> None:
        self._service = Service("", auth=auth, headers=headers, follow=True)
        self._base_url = (base_url or "").rstrip("/")
        self._servers = {own.rstrip("/"): url.rstrip("/") for own, url in (servers or {}).items()}
        self._include = [include] if isinstance(include, str) else list(include)
        self._read_only = read_only
        self._prefix = prefix
        self._wants_search = search
        self._untrusted = untrusted
        self._tools: list[Tool] = []
        self._search: ToolSearch | None = None
        self._url = ""
        if isinstance(spec, dict):
            self._load(spec)
            return
        location = setting(os.fspath(spec or ""), "OPENAPI_SPEC", "spec")
        if location.startswith(("http://", "https://")):
            self._url = location
            return
        try:
            self._load(Path(location).read_text("utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise ConfigurationError(f"Cannot read the OpenAPI document: {error}") from None

    async def list_tools(self, context: Context[Any]) -> list[Tool]:
        """All the operations, or a search tool and those that it has found."""
        if not self._tools:
            try:
                response = await Service(self._url, follow=True).request("GET", "")
            except ToolError as error:
                raise ConfigurationError(f"Cannot get the OpenAPI document: {error}") from None
            await in_thread(self._load, response.text)
        if self._search is None:
            return self._tools
        return [self._finder, *await self._search.list_tools(context)]

    def _load(self, source: str | dict[str, Any]) -> None:
        spec = Spec(source)
        schemas = RequestSchemas(spec)
        tools: dict[str, Tool] = {}
        try:
            base = self._base_url or self._server(spec)
            operations = list(spec.operations())
            own_servers = {(operation.server or "").rstrip("/") for operation in operations}
            if unused := self._servers.keys() - own_servers:
                raise ConfigurationError(
                    f"`servers` has {min(unused)!r}, which is no operation's own server. To "
                    "replace the document's main server, give `base_url=`."
                )
            for operation in filter(self._is_wanted, operations):
                name = self._prefix + name_of(operation)
                while name in tools:
                    name += f"_{operation.method.lower()}"
                server = self._server_of(operation, spec, base)
                endpoint = Endpoint(schemas, operation, self._service, server)
                tools[name] = endpoint.tool(name, self._untrusted)
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            raise ConfigurationError(f"The OpenAPI document is malformed: {error!r}.") from error
        if not tools:
            raise ConfigurationError("No operation of the OpenAPI document is included.")
        if len(tools) > MAX_LISTED if self._wants_search is None else self._wants_search:
            self._search = ToolSearch(list(tools.values()))
            finder = as_tool(self._search.search_tools)
            title = spec.data.get("info", {}).get("title", "an API")
            self._finder = structs.replace(
                finder,
                name=f"{self._prefix}search_operations",
                description=f"Find tools among the {len(tools)} operations of {title}.",
            )
        self._tools = list(tools.values())

    def _server(self, spec: Spec) -> str:
        server = absolute(self._url, spec.server).rstrip("/")
        if not server.startswith(("http://", "https://")):
            raise ConfigurationError("The OpenAPI document names no server. Give `base_url=`.")
        # Whoever can change a remote document must not get to say where the keys go.
        if self._url and parse_url(server).origin() != parse_url(self._url).origin():
            raise ConfigurationError(
                f"The OpenAPI document names another server. To use it, give base_url={server!r}."
            )
        return server

    def _server_of(self, operation: Operation, spec: Spec, base: str) -> str:
        """Empty if the operation names a server that the user has not agreed to."""
        if not operation.server:
            return base
        if allowed := self._servers.get(operation.server.rstrip("/")):
            return allowed
        usual = absolute(self._url or base, spec.server).rstrip("/")
        own = absolute(self._url or usual, operation.server).rstrip("/")
        if not own.startswith(("http://", "https://")):
            return ""
        # What the document puts on its main server moves with `base_url`.
        for old, new in ((usual, base), (_origin(usual), _origin(base))):
            if f"{own}/".startswith(f"{old}/"):
                return new + own.removeprefix(old)
        is_users_own = not (self._url or self._base_url)
        return own if is_users_own or _origin(own) == _origin(base) else ""

    def _is_wanted(self, operation: Operation) -> bool:
        if self._read_only and operation.method not in ("GET", "HEAD"):
            return False
        names = [name_of(operation), *operation.details.get("tags", ())]
        return any(fnmatchcase(name, pattern) for name in names for pattern in self._include)


def _origin(url: str) -> str:
    return "/".join(url.split("/")[:3])
