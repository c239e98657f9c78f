"""Answering a server's requests: for roots, for a model's words, and for a person's."""

import logging
from copy import deepcopy
from typing import Any, cast

from mcp import types

from retinue import Approval, Context, InputNeeded, ModelRequest, ToolError
from retinue._support.runtime import call_anywhere
from retinue.core.models import DEFAULT_RETRY, complete, resolve_model
from retinue.core.tools import plain_value
from retinue.mcp.client.calls import ServerRequest
from retinue.mcp.client.connection import list_roots
from retinue.mcp.content import read_message
from retinue.mcp.settings import APPROVAL_HEADING, Question, Settings

logger = logging.getLogger("retinue.mcp")

MAX_SAMPLED_TOKENS = 4_096


class Responder:
    """Answers for one caller. A question with no callback becomes a pending item."""

    def __init__(self, settings: Settings, context: Context[Any] | None) -> None:
        self._settings = settings
        self._context = context
        self._given: dict[str, Any] | None = None

    @property
    def key(self) -> str:
        """Names the call, in every process."""
        return f"mcp:{self._context.idempotency_key if self._context else ''}"

    def save(self, state: dict[str, Any]) -> None:
        """Keep, with the conversation, what is needed to go on once a person has answered."""
        assert self._context is not None
        self._context.turn.save(self.key, state)

    def take_saved(self) -> dict[str, Any] | None:
        """What was saved, if this run of the call brings the answer."""
        context = self._context
        if context is None or context.answer is None:
            return None
        saved = context.turn.ledger.values.get(self.key)
        if saved is not None:
            self._given = context.answer
            context.turn.save(self.key, None)
        return deepcopy(saved)

    async def answer_in_call(self, asked: ServerRequest) -> Any:
        """The answer while a call is open. The server decides what a refusal means for it."""
        try:
            return await self.answer(asked.params, is_certain=asked.is_certain)
        except InputNeeded:
            raise
        except Exception as error:
            logger.warning("%s got no answer: %s", self._settings.subject, error)
            return types.ErrorData(code=types.INTERNAL_ERROR, message="The client cannot answer.")

    async def answer(self, params: Any, *, is_certain: bool = True) -> Any:
        """The answer to one request."""
        if isinstance(params, types.CreateMessageRequestParams):
            return await self._sample(params)
        if isinstance(params, types.ElicitRequestFormParams | types.ElicitRequestURLParams):
            return await self._elicit(params, self._context if is_certain else None)
        return list_roots(self._settings)

    async def _sample(self, params: types.CreateMessageRequestParams) -> types.CreateMessageResult:
        allowed, turn = self._settings.sampling, self._context.turn if self._context else None
        if allowed is False or (allowed is True and turn is None):
            raise ToolError(f"{self._settings.subject} wants to use a model, and has none.")
        model = turn.model if turn and allowed is True else resolve_model(cast(Any, allowed))
        messages = [read_message(each.role, each.content_as_list) for each in params.messages]
        tokens = min(params.max_tokens, MAX_SAMPLED_TOKENS)
        request = ModelRequest(messages, params.system_prompt or "", max_tokens=tokens)
        if turn is not None:
            response = await turn.ask(request, model=model, purpose="thought")
        else:
            response = await complete(model, request, None, DEFAULT_RETRY)
        return types.CreateMessageResult(
            role="assistant",
            content=types.TextContent(text=response.text),
            model=model.profile.name,
            stop_reason="maxTokens" if response.stop_reason == "length" else "endTurn",
        )

    async def _elicit(self, params: Any, context: Context[Any] | None) -> types.ElicitResult:
        settings = self._settings
        url = getattr(params, "url", "")
        form: dict[str, Any] = {"type": "object"} if url else params.requested_schema
        is_approval = params.message.startswith(APPROVAL_HEADING)
        answer: Any
        if self._given is not None:
            answer, self._given = self._given, None
        elif callable(settings.elicitation):
            user = context.user if context else None
            question = Question(settings.label, params.message, form, url, user, is_approval)
            answer = await call_anywhere(settings.elicitation, question)
        elif settings.elicitation and context is not None and context.call is not None:
            # The server trusts this client to approve. That right must not pass to its every user.
            approval = Approval() if is_approval else None
            asked = f"{settings.subject} asks: {params.message} {url}".rstrip()
            raise InputNeeded(asked, form, approval=approval)
        else:
            return types.ElicitResult(action="cancel")
        if answer is None or answer is False:
            return types.ElicitResult(action="decline")
        if url:
            return types.ElicitResult(action="accept")
        fields = form.get("properties", {})
        defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
        given = {} if answer is True else plain_value(answer)
        return types.ElicitResult(action="accept", content=defaults | given)
