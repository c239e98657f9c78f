"""Publishes an agent's tools, resources and prompts as an MCP server's.

Every call is a turn, so it passes the whole pipeline. Everything that a client is shown has passed
the agent's view: replies and events on their way here, and errors, items and old results
in this package.
"""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from retinue import (
    Agent,
    Conversation,
    DecisionError,
    LimitExceeded,
    Middleware,
    RetinueError,
    Tool,
    ToolError,
    ToolOutput,
    TurnCancelled,
    User,
)
from retinue.mcp.server.calling import ClientCall, failure, json_value, report
from retinue.mcp.server.catalogue import Catalogue
from retinue.mcp.server.observer import CallObserver
from retinue.mcp.server.questions import AnswersNeeded, Approves, Questions

logger = logging.getLogger("retinue.mcp")

Request = ServerRequestContext[Any]
Identify = Callable[[Request], tuple[User, str]]

_TASK = {
    "type": "object",
    "properties": {
        "task": {"type": "string", "minLength": 1, "description": "What to ask or have done."},
        "thread": {
            "type": "string",
            "maxLength": 100,
            "description": "Tasks under one name share a history. Use a new name to start afresh.",
        },
    },
    "required": ["task"],
    "additionalProperties": False,
}


class Publisher:
    """`identify` gives a request's user, and the id of the conversation that is theirs.

    `approves` says whether a user has the right to approve an item.
    """

    def __init__(self, agent: Agent, identify: Identify, approves: Approves) -> None:
        self._approves = approves
        self._agent = agent
        self._identify = identify
        self._itself = _agent_tool(agent)
        self._listed: dict[str, dict[str, Any]] = {}
        self.server: Server[Any] = Server(
            agent.name,
            version=version("retinue"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=self._schema_of,
            **Catalogue(agent, self._fetch).handlers(),
        )
        self.server.middleware.append(_report_errors)

    def _schema_of(self, name: str) -> dict[str, Any] | None:
        """For the SDK, which checks `Mcp-Param-*` headers against the arguments that they copy."""
        tool = self._agent.setup.tools.tools.get(name)
        return tool.parameters if tool and not tool.hidden else self._listed.get(name)

    async def _published(self, user: User, conversation: Conversation) -> dict[str, Tool]:
        published = {tool.name: tool for tool in await conversation.tools(user=user)}
        return published | ({self._itself.name: self._itself} if self._itself else {})

    async def _list_tools(self, request: Request, params: Any) -> types.ListToolsResult:
        user, conversation = self._identify(request)
        tools = await self._published(user, self._agent.conversation(conversation))
        self._listed.update({name: tool.parameters for name, tool in tools.items()})
        return types.ListToolsResult(tools=[_describe(tool) for tool in tools.values()])

    async def _call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        user, conversation_id = self._identify(request)
        conversation = self._agent.conversation(conversation_id)
        tools = await self._published(user, conversation)
        if params.name not in tools:
            message = f"There is no tool {params.name!r}. The tools are: {', '.join(tools)}."
            raise MCPError(types.INVALID_PARAMS, message)
        tool, observer = tools[params.name], CallObserver(request, params.name)
        questions = Questions(request, params, user, self._approves)
        call = ClientCall(conversation, user, tool, params.arguments or {}, observer, questions)
        try:
            if tool is self._itself:
                return await call.chat()
            if self._needs_no_history(tool):
                async with self._apart() as call.conversation:
                    return await call.run(is_apart=True)
            return await call.run()
        except AnswersNeeded as asking:
            return asking.result
        except RetinueError as error:
            report(request, "failed")
            return failure(self._explain(tool, error))
        finally:
            await observer.finish()

    async def _fetch(self, request: Request, tool: Tool, arguments: dict[str, Any]) -> ToolOutput:
        """The content of a resource or a prompt."""
        user, conversation_id = self._identify(request)
        own = nullcontext(self._agent.conversation(conversation_id))
        observer = CallObserver(request, tool.name)
        try:
            async with self._apart() if _is_plain_read(tool) else own as conversation:
                reply = await conversation.call(
                    tool.name, arguments, user=user, sink=observer.on_event
                )
        except RetinueError as error:
            code = types.INVALID_PARAMS if isinstance(error, ToolError) else types.INTERNAL_ERROR
            raise MCPError(code, self._explain(tool, error)) from None
        finally:
            await observer.finish()
        if observer.result is None:
            raise MCPError(types.INVALID_REQUEST, f"{tool.name} cannot be read without approval.")
        return ToolOutput(reply.text, observer.result.attachments, json_value(reply, reply.text))

    def _explain(self, tool: Tool, error: RetinueError) -> str:
        if isinstance(error, ToolError | LimitExceeded | TurnCancelled | DecisionError):
            return self._agent.view.text(str(error))
        logger.error("The call of %s failed.", tool.name, exc_info=error)
        return f"The call failed with {type(error).__name__}."

    @asynccontextmanager
    async def _apart(self) -> AsyncIterator[Conversation]:
        conversation = self._agent.conversation()
        try:
            yield conversation
        finally:
            if self._agent.store.durable:
                await conversation.delete()

    def _needs_no_history(self, tool: Tool) -> bool:
        """Such a call need not wait for its turn in the client's conversation."""
        setup = self._agent.setup
        is_watched = setup.policies or setup.handoffs or setup.middleware != Middleware()
        return _is_plain_read(tool) and not is_watched


def _is_plain_read(tool: Tool) -> bool:
    """Whether it neither depends on a conversation nor leaves a mark on one."""
    has_state = tool.role or tool.context_parameter or tool.delegates
    is_guarded = tool.untrusted or tool.send or tool.fetches or tool.approval_rule
    return tool.effect == "read" and not (has_state or is_guarded)


async def _report_errors(ctx: Request, call_next: CallNext) -> HandlerResult:
    try:
        return await call_next(ctx)
    except BaseException:
        report(ctx, "failed")
        raise


def _agent_tool(agent: Agent) -> Tool | None:
    if agent.needs_model:
        return None
    name = f"ask_{agent.name}" if agent.name in agent.setup.tools.tools else agent.name
    description = f"Give a task to the agent {agent.name}. {agent.description}".rstrip()
    return Tool(name=name, description=description, parameters=_TASK, function=agent.chat)


def _describe(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description or tool.name,
        input_schema={**tool.parameters, "type": "object"},
        annotations=types.ToolAnnotations(
            read_only_hint=tool.effect == "read",
            idempotent_hint=tool.effect in ("read", "idempotent"),
            destructive_hint=tool.effect == "destructive",
            open_world_hint=True if tool.send or tool.fetches else None,
        ),
    )
