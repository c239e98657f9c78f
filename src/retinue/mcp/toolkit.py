"""`MCPToolkit`: a server's tools, for any agent, loop or thread."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from msgspec import structs

from retinue import Context, Message, Tool, ToolOutput
from retinue._support.extras import needs_extra
from retinue._support.runtime import blocking, in_thread
from retinue.mcp.settings import MCPOptions, StrPath, read_settings
from retinue.mcp.translation import (
    for_model,
    is_offered,
    overrides_for,
    tool_options,
    warn_of_unknown_names,
)

if TYPE_CHECKING:
    from mcp import types

    from retinue.mcp.client.pool import Pool
    from retinue.mcp.client.proxy import ServerProxy
    from retinue.mcp.client.session import Listing

_CONTEXT = "retinue context"
_URI = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}


class MCPToolkit:
    """The tools of one MCP server: a `command` to run, or a `url`.

    It connects on first use, reconnects when it has to, and stops its process when the agent
    closes or the program ends. Each user has their own connection, unless it is `shared`. A
    method's `context` says which user the request is for.
    """

    def __init__(
        self,
        command: Sequence[StrPath] | str | None = None,
        *,
        url: str | None = None,
        **options: Unpack[MCPOptions],
    ) -> None:
        self.settings = read_settings(command, url, options)
        self._pool: Pool | None = None
        self._lock = threading.Lock()
        self._built: weakref.WeakKeyDictionary[Listing, dict[str, Tool]]
        self._built = weakref.WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"MCPToolkit({self.settings.label!r})"

    async def list_tools(self, context: Context[Any] | None = None, /) -> list[Tool]:
        """The tools. One whose name the agent has twice gets its server's name in front."""
        own, others = _neighbours(self, context)
        tools = await self._tools(context)
        taken = tools.keys() & own
        for other in others:
            taken |= tools.keys() & await other._tools(context)
        if not taken:
            return list(tools.values())
        name = self.settings.name
        if any(other.settings.name == name for other in others):
            name += f"_{self.settings.identity}"
        return [
            structs.replace(tool, name=f"{name}_{tool.name}") if tool.name in taken else tool
            for tool in tools.values()
        ]

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        context: Context[Any] | None = None,
    ) -> ToolOutput:
        """Call a tool by the server's name for it, with no policy or approval in between."""
        with await self._server(context) as server:
            return await server.call_tool(tool, dict(arguments or {}))

    async def list_resources(self, context: Context[Any] | None = None) -> list[dict[str, Any]]:
        """The resources, each with a `uri`, and then the templates, each with a `uriTemplate`."""
        with await self._server(context) as server:
            return await server.list_resources()

    async def read_resource(self, uri: str, context: Context[Any] | None = None) -> ToolOutput:
        """A resource's text, with anything binary in `attachments`."""
        with await self._server(context) as server:
            return await server.read_resource(uri)

    async def list_prompts(self, context: Context[Any] | None = None) -> list[dict[str, Any]]:
        """The prompts, each with its `name` and `arguments`."""
        with await self._server(context) as server:
            return await server.list_prompts()

    async def get_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        context: Context[Any] | None = None,
    ) -> list[Message]:
        """A prompt's messages, as `agent.conversation(history=...)` takes them."""
        with await self._server(context) as server:
            return await server.get_prompt(name, dict(arguments or {}))

    async def close(self) -> None:
        """Disconnect and stop the process. The next use connects again."""
        if self._pool is not None:
            await self._pool.close()

    list_tools_sync = blocking(list_tools)
    call_sync = blocking(call)
    list_resources_sync = blocking(list_resources)
    read_resource_sync = blocking(read_resource)
    list_prompts_sync = blocking(list_prompts)
    get_prompt_sync = blocking(get_prompt)
    close_sync = blocking(close)

    async def _server(
        self, context: Context[Any] | None, *, only_lists: bool = False
    ) -> ServerProxy:
        # Importing the SDK takes most of a second, which other conversations should not feel.
        pool = self._pool or await in_thread(self._open_pool)
        return await pool.server(context, only_lists=only_lists)

    def _open_pool(self) -> Pool:
        with needs_extra("mcp"):
            from retinue.mcp.client.pool import Pool

        with self._lock:
            if self._pool is None:
                self._pool = Pool(self.settings)
                weakref.finalize(self, self._pool.abandon).atexit = False
            return self._pool

    async def _tools(self, context: Context[Any] | None) -> dict[str, Tool]:
        with await self._server(context, only_lists=True) as server:
            listing = await server.listing()
        if listing not in self._built:
            warn_of_unknown_names(self.settings, [item.name for item in listing.tools])
            offered = [item for item in listing.tools if is_offered(self.settings, item.name)]
            tools = [self._tool(item) for item in offered]
            if self.settings.resources:
                tools += self._resource_tools()
            self._built[listing] = {tool.name: tool for tool in tools}
        return self._built[listing]

    def _tool(self, listed: types.Tool) -> Tool:
        async def run(**arguments: Any) -> ToolOutput:
            context = arguments.pop(_CONTEXT, None)
            return for_model(await self.call(listed.name, arguments, context))

        return Tool(function=run, context_parameter=_CONTEXT, **tool_options(self.settings, listed))

    def _resource_tools(self) -> list[Tool]:
        settings = self.settings

        async def list_resources(context: Context[Any]) -> list[dict[str, Any]]:
            return await self.list_resources(context)

        async def read_resource(context: Context[Any], uri: str) -> ToolOutput:
            return for_model(await self.read_resource(uri, context))

        def declare(function: Any, description: str, **options: Any) -> Tool:
            name = function.__name__
            options.update(name=settings.prefix + name, description=description)
            options.update(effect="read", untrusted=True, party=settings.identity)
            options.update(overrides_for(settings, name))
            return Tool(function=function, context_parameter="context", **options)

        lists = f"List the resources of {settings.name}."
        reads = f"Read a resource of {settings.name}."
        return [
            declare(list_resources, lists, echoes=False),
            declare(read_resource, reads, parameters=_URI, fetches="uri", echoes=True),
        ]


def _neighbours(
    toolkit: MCPToolkit, context: Context[Any] | None
) -> tuple[Mapping[str, Tool], list[MCPToolkit]]:
    """The fixed tools, and the other servers, of the agent that asks."""
    turn = context.turn if context else None
    for setup in (turn.setup, turn.opened, *turn.opened.handoffs.values()) if turn else ():
        if toolkit in setup.tools.toolsets:
            servers = [other for other in setup.tools.toolsets if isinstance(other, MCPToolkit)]
            return setup.tools.tools, [other for other in servers if other is not toolkit]
    return {}, []
