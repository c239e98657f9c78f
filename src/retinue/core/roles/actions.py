"""`@action`, in its four types."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, cast, overload

from msgspec import Struct

from retinue.core.data.effects import Hook
from retinue.core.models.configuration import ModelLike
from retinue.core.net.auth import Auth
from retinue.core.roles.direct import guarded
from retinue.core.tools.declaring import check_options, declare
from retinue.core.tools.tool import ActionType, ToolOptions

F = TypeVar("F", bound=Callable[..., Any])


class Endpoint(Struct, frozen=True):
    """The target of a `WEB_SERVICE` action."""

    method: str
    path: str
    base_url: str | Hook | None
    auth: Auth | None
    query: tuple[str, ...]
    headers: Mapping[str, str]


class ModelTask(Struct, frozen=True):
    """The target of an `LLM` action."""

    model: ModelLike | None
    fallback: bool


class MCPTarget(Struct, frozen=True):
    """The target of an `MCP_TOOL` action."""

    server: Any
    tool: str


class _Action:
    """Declare a method of a role as an action, which is a tool that can use the role's state.

    `@action` runs the method itself, and takes every option that `@tool` explains. `@action.http`,
    `@action.llm` and `@action.mcp` declare actions that something else carries out. The actions of
    a role that has state run one at a time, and one that raises leaves the state as it was.
    """

    @overload
    def __call__(self, method: F, /) -> F: ...
    @overload
    def __call__(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def __call__(self, method: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Declare an action that runs the method itself. It takes the options of `@tool`."""
        decorate = _decorator(ActionType.LOCAL, None, options)
        return decorate if method is None else decorate(method)

    def http(
        self,
        method: str,
        path: str,
        *,
        base_url: str | Hook | None = None,
        auth: Auth | None = None,
        query: Sequence[str] = (),
        headers: Mapping[str, str] | None = None,
        **options: Unpack[ToolOptions],
    ) -> Callable[[F], F]:
        """An action that calls an HTTP endpoint. The method's body does not run.

        Args:
            method: GET and HEAD are reads, and anything else is a write, unless `effect` is given.
            path: A path or whole URL. Each `{name}` in it takes that argument.
            base_url: A URL, or a function of `self` or `ctx`. Defaults to `self.base_url`.
            auth: How to sign in, from the environment.
            query: Arguments for the query string, where the others make a JSON body.
            headers: Sent with every request.
            options: As for `@action`.
        """
        method = method.upper()
        options.setdefault("effect", "read" if method in ("GET", "HEAD") else "write")
        in_query = (query,) if isinstance(query, str) else tuple(query)
        endpoint = Endpoint(method, path, base_url, auth, in_query, headers or {})
        return _decorator(ActionType.WEB_SERVICE, endpoint, options)

    @overload
    def llm(self, method: F, /) -> F: ...
    @overload
    def llm(
        self,
        /,
        *,
        model: ModelLike | None = None,
        fallback: bool = False,
        **options: Unpack[ToolOptions],
    ) -> Callable[[F], F]: ...
    def llm(
        self,
        method: Any = None,
        /,
        *,
        model: ModelLike | None = None,
        fallback: bool = False,
        **options: Unpack[ToolOptions],
    ) -> Any:
        """An action that a model carries out, with the docstring as its task.

        Args:
            method: The method, when there are no options.
            model: Defaults to the role's model, and then the agent's.
            fallback: Run the method's body if the model fails.
            options: As for `@action`.
        """
        # The child conversation resumes where it stopped, but a fallback body would run again.
        options.setdefault("effect", "write" if fallback else "idempotent")
        decorate = _decorator(ActionType.LLM, ModelTask(model, fallback), options)
        return decorate if method is None else decorate(method)

    def mcp(self, server: Any, tool: str = "", **options: Unpack[ToolOptions]) -> Callable[[F], F]:
        """An action that calls a tool of an MCP server. The method's body does not run.

        Args:
            server: An `MCPToolkit`, or a function of `self` or `ctx` that returns one.
            tool: The server's name for the tool. Defaults to the action's.
            options: As for `@action`.
        """
        options.setdefault("untrusted", True)
        return _decorator(ActionType.MCP_TOOL, MCPTarget(server, tool), options)


def _decorator(kind: ActionType, target: Any, options: Mapping[str, Any]) -> Callable[[F], F]:
    check_options(options)

    def decorate(method: F) -> F:
        # Anything else is no method, and is refused when its tool is made.
        if inspect.isfunction(method) and not _is_generator(method):
            method = cast(F, guarded(method, kind, options))
        return declare(method, {**options, "type": kind, "target": target})

    return decorate


def _is_generator(method: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method)


action = _Action()
