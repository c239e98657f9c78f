"""Requests as a caller makes them: on its own loop, answering what the server asks on the way."""

import asyncio
from functools import partial
from typing import Any, Self

from mcp import Client, types
from mcp.shared.exceptions import MCPError

from retinue import Context, InputNeeded, Message, OutcomeUnknown, ToolOutput
from retinue._support.runtime import settle_threadsafe
from retinue.core.tools import CallFailed
from retinue.mcp.client.calls import Call, ServerRequest
from retinue.mcp.client.connection import Request
from retinue.mcp.client.loops import call_on_loop
from retinue.mcp.client.responder import Responder
from retinue.mcp.client.session import Listing, Session, all_pages
from retinue.mcp.content import read_content, read_message
from retinue.mcp.translation import whole_text

MAX_ROUNDS = 20
_POLL_SECONDS = 0.1


class ServerProxy:
    """A server, as one caller sees it. The pool keeps its session until the `with` block ends."""

    def __init__(self, session: Session, context: Context[Any] | None) -> None:
        self._session = session
        self._context = context
        self._settings = session.settings
        self._responder = Responder(session.settings, context)
        session.callers.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._session.callers.discard(self)

    async def listing(self) -> Listing:
        session = self._session
        if fresh := session.fresh_listing:
            return fresh
        asking = asyncio.run_coroutine_threadsafe(session.listing(), session.loop)
        return await asyncio.wrap_future(asking)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        if self._settings.url:
            # A tool's schema may say which of its arguments must be repeated in headers.
            await self.listing()
        result = await self._converse("call_tool", name, arguments)
        output = read_content(result.content, result.structured_content)
        if result.is_error:
            # Servers report any exception in this way, so part of a write may have been done.
            text = whole_text(output) or f"{name} failed, and its server did not say why."
            raise CallFailed(text, "bug")
        return output

    async def read_resource(self, uri: str) -> ToolOutput:
        return read_content((await self._converse("read_resource", uri)).contents)

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> list[Message]:
        prompt = await self._converse("get_prompt", name, arguments)
        return [read_message(message.role, [message.content]) for message in prompt.messages]

    async def list_resources(self) -> list[dict[str, Any]]:
        return await self._list("resources", "resources", "resource_templates")

    async def list_prompts(self) -> list[dict[str, Any]]:
        return await self._list("prompts", "prompts")

    async def _list(self, capability: str, *kinds: str) -> list[dict[str, Any]]:
        async def request(client: Client, call: Call) -> list[Any]:
            items = []
            for kind in kinds if getattr(client.server_capabilities, capability) else ():
                try:
                    items += await all_pages(getattr(client, f"list_{kind}"), kind)
                except MCPError as error:
                    if error.code != types.METHOD_NOT_FOUND:
                        raise
            return items

        return [_plain(item) for item in await self._request(request)]

    async def _converse(self, method: str, *arguments: Any) -> Any:
        """Send a request, and again with the answers for as long as the server wants input."""
        saved = self._responder.take_saved()
        if saved is None:
            result = await self._send(method, arguments)
        elif "result" in saved:
            result = types.InputRequiredResult.model_validate(saved["result"])
        else:
            result = await self._unpark()
        responses = saved.get("responses", {}) if saved else {}
        for _ in range(MAX_ROUNDS):
            if not isinstance(result, types.InputRequiredResult):
                return result
            await self._gather(result, responses)
            answers = {"input_responses": responses or None, "request_state": result.request_state}
            result, responses = await self._send(method, arguments, **answers), {}
        raise OutcomeUnknown(f"{self._settings.subject} asked for input {MAX_ROUNDS} times.")

    async def _gather(self, result: types.InputRequiredResult, responses: dict[str, Any]) -> None:
        if not result.input_requests:
            await asyncio.sleep(_POLL_SECONDS)
        for key, request in (result.input_requests or {}).items():
            try:
                if key not in responses:
                    responses[key] = _plain(await self._responder.answer(request.params))
            except InputNeeded:
                self._responder.save({"result": _plain(result), "responses": responses})
                raise

    async def _send(self, method: str, arguments: tuple[Any, ...], **options: Any) -> Any:
        async def request(client: Client, call: Call) -> Any:
            if method == "call_tool":
                call.may_write = True
                options["progress_callback"] = partial(self._report, call)
            send = getattr(client.session, method)
            return await send(*arguments, allow_input_required=True, **options)

        return await self._request(request)

    async def _report(
        self, call: Call, progress: float, total: float | None, message: str | None
    ) -> None:
        call.report(progress, total, self._session.secrets.text(message or ""))

    async def _request(self, request: Request) -> Any:
        call = Call(self._context, self._settings.timeout)
        self._session.start(request, call)
        return await self._follow(call)

    async def _follow(self, call: Call, event: Any = None) -> Any:
        """The outcome. Before the 2026 protocol, a server asks while the call stays open."""
        try:
            event = event or await call.events.get()
            while isinstance(event, ServerRequest):
                settle_threadsafe(event.answer, await self._responder.answer_in_call(event))
                event = await call.events.get()
        except InputNeeded:
            self._session.park(self._responder.key, call, event)
            self._responder.save({"parked": True})
            raise
        except asyncio.CancelledError:
            call_on_loop(self._session.loop, call.cancel)
            raise
        if isinstance(event, BaseException):
            raise event
        return event

    async def _unpark(self) -> Any:
        call, asked = self._session.parked.pop(self._responder.key, (None, None))
        if call is None:
            raise OutcomeUnknown(
                f"{self._settings.subject} no longer waits for the answer, and may have done "
                "part of the call before it asked."
            )
        call.context = self._context
        return await self._follow(call, asked)


def _plain(model: Any) -> Any:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)
