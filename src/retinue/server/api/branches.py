"""Forking a conversation, and reading the parts that it has left, for HTTP and WebSocket alike."""

from msgspec import Struct, structs

from retinue.server.api.routing import CONVERSATION, Command, MessageId, Routes
from retinue.server.api.views import MessageView
from retinue.server.turns.address import Address, Name
from retinue.server.turns.autonomy import copy_restrictions
from retinue.server.turns.jobs import new_id

routes = Routes()


class ForkBody(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fork has the history before the message `at`, or all of it. `to` is its id."""

    at: MessageId | None = None
    to: Name | None = None


class BranchView(Struct, frozen=True):
    """Messages that were left at a Unix time. They followed the message `after`, if any."""

    after: str | None
    messages: list[MessageView]
    left_at: float


@routes("POST", f"{CONVERSATION}/fork")
async def fork_conversation(call: Command, body: ForkBody) -> Address:
    """Copy one of the caller's conversations, whole or up to a message. No write is repeated."""
    source = call.address
    await call.hub.rights.require(call.user, "chat", source)
    conversation = await call.stored()
    target = structs.replace(source, conversation=body.to or new_id())
    await call.hub.rights.require(call.user, "chat", target)
    await copy_restrictions(conversation.store, source.key, target.key)
    await conversation.fork(target.key.id, at=body.at)
    return target


@routes("GET", f"{CONVERSATION}/branches")
async def list_branches(call: Command) -> list[BranchView]:
    """Read the messages that edits and regenerated answers have replaced."""
    conversation = await call.stored()
    return [
        BranchView(branch.after, [MessageView.of(m) for m in branch.messages], branch.left_at)
        for branch in await conversation.branches()
    ]
