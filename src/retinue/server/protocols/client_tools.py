"""Tools that a client declares with its message, and runs itself."""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, Struct

from retinue import Pending, ToolSpec
from retinue.server.turns import jobs

MAX_TOOLS = 128

ToolName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class Declaration(Struct, frozen=True, kw_only=True):
    """What a tool does, and the JSON Schema of its arguments."""

    description: str | None = None
    parameters: dict[str, Any] | None = None

    def spec(self, name: str) -> ToolSpec:
        """The tool as the model is offered it."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        return ToolSpec(name, self.description or "", parameters)


class NamedDeclaration(Declaration, frozen=True, kw_only=True):
    """A tool that runs in the client."""

    name: ToolName


def specs(tools: Iterable[NamedDeclaration]) -> tuple[ToolSpec, ...]:
    """The tools as the model is offered them."""
    return tuple(tool.spec(tool.name) for tool in tools)


def client_calls(items: Iterable[Pending]) -> list[Pending]:
    """The items that wait for a client to run its tool."""
    return [item for item in items if item.kind == "client"]


def call_id(item: Pending) -> str:
    """What a client knows an item's call by. It has not seen the calls of a sub-agent."""
    return item.id if item.path or not item.call_id else item.call_id


def tool_call(id: str, tool: str, arguments: str) -> dict[str, Any]:
    """A call, as an assistant's message holds it in OpenAI's protocol and in AG-UI."""
    return {"id": id, "type": "function", "function": {"name": tool, "arguments": arguments}}


def client_result(item: Pending, result: Any, error: str | None = None) -> jobs.Decide:
    """The decision that gives a client's result, or its error, to the call that waits for it."""
    if error is not None:
        return jobs.Decide(item.id, "deny", reason=error)
    return jobs.Decide(item.id, "resolve", result=result)
