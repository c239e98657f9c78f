"""Decides what a caller may do. Every HTTP route and WebSocket frame is put to `Rights`.

Two things must hold. What the caller asks for must lie in their own tenant, and their roles must
allow the action. The application's rule, if there is one, sees that verdict and has the last word.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, NamedTuple, get_args

from msgspec import Struct, structs

from retinue import Agent, Pending, User
from retinue._support.runtime import call_hook_safely
from retinue.server.auth import ADMIN, Right, may
from retinue.server.errors import forbidden
from retinue.server.turns.address import Address

Action = Literal[
    "use",
    "list",
    "list_pending",
    "read",
    "inspect",
    "chat",
    "call",
    "decide",
    "cancel",
    "resume",
    "describe",
    "feedback",
    "delete",
    "take_over",
    "autonomy",
    "notify",
    "schedules",
    "dead_letters",
    "documents",
    "read_shared",
    "share",
    "index_folder",
    "metrics",
    "export",
    "erase",
    "prune",
]


class Access(Struct, frozen=True, kw_only=True):
    """What a caller asks to do, as `Server(authorize=)` is shown it.

    Attributes:
        tenant: The tenant whose data it is: "" for none, and None for every tenant's.
        owner: The user whose data it is: "" for the application's, and None for everybody's.
        item: What a `decide` is about.
        allowed: The server's own verdict, by tenant and roles.
    """

    user: User
    action: Action
    tenant: str | None
    owner: str | None
    agent: str | None = None
    conversation: str | None = None
    item: Pending | None = None
    allowed: bool = False

    @property
    def is_own(self) -> bool:
        """Whether the data is the caller's own."""
        return (self.owner, self.tenant) == (self.user.id, self.user.tenant)


Authorize = Callable[[Access], bool | Awaitable[bool]]


class _Needs(NamedTuple):
    """The rights, any one of which allows an action on one's own data, and on that of others."""

    own: tuple[Right, ...]
    others: tuple[Right, ...] | None


STAFF: tuple[Right, ...] = ("approve", "operate")
_NO_RIGHT: tuple[Right, ...] = ()
# Not even the application's rule can let one user act as another.
_OWNER_ONLY = None

_NEEDS: dict[Action, _Needs] = {
    "use": _Needs(_NO_RIGHT, _OWNER_ONLY),
    "list": _Needs(_NO_RIGHT, STAFF),
    "list_pending": _Needs(_NO_RIGHT, STAFF),
    "read": _Needs(_NO_RIGHT, STAFF),
    "inspect": _Needs(("operate",), ("operate",)),
    "chat": _Needs(_NO_RIGHT, _OWNER_ONLY),
    "call": _Needs(("tools",), _OWNER_ONLY),
    "decide": _Needs(("approve",), ("approve",)),
    "cancel": _Needs(_NO_RIGHT, ("operate",)),
    "resume": _Needs(_NO_RIGHT, ("operate",)),
    "describe": _Needs(_NO_RIGHT, ("operate",)),
    "feedback": _Needs(_NO_RIGHT, STAFF),
    "delete": _Needs(_NO_RIGHT, ("operate",)),
    "take_over": _Needs(("operate",), ("operate",)),
    "autonomy": _Needs(_NO_RIGHT, STAFF),
    "notify": _Needs(("notify",), ("notify",)),
    "schedules": _Needs(("notify", "operate"), ("notify", "operate")),
    "dead_letters": _Needs(("operate",), ("operate",)),
    "documents": _Needs(_NO_RIGHT, _OWNER_ONLY),
    "read_shared": _Needs(_NO_RIGHT, _NO_RIGHT),
    "share": _Needs(("admin",), ("admin",)),
    "index_folder": _Needs(("admin",), ("admin",)),
    "metrics": _Needs(("metrics",), ("metrics",)),
    # An export has traces and schedules, which a user cannot read on any other route.
    "export": _Needs(("admin",), ("admin",)),
    "erase": _Needs(("admin",), ("admin",)),
    "prune": _Needs(("admin",), ("admin",)),
}
# The machine's files and the process's counters have something of every tenant's.
_OF_THE_WHOLE_SERVER = ("index_folder", "metrics")


