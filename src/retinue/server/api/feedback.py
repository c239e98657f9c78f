"""Ratings and corrections of a conversation's replies."""

from typing import Annotated

from msgspec import Meta, Struct

from retinue import Feedback
from retinue.server.api.routing import CONVERSATION, Call, MessageId, Routes

routes = Routes()


class FeedbackBody(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """It needs a `score`, or a `correction`: what the reply should have been.

    `message_id` is that of the reply, or of the message that it answers. By default it is the
    latest reply.
    """

    score: Annotated[float, Meta(ge=-1, le=1)] | None = None
    comment: str = ""
    correction: str = ""
    message_id: MessageId | None = None


@routes("POST", f"{CONVERSATION}/feedback")
async def give_feedback(call: Call, body: FeedbackBody) -> Feedback:
    """Rate or correct a reply. This replaces the caller's earlier feedback on it."""
    await call.hub.rights.require(call.user, "feedback", call.address)
    conversation = await call.stored()
    # Finding the reply reads the journal, which costs what a GET does.
    async with call.hub.reads.reading(call.user):
        return await conversation.feedback(
            body.score,
            by=call.user,
            comment=body.comment,
            correction=body.correction,
            message_id=body.message_id,
        )


@routes("GET", f"{CONVERSATION}/feedback")
async def list_feedback(call: Call) -> list[Feedback]:
    """Read the caller's own feedback on a conversation or, with `operate`, everybody's."""
    conversation = await call.stored()
    found = await conversation.list_feedback()
    if await call.hub.rights.allows(call.user, "inspect", call.address):
        return found
    return [feedback for feedback in found if feedback.by == call.user.id]
