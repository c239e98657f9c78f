"""How much the agent may do unasked in one conversation."""

import time

from retinue import Invocation, Records, Setup, User
from retinue.core.stores import ConversationKey, Store
from retinue.core.turn import HOST_RULES
from retinue.quality.policy import Autonomy, Policy
from retinue.server.auth import require
from retinue.server.turns.address import Address

CHANGES = "autonomy-log"
_KEPT_CHANGES = 50
_STRICTEST_FIRST = ("manual", "cautious", "supervised", None, "full")


class AutonomyLevels:
    """The capability that applies each conversation's level."""

    def attach(self, setup: Setup) -> None:
        Policy(autonomy=autonomy_for).attach(setup)
        setup.is_hosted = True


async def read_autonomy(store: Store, key: ConversationKey) -> Autonomy | None:
    """The conversation's level. None leaves everything to the agent's own rules."""
    record = await Records(store, key.namespace).get(HOST_RULES)
    return record.value if record else None


async def autonomy_for(call: Invocation) -> Autonomy | None:
    """The level that applies to a call, read anew so that a change holds within a running turn."""
    level = await read_autonomy(call.turn.store, call.turn.root.key)
    rule = call.tool.approval_rule
    # One admin must not be able to switch off a rule whose point is who approves.
    needs_another = rule is not None and (
        rule.approvers > 1 or not rule.allow_requester or bool(rule.roles)
    )
    return None if level == "full" and needs_another else level


async def copy_restrictions(store: Store, source: ConversationKey, fork: ConversationKey) -> None:
    """A fork is as strict as its source. A waiver was given for the source alone.

    Call this before the fork is made, so that no outage can leave it without its level.
    """
    level = await read_autonomy(store, source)
    if level not in (None, "full") and await store.read(fork) is None:
        await Records(store, fork.namespace).update(
            HOST_RULES, lambda current: min(level, current, key=_STRICTEST_FIRST.index)
        )


async def set_autonomy(store: Store, user: User, address: Address, level: Autonomy | None) -> None:
    """Anyone may make their own conversation stricter. Loosening is a kind of approving."""

    def change(current: Autonomy | None) -> Autonomy | None:
        if level == "full":
            require(user, "admin")
        elif _STRICTEST_FIRST.index(level) > _STRICTEST_FIRST.index(current):
            require(user, "approve")
        return level

    records = Records(store, address.key.namespace)
    await records.update(HOST_RULES, change)
    if await store.read(address.key) is None:
        # An erasure finds records through their journal, so none may name a person without one.
        return
    noted = {"level": level, "by": user.id, "at": time.time()}
    await records.update(CHANGES, lambda log: [*(log or ()), noted][-_KEPT_CHANGES:])
