"""One `tools/call`, from its turn, through any questions, to its result."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from mcp import types
from mcp.server.context import ServerRequestContext

from retinue import Conversation, Message, Pending, Reply, Tool, ToolCall, ToolError, User
from retinue.core.text import json_text
from retinue.core.tools import validate
from retinue.mcp.content import write_content
from retinue.mcp.server.observer import CallObserver
from retinue.mcp.server.questions import Questions
from retinue.mcp.server.repeats import RepeatedCall

logger = logging.getLogger("retinue.mcp")

_ASK_AGAIN = "To learn how it ends, make the same call later: that does not run it twice."
_SETTLED = "This answers a question that is no longer open, so nothing has run anew."


@dataclass
class ClientCall:
    """A client's call of a tool, or of the agent itself."""

    conversation: Conversation
    user: User
    tool: Tool
    given: Any
    observer: CallObserver
    questions: Questions

    async def chat(self) -> types.CallToolResult:
        """Give the agent a task, or go on with the one that the client's answers are for."""
        conversation, questions, tool = self.conversation, self.questions, self.tool
        arguments = validate(tool.arguments, tool.parameters, json_text(self.given)).values
        if thread := arguments.get("thread"):
            conversation = conversation.agent.conversation(f"{conversation.id}:{thread}")
        sink = self.observer.on_event if self.observer.wants_progress else None
        start = time.time()

        def is_asked(item: Pending) -> bool:
            """An item of an earlier task is not, since its reply would replace this one's."""
            is_own = item.id in questions.earlier or (item.created_at or 0) >= start
            return is_own and questions.is_open(item)

        if questions.is_retry:
            report(self.observer.request, "repeat")
            reply: Reply[Any] = Reply("", pending=await conversation.pending())
            if not any(map(is_asked, reply.pending)):
                return failure(_SETTLED)
        else:
            reply = await conversation.chat(arguments["task"], user=self.user, sink=sink)
        while items := list(filter(is_asked, reply.pending)):
            reply = await questions.settle_one(conversation, items, sink) or reply
        waits = [_waiting(item, conversation, "Do not repeat it.") for item in reply.pending]
        lines = [reply.text, *waits]
        return types.CallToolResult(content=write_content("\n".join(filter(None, lines))))

    async def run(self, *, is_apart: bool = False) -> types.CallToolResult:
        """Call the tool, unless the same call is under way. One that `is_apart` cannot wait."""
        conversation, observer = self.conversation, self.observer
        repeat = RepeatedCall(conversation, self.tool, self.given)
        if not is_apart and (earlier := await repeat.earlier()):
            report(observer.request, "repeat")
            if isinstance(earlier, Pending):
                return await self._after_questions(repeat, [earlier])
            return self._result(
                earlier, "This did not run anew. The same call had waited, and ended so:\n"
            )
        if self.questions.is_retry:
            report(observer.request, "failed")
            return failure(_SETTLED)
        reply = await conversation.call(
            self.tool.name, self.given, user=self.user, sink=observer.on_event
        )
        if observer.result is not None:
            text = observer.result.text
            return types.CallToolResult(
                content=write_content(text, observer.result.attachments),
                structured_content=_structured(reply, text),
            )
        if is_apart:
            return failure(f"{self.tool.name} reads without a conversation, so it cannot wait.")
        for item in observer.waiting:
            await repeat.remember(item, self.given)
        return await self._after_questions(repeat, observer.waiting or reply.pending)

    async def _after_questions(
        self, repeat: RepeatedCall, waiting: list[Pending]
    ) -> types.CallToolResult:
        conversation, questions = self.conversation, self.questions
        while items := [item for item in waiting if questions.is_open(item)]:
            reply = None
            # A denial or a failure is stored as the call's result, and is told from there.
            with suppress(ToolError):
                reply = await questions.settle_one(conversation, items, self.observer.on_event)
            news = await repeat.earlier()
            if isinstance(news, Message):
                return self._result(news, reply=reply)
            if news is None:
                return failure(_SETTLED)
            waiting = [news]
        # The operator is told when an item arises, and not each time that a client asks again.
        for item in waiting if self.observer.waiting else ():
            logger.warning("%s waits for you in the conversation %s.", item.tool, conversation.id)
        return failure("\n".join(_waiting(item, conversation) for item in waiting))

    def _result(
        self, stored: Message, heading: str = "", reply: Reply[Any] | None = None
    ) -> types.CallToolResult:
        # The view needs the call beside its result, to tell whether that is an unreviewed answer.
        asked = Message("assistant", tool_calls=(ToolCall(stored.call_id, self.tool.name),))
        shown = self.conversation.agent.view.messages([asked, stored])[-1]
        return types.CallToolResult(
            content=write_content(heading + shown.text, shown.attachments),
            structured_content=reply and _structured(reply, shown.text),
            is_error=stored.is_error,
        )


def report(request: ServerRequestContext[Any], what: Literal["failed", "repeat"]) -> None:
    """Tell outer HTTP middleware, such as a paywall, what MCP's status of 200 does not."""
    scope = getattr(request.request, "scope", {})
    scope.get("retinue.outcome", {})[what] = True


def failure(text: str) -> types.CallToolResult:
    """A result that is an error."""
    return types.CallToolResult(content=write_content(text), is_error=True)


def json_value(reply: Reply[Any], text: str) -> Any:
    """A result as data, or None if it is plain text.

    It is read from the text, since the reply's `output` may hold what only code should see.
    """
    if isinstance(reply.output, str):
        return None
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return None


def _structured(reply: Reply[Any], text: str) -> dict[str, Any] | None:
    value = json_value(reply, text)
    return value if isinstance(value, dict) else None


def _waiting(item: Pending, conversation: Conversation, advice: str = _ASK_AGAIN) -> str:
    item = conversation.agent.view.item(item)
    state = "may or may not have taken effect"
    if item.kind != "unknown_outcome":
        state = "has not run" if item.kind == "approval" else "has not ended yet"
    return (
        f"{item.tool} {state}. {item.reason} It is pending with the server's operator, as item "
        f"{item.id} of the conversation {conversation.id}. {advice}"
    )
