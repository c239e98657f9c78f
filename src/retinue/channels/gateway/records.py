"""The names under which gateways keep things in a store."""

from urllib.parse import quote

from retinue import Agent, Records
from retinue.core.stores import ConversationKey


def gateway_records(agent: Agent, kind: str) -> Records:
    """The records of one kind, which all of an agent's gateways share."""
    return Records(agent.store, f"retinue.channels.{kind}/{agent.name}")


def conversation_records(agent: Agent, conversation: str) -> Records:
    """The records that are erased with a conversation."""
    return Records(agent.store, ConversationKey(agent.name, conversation).namespace)


def id_part(name: str) -> str:
    """A person, a chat or a thread, as a part of a conversation's id. The person is the first."""
    return quote(name, safe=":@+", errors="backslashreplace")