class Rights:
    """One server's rules."""

    def __init__(self, agents: Mapping[str, Agent], authorize: Authorize | None) -> None:
        self._agents = agents
        self._authorize = authorize

    async def allows(
        self, user: User, action: Action, address: Address, item: Pending | None = None
    ) -> bool:
        """Whether a user may do something in a conversation."""
        return await self._refusal(await self._access(user, action, address, item)) is None

    async def require(
        self, user: User, action: Action, address: Address, item: Pending | None = None
    ) -> None:
        """Refuse a user who may not do something in a conversation."""
        await self.check(await self._access(user, action, address, item))

    async def check(self, access: Access) -> None:
        """Refuse what is not allowed."""
        if (reason := await self._refusal(access)) is not None:
            raise forbidden(reason)

    async def tenant_of(self, address: Address) -> str:
        """A conversation that the application stored itself belongs to its users' tenant."""
        if address.owner:
            return address.tenant
        return (await self._agents[address.agent].conversations.ledger(address.key)).tenant

    @property
    def has_rule(self) -> bool:
        """Whether the application has a rule of its own."""
        return self._authorize is not None

    async def _access(
        self, user: User, action: Action, address: Address, item: Pending | None
    ) -> Access:
        return Access(
            user=user,
            action=action,
            tenant=await self.tenant_of(address),
            owner=address.owner,
            agent=address.agent,
            conversation=address.conversation,
            item=item,
        )

    async def _refusal(self, access: Access) -> str | None:
        if _NEEDS[access.action].others is _OWNER_ONLY and not access.is_own:
            return "Only its owner may do this."
        reason = _tenant_refusal(access) or _role_refusal(access)
        if self._authorize is None:
            return reason
        verdict = await call_hook_safely(
            self._authorize, structs.replace(access, allowed=reason is None)
        )
        # A rule that forgets to return, or returns something else by mistake, allows nothing.
        return None if verdict is True else reason or "The application does not allow this."


def general_access(
    user: User,
    action: Action,
    agent: str | None = None,
    *,
    owner: str | None = None,
    tenant: str | None = None,
    everyone: bool = False,
) -> Access:
    """A request that names no conversation. `owner` and `tenant` are what it names, if anything."""
    needs = _NEEDS[action]
    if owner is None and not everyone and needs.own != needs.others:
        owner = user.id
    if tenant is None and not (owner is None and user is ADMIN):
        tenant = user.tenant
    return Access(user=user, action=action, tenant=tenant, owner=owner, agent=agent)


def is_approver(user: User, item: Pending) -> bool:
    """Whether a user's roles let them decide an item. Roles that it names replace `approve`."""
    if item.kind == "client":
        return False
    if item.roles:
        return all(role in user.roles for role in item.roles)
    return may(user, "approve")


def _tenant_refusal(access: Access) -> str | None:
    user = access.user
    if user.tenant and access.action in _OF_THE_WHOLE_SERVER:
        return "This is about the whole server, so it is not for the users of a tenant."
    if access.tenant != user.tenant and user is not ADMIN:
        return "That is outside your tenant."
    return None


def _role_refusal(access: Access) -> str | None:
    user, item = access.user, access.item
    if item is not None:
        if item.for_user == user.id and user.tenant == access.tenant:
            return None
        if item.kind == "client":
            return "Only the user whose client runs this tool can give its result."
        if item.roles:
            names = " and ".join(map(repr, item.roles))
            return None if is_approver(user, item) else f"This needs the role {names}."
    if access.action == "list_pending" and not set(user.roles).issubset(get_args(Right)):
        # An approval may name one of this user's roles. The listing checks each of its rows.
        return None
    needs = _NEEDS[access.action]
    rights = needs.own if access.is_own else needs.others
    if rights and not may(user, *rights):
        return f"This needs the role {' or '.join(map(repr, rights))}."
    return None
