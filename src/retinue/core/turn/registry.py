"""An agent's tools, by name."""

from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any, Protocol

from retinue._support.runtime import run_all
from retinue.core.plugins import load_plugin
from retinue.core.roles.role import role_spec
from retinue.core.tools.declaring import as_tool, declared_methods, toolkit_tools
from retinue.core.tools.hooks import check_hooks
from retinue.core.tools.tool import Tool
from retinue.core.turn.context import Context
from retinue.core.turn.offering import as_offered
from retinue.errors import ConfigurationError


class Toolset(Protocol):
    """Tools that are known only at run time. It is asked before every model call, so cache.

    If it has an async `close()`, closing the agent calls it. If its `gives_way` is True, a tool
    whose name is taken is left out, where that is otherwise an error.
    """

    async def list_tools(self, context: Context[Any], /) -> Iterable[Tool | Callable[..., Any]]: ...


class ToolRegistry:
    """Takes tools in every form that `Agent(tools=...)` does, and refuses a duplicate name.

    Once it is frozen, `vary` says whether callers may be offered different tools.
    """

    vary = False

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self.toolsets: list[Toolset] = []
        self.toolkits: list[object] = []
        self._is_frozen = False

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.tools.values())

    def __bool__(self) -> bool:
        return bool(self.tools or self.toolsets)

    def freeze(self) -> None:
        """Refuse any further tool."""
        self._is_frozen = True
        self.vary = bool(self.toolsets) or any(t.when or t.hosted for t in self.tools.values())

    def add(self, source: Any) -> None:
        """Add a function, `Tool`, toolkit, toolset, a plug-in's name, or a list of those."""
        if self._is_frozen:
            raise ConfigurationError(
                "A built agent takes no more tools. Use agent.copy(tools=...)."
            )
        if isinstance(source, FunctionType):
            _insert(self.tools, as_tool(source))
        elif isinstance(source, Tool):
            check_hooks(source)
            _insert(self.tools, source)
        elif isinstance(source, str):
            self.add(load_plugin("toolkits", source)())
        elif isinstance(source, type):
            raise ConfigurationError(
                f"{source.__name__} is a class. Give an instance as a toolkit, or put a role "
                "in `roles`."
            )
        elif isinstance(source, list | tuple):
            for item in source:
                self.add(item)
        elif hasattr(source, "list_tools") or declared_methods(type(source)):
            self._add_toolkit(source)
        elif callable(source):
            _insert(self.tools, as_tool(source))
        else:
            raise ConfigurationError(
                f"A {type(source).__name__} is not a tool: it is no function, and has no @tool "
                "methods."
            )

    def _add_toolkit(self, toolkit: Any) -> None:
        if role_spec(type(toolkit)) is not None:
            raise ConfigurationError(f"{type(toolkit).__name__} is a role. Put it in `roles`.")
        self.toolkits.append(toolkit)
        declared = list(toolkit_tools(toolkit))
        for tool in declared:
            _insert(self.tools, tool)
        if hasattr(toolkit, "list_tools") and "list_tools" not in declared_methods(type(toolkit)):
            self.toolsets.append(toolkit)

    async def resolve(self, context: Context[Any]) -> dict[str, Tool]:
        """The tools that a caller is offered by name, the toolsets' included."""
        tools = dict(self.tools)
        spare: list[Tool] = []
        lists = await run_all(toolset.list_tools(context) for toolset in self.toolsets)
        for toolset, listed in zip(self.toolsets, lists, strict=True):
            for tool in map(_listed_tool, listed):
                if getattr(toolset, "gives_way", False):
                    spare.append(tool)
                else:
                    _insert(tools, tool)
        for tool in spare:
            tools.setdefault(tool.name, tool)
        return await as_offered(tools, context)


def _listed_tool(listed: Any) -> Tool:
    if not (isinstance(listed, Tool) or callable(listed)):
        raise ConfigurationError(f"list_tools gave {listed!r}, which is not a tool.")
    return listed if isinstance(listed, Tool) else as_tool(listed)


def _insert(tools: dict[str, Tool], tool: Tool) -> None:
    if tool.name in tools:
        raise ConfigurationError(
            f"Duplicate tool name: two tools are called {tool.name!r}. Rename one with name=..."
        )
    tools[tool.name] = tool
