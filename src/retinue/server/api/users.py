"""HTTP routes for a person's data: exporting it, erasing it, and deleting what has grown old."""

from typing import Any

from msgspec import Struct

from retinue import User
from retinue.core.stores import ConversationKey
from retinue.server.api.routing import Call, Routes, Seconds
from retinue.server.errors import forbidden
from retinue.server.personal_data import export_from

routes = Routes()

_USER = "/v1/users/{user:path}"


class PruneBody(Struct, frozen=True, forbid_unknown_fields=True):
    """`older_than` is in seconds."""

    older_than: Seconds


class Deleted(Struct, frozen=True):
    """How many conversations were deleted."""

    conversations: int


def _user(call: Call) -> User:
    return User(call.access.owner or "", tenant=call.tenant or "")


@routes("GET", _USER, action="export")
async def export_user(call: Call) -> dict[str, Any]:
    """Give all that the agents and the library keep about a user. Needs `admin`."""
    return await export_from(call.hub.agents.values(), _user(call))


@routes("DELETE", _USER, action="erase")
async def erase_user(call: Call) -> Deleted:
    """Erase all that the agents and the library keep about a user. Needs `admin`."""
    return Deleted(await call.hub.erase_user(_user(call)))


@routes("POST", "/v1/conversations/prune", action="prune")
async def prune_conversations(call: Call, body: PruneBody) -> Deleted:
    """Delete the tenant's conversations that have been idle for a time. Needs `admin`."""
    if call.access.owner is not None:
        raise forbidden("Pruning covers a whole tenant, so it takes no owner.")

    def is_the_tenants(key: ConversationKey) -> bool:
        # Until a conversation has a user, only its id says that it belongs to a tenant.
        return call.tenant != "" or not key.id.startswith("tenant:")

    count = 0
    for agent in call.hub.agents.values():
        pruned = await agent.conversations.prune(
            older_than=body.older_than, tenant=call.tenant, only=is_the_tenants
        )
        count += len(pruned)
    return Deleted(count)
