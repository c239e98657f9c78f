"""Publishing an agent, a toolkit or a knowledge base."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

from retinue import Agent, ConfigurationError, Hit, Pending, ToolError, User, tool
from retinue._support.extras import needs_extra
from retinue.core.knowledge import Retriever, render_passages
from retinue.core.net.guard import (
    LOOPBACK_HOSTS,
    App,
    Authenticate,
    Guard,
    single_token,
    with_wrappers,
)
from retinue.core.tools import declared_methods
from retinue.mcp.offers import Resource, offer
from retinue.mcp.streams import claim_standard_streams

MAX_HITS = 50
CLIENT = User("mcp")


def as_agent(source: Any) -> Agent:
    """The agent itself, or one without a model that has the toolkit or searches the knowledge."""
    if isinstance(source, Agent):
        return source
    if isinstance(source, list | tuple):
        return Agent(name="tools", tools=[_as_tools(part) for part in source])
    name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
    return Agent(name=name, tools=[_as_tools(source)])


def _as_tools(source: Any) -> Any:
    is_knowledge = hasattr(source, "search") and not declared_methods(type(source))
    if not is_knowledge:
        return source
    has_documents = hasattr(source, "list") and hasattr(source, "passages")
    return [_search_tool(source), *([_documents(source)] if has_documents else ())]


def _documents(knowledge: Any) -> Any:
    async def document(id: str) -> str:
        """A document of the knowledge base, as the passages in which it was indexed."""
        if not (passages := await knowledge.passages(id)):
            raise ToolError(f"There is no document {id!r}.")
        return "\n\n".join(passages)

    async def listing() -> list[dict[str, str]]:
        return [{"id": info.id} for info in await knowledge.list()]

    return offer(document, Resource("knowledge:///{id}", "text/plain", listing), {})


def _search_tool(knowledge: Retriever) -> Any:
    @tool(effect="read")
    async def search(query: str, k: int = 5) -> str:
        """Search the knowledge base. Each passage comes under the label of its source.

        Args:
            query: What to look for.
            k: The most passages to return.
        """
        found = await knowledge.search(query, k=min(max(k, 1), MAX_HITS))
        hits = [
            hit if isinstance(hit, Hit) else Hit(str(number), getattr(hit, "text", hit))
            for number, hit in enumerate(found, 1)
        ]
        return render_passages(hits) or "Nothing was found."

    return search


def mcp_app(
    source: Any,
    *,
    token: str | None = None,
    authenticate: Authenticate | None = None,
    hosts: Collection[str] = LOOPBACK_HOSTS,
    origins: Collection[str] = (),
    wrappers: Sequence[Callable[[App], App]] = (),
    approvals: bool | None = None,
) -> App:
    """An ASGI app that speaks Streamable HTTP at whatever path it is mounted.

    Args:
        source: An agent, a toolkit, a knowledge base, or a list of toolkits and functions.
        token: The bearer token of the one user. Defaults to `$RETINUE_TOKEN`.
        authenticate: Instead of `token`: gives a token's `User`, or None.
        hosts: The names under which it is served.
        origins: Web origins that may call it.
        wrappers: ASGI middleware inside the guard, the first outermost.
        approvals: Who is asked to approve their own calls. By default it is only a user to whom
            `authenticate` gives the role `approve`, or the roles that the rule names. True adds
            the holder of `token`, and False asks nobody.
    """
    with needs_extra("mcp"):
        from retinue.mcp.server.transports import Endpoint

    has_one_user = authenticate is None
    if not has_one_user and (token or approvals):
        raise ConfigurationError(
            "`token` and approvals=True are for a single user. With `authenticate`, give the role "
            "'approve' to those who may approve."
        )
    # A token may have been given to a partner or a customer, so it proves no right by itself.
    trusts_token = approvals is True

    def approves(user: User, item: Pending) -> bool:
        roles = item.roles or (() if trusts_token else ("approve",))
        return approvals is not False and set(roles) <= set(user.roles)

    if authenticate is None:
        token = token or os.environ.get("RETINUE_TOKEN")
        if not token:
            raise ConfigurationError("Give token=... or authenticate=..., or set RETINUE_TOKEN.")
        authenticate = single_token(token, CLIENT)
    agent = as_agent(source)
    if not has_one_user:
        agent = agent.copy(capabilities=["security:workspaces"])
    app = with_wrappers(Endpoint(agent, approves), wrappers, [agent])
    return Guard(app, authenticate, hosts=hosts, origins=origins)


async def serve_stdio(
    source: Any, *, conversation: str | None = None, approvals: bool = True
) -> None:
    """Serve on standard input and output until the input ends. `print` goes to stderr.

    Args:
        source: As for `mcp_app`.
        conversation: The conversation that calls run in. The default is a new one.
        approvals: Whether to ask the client for approvals. It has started this process, and so
            has the operator's rights already.
    """
    streams = claim_standard_streams()
    with needs_extra("mcp"):
        from retinue.mcp.server.transports import serve_streams

    agent = as_agent(source)
    conversation = conversation or f"mcp-{os.urandom(6).hex()}"
    try:
        await serve_streams(agent, streams, CLIENT, conversation, approvals)
    finally:
        await agent.close()
