"""What gateways keep about a person outside the journals, for `export_user` and `erase_user`.

It is a plug-in, and not a part of `Gateway`, since the process that erases seldom runs one.
"""

from typing import Any

import msgspec

from retinue import Agent, User
from retinue.channels.gateway.access import UNVERIFIED, Access
from retinue.channels.gateway.dead_letters import DeadLetters
from retinue.channels.gateway.records import gateway_records, id_part
from retinue.core.stores import Store


class ChannelData:
    """One agent's pairings and dead letters. A person on a channel is a user with no tenant."""

    name = "channels"

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._access = Access(gateway_records(agent, "access"), (), ())
        self._letters = DeadLetters(agent, gateway_records(agent, "aside"))

    async def export(self, store: Store, user: User) -> dict[str, Any] | None:
        if not _is_on_a_channel(user):
            return None
        letters = await self._letters.of_person(user.id)
        is_paired = user.id in await self._access.paired()
        return {"paired": is_paired, "set_aside": msgspec.to_builtins(letters)}

    async def erase(self, store: Store, user: User) -> None:
        if not _is_on_a_channel(user):
            return
        await self._access.unpair(user.id)
        # A mail that only claims their address has that address in it too.
        for person in (user.id, UNVERIFIED + user.id):
            own, archive = id_part(person), self._agent.conversations
            # A refused message or a notice has a conversation's name, but no journal to list.
            letters = await self._letters.of_person(person)
            listed = await archive.latest(prefix=f"{own}/", limit=2**31)
            for id in {own, *(i.key.id for i in listed), *(a.conversation for a in letters)} - {""}:
                await archive.delete(id)
            for letter in letters:
                await self._letters.remove(letter.id)


def _is_on_a_channel(user: User) -> bool:
    return not user.tenant and ":" in user.id
